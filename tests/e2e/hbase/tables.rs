//! Keys, namespaces, schemas and status, and the tables that must stay out of reach.

use anyhow::Result;
use serde_json::{Value, json};

use super::{b64, cell_set, split, start};
use crate::calls::each;
use crate::support::Api;

#[test]
fn only_a_key_with_the_scope_gets_in() -> Result<()> {
    let (store, hbase) = start()?;
    let list = || hbase.call("GET", "/");
    let basic = |key: &str| format!("Basic {}", b64(format!("anyone:{key}")));
    let refused = list().anonymous().send()?;
    assert_eq!(refused.header("www-authenticate"), Some("Basic realm=\"authbase\""));
    assert_eq!(list().header("authorization", &basic("wrong")).send()?.status, 401);
    assert_eq!(list().header("authorization", &basic(&hbase.key)).send()?.status, 200);
    assert_eq!(list().bearer(&store.admin_key()?).send()?.status, 200);
    let other = Api::root(&store)?.create_key("other", &["read", "write", "module"])?;
    assert_eq!(list().bearer(&other).send()?.status, 403);
    let forged = hbase.call("POST", "/namespaces/n").header("sec-fetch-site", "cross-site");
    assert_eq!(forged.send()?.status, 403);
    Ok(())
}

#[test]
fn no_request_reaches_an_internal_table() -> Result<()> {
    let (store, hbase) = start()?;
    let root = Api::root(&store)?;
    let ada = root.add_user("ada", json!({})).and_then(|_| root.user("ada"))?;
    hbase.create("t", false)?;
    hbase.open("t", &json!({}))?;

    let schema = json!({"ColumnSchema": [{"name": "f"}]});
    let names = ["users", "default:users", "%75sers", "_keys", "default%3A_keys", "_session_key"];
    for table in names.into_iter().chain(["_catalog", "_hbase_scanners", "_hbase_namespaces"]) {
        let status = |method, path: &str, body: &Value| {
            let request = hbase.call(method, &format!("/{table}/{path}")).json(body);
            anyhow::Ok(request.bearer(&store.admin_key()?).send()?.status)
        };
        for path in ["ada", "*", "a,z", "multiget?row=ada", "schema", "regions", "exists"] {
            assert_eq!(status("GET", path, &json!({}))?, 404, "{table}/{path}");
        }
        assert_eq!(status("PUT", "ada", &cell_set("ada/profile:x=1"))?, 404);
        assert_eq!(status("PUT", "scanner", &json!({}))?, 404);
        assert_eq!(status("DELETE", "ada", &json!({}))?, 404);
        assert_eq!(status("DELETE", "schema", &json!({}))?, 404);
        assert_eq!(
            [status("PUT", "schema", &schema)?, status("POST", "schema", &schema)?],
            [403; 2]
        );
    }
    assert_eq!(hbase.read("/")?, json!({"table": [{"name": "t"}]}));
    assert_eq!(hbase.read("/status/cluster")?["regions"], 1);
    assert_eq!(root.user("ada")?, ada);
    Ok(())
}

#[test]
fn put_replaces_a_schema_and_post_adds_to_it() -> Result<()> {
    let (_store, hbase) = start()?;
    let family = json!({"name": "f", "VERSIONS": 3, "TTL": "60", "MIN_VERSIONS": 1, "OWN": true});
    let schema =
        json!({"name": "ignored", "OWNER": "ops", "ColumnSchema": [family, {"name": "g"}]});
    assert_eq!(hbase.send("POST", "/t/schema", &schema)?, 201);
    let shown = hbase.read("/default:t/schema")?;
    assert_eq!([&shown["name"], &shown["OWNER"], &shown["IS_META"]], ["t", "ops", "false"]);
    let [f, g] = [0, 1].map(|at| &shown["ColumnSchema"][at]);
    assert_eq!([&f["VERSIONS"], &f["TTL"], &f["OWN"]], ["3", "60", "true"]);
    assert_eq!([&g["VERSIONS"], &g["TTL"], &g["BLOOMFILTER"]], ["1", "2147483647", "ROW"]);
    assert_eq!(hbase.send("PUT", "/t/schema", &shown)?, 201);
    assert_eq!(hbase.read("/t/schema")?, shown);

    hbase.put("/t/r", "r/f:a@1=expired r/f:a@2=spared r/g:b@1=b")?;
    assert_eq!(hbase.show("/t/r?v=3")?, "r/f:a@2=spared r/g:b@1=b");
    let only = |name| json!({"OWNER": "new", "ColumnSchema": [{"name": name}]});
    assert_eq!(hbase.send("POST", "/t/schema", &only("h"))?, 200);
    assert_eq!(each(&hbase.read("/t/schema")?["ColumnSchema"], "name")?, ["f", "g", "h"]);
    assert_eq!(hbase.read("/t/schema")?["OWNER"], "ops");
    assert_eq!(hbase.send("PUT", "/t/schema", &only("g"))?, 201);
    assert_eq!(hbase.show("/t/r")?, "r/g:b@1=b");

    for refused in [json!({}), only("_"), only("a b"), json!({"HASH_PREFIX": true})] {
        assert_eq!(hbase.send("PUT", "/t/schema", &refused)?, 400, "{refused}");
    }
    assert_eq!(
        [hbase.status("DELETE", "/t/schema")?, hbase.status("GET", "/t/exists")?],
        [200, 404]
    );
    Ok(())
}

