//! Scanners and streamed scans.

use anyhow::Result;
use serde_json::json;

use super::{Cell, b64, spelled, start};
use crate::calls::race;

pub fn numbered(rows: usize, value_bytes: usize) -> Vec<Cell> {
    let row = |n| {
        ["f:a", "f:b", "g:c"].map(|c| (format!("{n:04}").into(), c.into(), 1, vec![7; value_bytes]))
    };
    (0..rows).flat_map(row).collect()
}

#[test]
fn a_scanner_gives_full_batches_and_then_stays_exhausted() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", false)?;
    hbase.put("/t/x", "a/f:x@1=1 a/f:x@2=2 a/g:y@1=3 b/g:y@1=4 c/g:y@1=5 d/f:x@1=6 d/g:y@1=7")?;
    let scanner = hbase.open("t", &json!({"batch": "2"}))?;
    for (query, expected) in [
        ("", "a/f:x@2=2 a/f:x@1=1"),
        ("?c=9&n=1", "a/g:y@1=3"),
        ("?c=3", "b/g:y@1=4 c/g:y@1=5 d/f:x@1=6"),
        ("", "d/g:y@1=7"),
    ] {
        assert_eq!(hbase.show(&format!("{scanner}{query}"))?, expected);
    }
    hbase.put("/t/z", "z/g:y@1=late")?;
    assert_eq!(hbase.status("GET", &scanner)?, 204);
    assert_eq!([hbase.status("DELETE", &scanner)?, hbase.status("DELETE", &scanner)?], [200; 2]);
    assert_eq!(hbase.status("GET", &scanner)?, 404);
    assert_eq!(hbase.batches(&hbase.open("t", &json!(""))?)?.concat().len(), 8);

    let xml = format!(
        "\u{feff}<?xml version='1.0'?>\r\n<Scanner startRow='{}'>\r\n <column>{}</column>\r\n\
         <filter>{{&quot;type&#34;:<![CDATA[\"PageFilter\"]]>,\"value\":2}}</filter></Scanner>",
        b64("b"),
        b64("g"),
    );
    let reply = hbase.call("POST", "/t/scanner/").body("text/xml; charset=UTF-8", xml).send()?;
    assert_eq!(
        spelled(&hbase.batches(&hbase.scanner_path(&reply)?)?.concat()),
        "b/g:y@1=4 c/g:y@1=5"
    );

    let entries = hbase.read("/t/a*?batchsize=2&maxversions=2")?["Row"].take();
    assert_eq!([0, 1].map(|at| entries[at]["Cell"].as_array().map(Vec::len)), [Some(2), Some(1)]);
    assert_eq!(hbase.read("/t/nothing*")?, json!({"Row": []}));
    Ok(())
}

#[test]
fn readers_of_one_scanner_share_its_cells() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", true)?;
    let cells = numbered(40, 1);
    hbase.put_cells("t", &cells)?;
    let scanner = hbase.open("t", &json!({"batch": 7}))?;
    let mut seen = race(4, |_| hbase.batches(&scanner))?.concat().concat();
    seen.sort();
    assert_eq!(seen, cells);
    Ok(())
}

#[test]
fn a_long_reply_is_streamed_whole() -> Result<()> {
    let (_store, hbase) = start()?;
    hbase.create("t", true)?;
    let cells = numbered(100, 8000);
    hbase.put_cells("t", &cells)?;
    let reply = hbase.call("GET", "/t/*").send()?;
    assert_eq!(reply.header("transfer-encoding"), Some("chunked"));
    assert!(super::cells_of(&reply)? == cells);
    assert!(hbase.batches(&hbase.open("t", &json!({}))?)? == [cells.clone()]);
    assert!(
        hbase.batches(&hbase.open("t", &json!({"batch": 200}))?)? == [&cells[..200], &cells[200..]]
    );
    Ok(())
}
