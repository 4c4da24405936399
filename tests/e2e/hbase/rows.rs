//! Gets, puts, deletes, multigets and the atomic operations.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::{b64, cell_set, cells_of, escaped, spelled, start};
use crate::calls::race;

const BINARY: &str = "application/octet-stream";

#[test]
fn a_get_picks_rows_columns_times_and_versions() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", true)?;
    let cells = "r/f:a@1=1 r/f:a@3=3 r/f:a@2=x r/f:a@2=2 r/f:@4=e r/g:b@5=b r2/g:b@1=c s/g:b@1=d";
    assert_eq!(hbase.put("/t/c2/+=/not-a-time", cells)?, 200);

    for (path, expected) in [
        ("r", "r/f:@4=e r/f:a@3=3 r/g:b@5=b"),
        ("r/?", "r/f:@4=e r/f:a@3=3 r/g:b@5=b"),
        ("r/f%3Aa/?v=2", "r/f:a@3=3 r/f:a@2=2"),
        ("r/g,f:,g:b", "r/f:@4=e r/g:b@5=b"),
        ("r/f:a/3", "r/f:a@2=2"),
        ("r//2,4/?v=9", "r/f:a@3=3 r/f:a@2=2"),
        ("r,s/g", "r/g:b@5=b r2/g:b@1=c"),
        ("r%2A/g", "r/g:b@5=b r2/g:b@1=c"),
        ("r/f:nothing", ""),
        ("x*/g", ""),
        ("multiget/g?row=s&row=none&row=r%2Ff%3Aa", "s/g:b@1=d r/f:a@3=3 r/g:b@5=b"),
        ("multiget/?row=r//3&v=2", "r/f:a@2=2 r/f:a@1=1"),
        ("multiget?row=r&row=s&row=r2&filter=ValueFilter(%3E,'binary:c')", "r/f:@4=e s/g:b@1=d"),
        ("multiget?row=none", ""),
        ("multiget", ""),
    ] {
        assert_eq!(hbase.show(&format!("/t/{path}"))?, expected, "{path}");
    }
    let filter = URL_SAFE_NO_PAD.encode("KeyOnlyFilter()");
    assert_eq!(hbase.show(&format!("/t/multiget?row=s&filter=x&filter_b64={filter}"))?, "s/g:b@1=");
    assert_eq!(hbase.status("GET", "/t/r/f,nope")?, 404);

    let bare = json!({"Row": [{"Cell": [{"$": b64("1"), "timestamp": 7}, {"$": b64("2")}]}]});
    assert_eq!(hbase.send("POST", "/t/a+b/g:y,g:x", &bare)?, 200);
    assert_eq!(hbase.show("/t/a%20b")?, "a b/g:x@7=1 a b/g:y=2");
    Ok(())
}

#[test]
fn any_bytes_survive_in_keys_columns_and_values() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", false)?;
    let all: Vec<u8> = (0..=255).collect();
    let column = [b"f:", &all[..]].concat();
    let path = format!("/t/{}/{}", escaped(&all), escaped(&column));
    let put = hbase.call("PUT", &path).header("x-timestamp", "9").body(BINARY, all.clone());
    put.send()?.success()?;

    let cell = [(all.clone(), column.clone(), 9, all.clone())];
    assert_eq!(hbase.cells(&path)?, cell);
    assert_eq!(hbase.cells(&format!("/t/multiget?row={}", escaped(escaped(&all))))?, cell);
    assert_eq!(hbase.cells(&format!("/t/*?startrow={}", escaped(&all)))?, cell);
    let reply = hbase.call("GET", &path).header("accept", BINARY).send()?;
    assert_eq!((&reply.body, reply.header("x-timestamp")), (&all, Some("9")));
    let scanner = hbase.open("t", &json!({}))?;
    let reply = hbase.call("GET", &scanner).header("accept", BINARY).send()?;
    assert_eq!((reply.header("x-row"), &reply.body), (Some(&*b64(&all)), &all));
    assert_eq!(reply.header("x-column"), Some(&*b64(&column)));

    let put = hbase.call("POST", "/t/x/f:x").header("x-row", "star*").header("x-column", "g:y");
    put.body(BINARY, "v").send()?.success()?;
    let path = format!("/t/{}?e=b64", URL_SAFE_NO_PAD.encode("star*"));
    assert_eq!(hbase.show(&path)?, "star*/g:y=v");
    assert_eq!(hbase.status("DELETE", &path)?, 200);
    assert_eq!(hbase.show("/t/s*")?, "");
    Ok(())
}