#[test]
fn a_change_of_schema_made_elsewhere_counts_at_once() -> Result<()> {
    let (store, hbase) = start()?;
    let root = Api::root(&store)?;
    hbase.create("t", false)?;
    hbase.put("/t/r", "r/f:a=old")?;
    let scanner = hbase.open("t", &json!({}))?;

    root.delete("/v1/tables/t").send()?.success()?;
    root.write(
        "/v1/tables",
        json!({"name": "t", "hash_prefix": true, "families": [{"name": "f"}]}),
    )?;
    assert_eq!(hbase.put("/t/s", "s/f:a=new")?, 200);
    assert_eq!(hbase.show("/t/*")?, "s/f:a=new");
    assert_eq!(hbase.status("GET", &scanner)?, 410);

    root.write("/v1/tables/t", json!({"families": [{"name": "h"}], "drop_families": ["f"]}))?;
    assert_eq!(hbase.put("/t/s", "s/h:a=1")?, 200);
    assert_eq!(hbase.put("/t/s", "s/f:a=1")?, 404);
    root.delete("/v1/tables/t").send()?.success()?;
    assert_eq!(hbase.status("GET", "/t/*")?, 404);
    Ok(())
}

#[test]
fn namespaces_hold_tables_and_properties() -> Result<()> {
    let (mut store, hbase) = start()?;
    let properties = json!({"properties": {"k": "v"}});
    assert_eq!(hbase.read("/namespaces")?, json!({"Namespace": ["default", "hbase"]}));
    assert!(hbase.create("ns:t", false).is_err());
    for (method, path, status) in [
        ("GET", "ns", 404),
        ("GET", "ns/tables", 404),
        ("PUT", "ns", 403),
        ("POST", "ns", 201),
        ("POST", "ns", 403),
        ("POST", "n-s", 400),
        ("DELETE", "default", 403),
    ] {
        assert_eq!(
            hbase.status(method, &format!("/namespaces/{path}"))?,
            status,
            "{method} {path}"
        );
    }
    assert_eq!(hbase.send("PUT", "/namespaces/ns", &properties)?, 200);
    hbase.create("ns:t", false)?;
    store.restart()?;

    assert_eq!(hbase.read("/namespaces/ns")?, properties);
    assert_eq!(hbase.read("/namespaces/ns/tables")?, json!({"table": [{"name": "t"}]}));
    assert_eq!(hbase.read("/")?, json!({"table": [{"name": "ns:t"}]}));
    assert_eq!(hbase.status("DELETE", "/namespaces/ns")?, 409);
    hbase.status("DELETE", "/ns%3At/schema")?;
    assert_eq!(hbase.status("DELETE", "/namespaces/ns")?, 200);
    assert_eq!(hbase.status("DELETE", "/namespaces/ns")?, 404);
    Ok(())
}

#[test]
fn regions_and_status_follow_a_split() -> Result<()> {
    let (store, hbase) = start()?;
    hbase.create("t", false)?;
    split(&store, "t", b"m")?;
    let regions = &hbase.read("/t/regions")?["Region"];
    assert_eq!(
        [each(regions, "startKey")?, each(regions, "endKey")?],
        [["", "bQ=="], ["bQ==", ""]]
    );
    assert!(each(regions, "name")?[1].starts_with("t,m,"));
    let node = &hbase.read("/status/cluster")?["LiveNodes"][0];
    assert_eq!(node["name"], regions[0]["location"]);
    assert_eq!(each(&node["Region"], "name")?[0], b64(&each(regions, "name")?[0]));
    Ok(())
}
