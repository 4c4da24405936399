//! Scans while regions split and servers die.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use authbase_testbed::{Cluster, Ensemble, Port, Server};
use serde_json::json;

use super::scans::numbered;
use super::{Hbase, cells_of, listen_flag, split};
use crate::support::BINARY;

/// A member for each list of roles, with a caller for each gateway.
fn cluster(roles: &[&str], replicas: usize) -> Result<(Cluster, Vec<Hbase>)> {
    let mut cluster = Cluster::empty(BINARY, Ensemble::start(1)?)?;
    let mut ports = Vec::new();
    for roles in roles {
        let port = roles.contains("gateway").then(Port::reserve).transpose()?;
        let listen = port.as_ref().map(listen_flag);
        let flags: Vec<_> = ["--roles", roles].into_iter().chain(listen.as_deref()).collect();
        cluster.spawn_member(&flags)?;
        ports.extend(port);
    }
    cluster.init()?;
    cluster.members.iter_mut().take(ports.len()).try_for_each(Server::wait_until_ready)?;
    cluster.wait_until_replicated(replicas)?;
    let key = cluster.members[0].admin_key()?;
    let gateways = ports.into_iter().map(|port| Hbase::new(port, &key)).collect::<Result<_>>()?;
    Ok((cluster, gateways))
}

#[test]
fn a_scanner_goes_on_at_another_gateway_across_a_split_and_a_failover() -> Result<()> {
    let (mut cluster, mut gateways) = cluster(&["master,region-server,gateway"; 3], 3)?;
    let cells = numbered(60, 1);
    let mut scans = Vec::new();
    for (table, hash_prefix) in [("plain", false), ("prefixed", true)] {
        gateways[0].create(table, hash_prefix)?;
        gateways[1].put_cells(table, &cells)?;
        let filter = "ValueFilter(=,'regexstring:^.$')";
        scans.push((gateways[2].open(table, &json!({"batch": 7, "filter": filter}))?, Vec::new()));
    }
    cluster.wait_until_replicated(3)?;

    for turn in 0..30 {
        if turn == 3 {
            split(&cluster.members[0], "plain", b"0007")?;
            split(&cluster.members[0], "prefixed", b"\x10")?;
        }
        if turn == 9 {
            let regions = cluster.json(&["regions", "plain"])?;
            let at = cluster.members.iter().position(|it| regions[1]["leader"] == it.name());
            let at = at.context("the region has no leader")?;
            cluster.members[at].kill()?;
            gateways.remove(at);
        }
        for (scanner, seen) in &mut scans {
            // Unlike `call`, this tries again after a 503, as a client would.
            seen.extend(cells_of(
                &gateways[turn % gateways.len()].get(scanner.as_str()).patient().send()?,
            )?);
        }
    }
    scans.iter().for_each(|(_, seen)| assert_eq!(*seen, cells));
    Ok(())
}

#[test]
fn a_store_that_fails_never_looks_like_the_end_of_a_scan() -> Result<()> {
    let (mut cluster, gateways) = cluster(&["gateway", "master,region-server"], 1)?;
    let hbase = &gateways[0];
    hbase.create("t", false)?;
    // More than the sockets and one page can hold, so the reply must wait for its reader.
    for row in 0..40 {
        let put = hbase.call("PUT", &format!("/t/{row:02}/f:a"));
        put.body("application/octet-stream", vec![0; 600_000]).send()?.success()?;
    }
    let scanner = hbase.open("t", &json!({"batch": 1}))?;
    assert_eq!(hbase.cells(&scanner)?[0].0, b"00");
    let mut stream = TcpStream::connect(hbase.port.address())?;
    let headers =
        format!("Host: store\r\nConnection: close\r\nAuthorization: Bearer {}", hbase.key);
    write!(stream, "GET /t/* HTTP/1.1\r\n{headers}\r\n\r\n")?;
    let mut reply = vec![0; 12];
    stream.read_exact(&mut reply)?;
    assert_eq!(reply, b"HTTP/1.1 200");

    cluster.members[1].kill()?;
    std::thread::scope(|scope| {
        let asks =
            [&scanner, "/t/*", "/t/00"].map(|path| scope.spawn(|| hbase.status("GET", path)));
        stream.read_to_end(&mut reply).ok();
        assert_eq!(asks.map(|ask| ask.join().unwrap().unwrap()), [503; 3]);
    });
    let tail = String::from_utf8_lossy(&reply[reply.len() - 32..]);
    assert!(!tail.contains("]}]}") && !tail.ends_with("\r\n0\r\n\r\n"), "{tail}");

    cluster.members[1].respawn()?;
    assert_eq!(cells_of(&hbase.get(&scanner).patient().send()?)?[0].0, b"01");
    Ok(())
}
