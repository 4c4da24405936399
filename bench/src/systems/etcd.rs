//! Three etcd nodes, over their HTTP gateway. A user is two keys; a login is
//! one linearizable range read of both, then a put of the small one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use authbase_testbed::{Port, Process};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::scan::{after, expect_hash};
use super::{Replicated, System, find_program, version_of};
use crate::load::{Request, Wire};
use crate::logins::{Fetched, Login, Protocol, for_each_user};
use crate::users::User;

const NODES: usize = 3;

/// Small enough for one request to fit in a socket's buffer.
const USERS_PER_TRANSACTION: u32 = 10;

pub struct Etcd {
    nodes: Vec<Node>,
    program: PathBuf,
    _peer_ports: Vec<Port>,
    _directory: TempDir,
}

struct Node {
    process: Process,
    port: Port,
}

impl Etcd {
    pub fn start(user_count: u32) -> Result<Self> {
        let (program, directory) = (find_program(&["etcd"])?, TempDir::with_prefix("etcd-")?);
        let peer_ports = (0..NODES).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
        let url = |port: &Port| format!("http://{}", port.address());
        let peers = peer_ports.iter().enumerate();
        let cluster: Vec<String> =
            peers.clone().map(|(n, it)| format!("etcd{n}={}", url(it))).collect();

        let mut nodes = Vec::new();
        for (index, peer_port) in peers {
            let (name, port) = (format!("etcd{index}"), Port::reserve()?);
            let data = directory.path().join(&name);
            let mut command = Command::new(&program);
            command.args(["--name", &name, "--initial-cluster", &cluster.join(",")]);
            command.args(["--listen-client-urls", &url(&port)]);
            command.args(["--advertise-client-urls", &url(&port)]);
            command.args(["--listen-peer-urls", &url(peer_port)]);
            command.args(["--initial-advertise-peer-urls", &url(peer_port)]);
            command.arg("--data-dir").arg(&data);
            nodes
                .push(Node { process: Process::spawn(command, data.with_extension("log"))?, port });
        }
        let mut etcd = Self { nodes, program, _peer_ports: peer_ports, _directory: directory };
        etcd.wait_until_whole()?;
        for_each_user(
            etcd.addresses(),
            Wire::HTTP,
            (0..user_count).step_by(USERS_PER_TRANSACTION as usize).map(User),
            |User(first), request| {
                create((first..user_count.min(first + USERS_PER_TRANSACTION)).map(User), request);
            },
            |_, body| after(body, r#""succeeded":true"#).map(drop),
        )?;
        Ok(etcd)
    }
}

fn create(users: impl Iterator<Item = User>, request: &mut Request) {
    let put = |key, value: String| json!({"request_put": {"key": key, "value": encode(value)}});
    let puts = users.flat_map(|user| {
        [
            put(key(user, "/account"), user.record().to_string()),
            put(key(user, "/login"), "0".into()),
        ]
    });
    let transaction = json!({ "success": puts.collect::<Value>() });
    request.post(format_args!("/v3/kv/txn"), format_args!(""), format_args!("{transaction}"));
}

fn encode(text: String) -> String {
    BASE64_STANDARD.encode(text)
}

fn key(user: User, suffix: &str) -> String {
    encode(format!("{user}{suffix}"))
}

impl System for Etcd {
    fn name(&self) -> &'static str {
        "etcd, 3 nodes"
    }

    fn version(&self) -> Result<String> {
        version_of(Command::new(&self.program).arg("--version"))
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.port.address()).collect()
    }

    fn protocol(&self) -> &dyn Protocol {
        &EtcdGateway
    }

    fn process_ids(&self) -> Vec<u32> {
        self.nodes.iter().map(|node| node.process.id()).collect()
    }
}

impl Replicated for Etcd {
    fn victim(&self, _round: u32) -> Result<(usize, &'static str)> {
        let leader = self.nodes.iter().position(|node| {
            node.port.get("/metrics").is_some_and(|text| text.contains("\netcd_server_is_leader 1"))
        });
        Ok((leader.context("etcd has no leader")?, "leader"))
    }

    fn server_and_protocol(&mut self, index: usize) -> (&mut Process, &dyn Protocol) {
        (&mut self.nodes[index].process, &EtcdGateway)
    }

    fn wait_until_whole(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(|Node { process, port }| {
            process.wait_until("etcd is healthy", || port.get("/health").is_some())
        })
    }
}

pub struct EtcdGateway;

#[derive(Deserialize)]
struct Range<'a> {
    #[serde(borrow, default)]
    kvs: Vec<KeyValue<'a>>,
}

#[derive(Deserialize)]
struct KeyValue<'a> {
    value: &'a str,
    /// Counts the key's puts, from 1.
    version: &'a str,
}

impl Protocol for EtcdGateway {
    fn fetch(&self, user: User, request: &mut Request) {
        // '0' follows '/'.
        let (start, end) = (key(user, "/"), key(user, "0"));
        request.post(
            format_args!("/v3/kv/range"),
            format_args!(""),
            format_args!(r#"{{"key":"{start}","range_end":"{end}"}}"#),
        );
    }

    fn check_fetched(&self, user: User, body: &[u8]) -> Result<Fetched> {
        let range: Range<'_> = serde_json::from_slice(body)?;
        let [account, login] = &range.kvs[..] else { bail!("it lacks the two keys of {user}") };
        expect_hash(&BASE64_STANDARD.decode(account.value)?, r#""password_hash":""#, user)?;
        let login_count = login.version.parse::<u64>()?.saturating_sub(1);
        Ok(Fetched { login_count, credential_version: account.version.parse()? })
    }

    fn record(&self, login: &Login, fetched: Fetched, request: &mut Request) {
        let (key, value) =
            (key(login.user, "/login"), encode((fetched.login_count + 1).to_string()));
        request.post(
            format_args!("/v3/kv/put"),
            format_args!(""),
            format_args!(r#"{{"key":"{key}","value":"{value}"}}"#),
        );
    }

    fn check_recorded(&self, body: &[u8]) -> Result<()> {
        after(body, r#""revision":""#).map(drop)
    }
}