#[test]
fn a_delete_takes_what_it_names_and_hides_no_later_put() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", false)?;
    for (path, left) in [
        ("r", ""),
        ("r/f", "r/g:b@2=b"),
        ("r/f:a,g:none", "r/g:b@2=b"),
        ("r/f:a/2", "r/f:a@3=3 r/g:b@2=b"),
        ("r//2", "r/f:a@3=3"),
        ("r/f:a/2,2", "r/f:a@3=3 r/f:a@1=1 r/g:b@2=b"),
        ("r//2,9", "r/f:a@1=1"),
    ] {
        hbase.put("/t/r", "r/f:a@1=1 r/f:a@2=2 r/f:a@3=3 r/g:b@2=b")?;
        assert_eq!(hbase.status("DELETE", &format!("/t/{path}"))?, 200);
        assert_eq!(hbase.show("/t/r?v=9")?, left, "{path}");
    }
    for (path, status) in [("none", 200), ("r/nope", 404), ("a,z", 400), ("r*", 400)] {
        assert_eq!(hbase.status("DELETE", &format!("/t/{path}"))?, status, "{path}");
    }

    for value in 1..=4 {
        hbase.put("/t/q", &format!("q/f:a={value}"))?;
    }
    assert_eq!(hbase.show("/t/q?v=9")?, "q/f:a=4 q/f:a=3 q/f:a=2");
    hbase.status("DELETE", "/t/q")?;
    hbase.put("/t/q", "q/f:a@1=old")?;
    assert_eq!(hbase.show("/t/q?v=9")?, "q/f:a@1=old");
    Ok(())
}

#[test]
fn conditions_decide_puts_and_deletes() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", false)?;
    for (check, cells, status, after) in [
        ("put", "r/f:a@1=1 r/g:b@1=b r/f:a=", 200, "r/f:a@1=1 r/g:b@1=b"),
        ("put", "r/f:a@2=2 r/f:a=", 304, "r/f:a@1=1 r/g:b@1=b"),
        ("PUT", "r/f:a@2=2 r/f:a=1", 200, "r/f:a@2=2 r/f:a@1=1 r/g:b@1=b"),
        ("delete", "r/f:a=1", 304, "r/f:a@2=2 r/f:a@1=1 r/g:b@1=b"),
        ("delete", "r/f:a= r/f:a=2", 200, "r/f:a@1=1 r/g:b@1=b"),
        ("delete", "r/g= r/f:a=1", 200, "r/f:a@1=1"),
        ("put", "r/f:a=1", 400, "r/f:a@1=1"),
        ("put", "r/g:b=b r/f:a=1", 400, "r/f:a@1=1"),
        ("put", "r/f:a=2 s/f:a=1", 400, "r/f:a@1=1"),
        ("swap", "r/f:a=2 r/f:a=1", 400, "r/f:a@1=1"),
        ("delete", "r/f=1", 400, "r/f:a@1=1"),
        ("delete", "r/nope:a=1", 404, "r/f:a@1=1"),
        ("delete", "r/f:a=1", 200, ""),
    ] {
        assert_eq!(hbase.put(&format!("/t/r?check={check}"), cells)?, status, "{check} {cells}");
        assert_eq!(hbase.show("/t/r?v=9")?, after, "{check} {cells}");
    }
    let claims = race(8, |n| hbase.put("/t/x?check=put", &format!("x/g:owner={n} x/g:owner=")))?;
    assert_eq!(claims.iter().filter(|&&status| status == 200).count(), 1);
    Ok(())
}

#[test]
fn increments_and_appends_answer_with_the_new_values() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", false)?;
    race(8, |_| hbase.put("/t/r?check=increment", "r/g:n=2"))?;
    let update = |check: &str, cells, name| {
        let request = hbase.call("POST", &format!("/t/r?check={check}&rr=true"));
        cells_of(&request.header("idempotency-key", name).json(&cell_set(cells)).send()?)
    };
    for _resent in 0..2 {
        assert_eq!(update("increment", "r/g:n=-20", "first")?[0].3, (-4_i64).to_be_bytes());
    }
    update("append", "r/g:s=ab", "second")?;
    assert_eq!(spelled(&update("append", "r/g:s=cd", "third")?), "r/g:s=abcd");
    for cells in ["r/g:n=1.5", "r/g:n=1 r/g:s=1", "r/g:n=-9223372036854775807"] {
        assert_eq!(hbase.put("/t/r?check=increment", cells)?, 400, "{cells}");
    }
    assert_eq!(hbase.cells("/t/r/g:n")?[0].3, (-4_i64).to_be_bytes());
    Ok(())
}
