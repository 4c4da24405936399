//! Valkey, or else Redis, behind webdis. A user is a hash; a login is
//! `HGETALL`, then `HINCRBY`.

use std::cell::RefCell;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use authbase_testbed::{Port, Process};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tempfile::TempDir;

use super::scan::{after, expect_hash, number_after};
use super::{System, find_program, version_of};
use crate::load::{Request, Wire};
use crate::logins::{Fetched, Login, Protocol, for_each_user};
use crate::users::{GROUPS, User};

pub struct Valkey {
    webdis: RefCell<Process>,
    server: Process,
    program: PathBuf,
    port: Port,
    _directories: [TempDir; 2],
}

impl Valkey {
    pub fn start(user_count: u32) -> Result<Self> {
        let data = TempDir::with_prefix("valkey-")?;
        // A socket's path must be short, wherever the data is.
        let sockets = TempDir::with_prefix_in("valkey-", std::env::temp_dir())?;
        let socket = sockets.path().join("socket");

        let program = find_program(&["valkey-server", "redis-server"])?;
        let mut command = Command::new(&program);
        command.args(["--port", "0", "--unixsocket"]).arg(&socket).arg("--dir").arg(data.path());
        command.args(["--appendonly", "yes", "--appendfsync", "always", "--save", ""]);
        // Keeps a user, password hash included, in the compact encoding.
        command.args(["--hash-max-listpack-value", "128"]);
        let mut server = Process::spawn(command, data.path().join("valkey.log"))?;
        server.wait_until("Valkey listens", || UnixStream::connect(&socket).is_ok())?;

        let (port, log) = (Port::reserve()?, data.path().join("webdis.log"));
        let config = json!({
            "redis_host": socket, "http_host": "127.0.0.1", "http_port": port.number(),
            "threads": 2, "pool_size": 2, "daemonize": false, "verbosity": 0, "logfile": log,
        });
        let config_file = data.path().join("webdis.json");
        fs::write(&config_file, config.to_string())?;
        let mut command = Command::new(find_program(&["webdis"])?);
        command.arg(config_file);
        let webdis = RefCell::new(Process::spawn(command, log)?);

        let mut valkey = Self { webdis, server, program, port, _directories: [data, sockets] };
        valkey.wait_for_webdis()?;
        for_each_user(
            valkey.addresses(),
            Wire::HTTP,
            (0..user_count).map(User),
            create,
            |_, body| number_after(body, r#""HSET":"#).map(drop),
        )?;
        valkey.wait_for_rewrite()?;
        Ok(valkey)
    }

    fn wait_for_webdis(&self) -> Result<()> {
        self.webdis.borrow_mut().wait_until("webdis answers", || self.port.get("/PING").is_some())
    }

    /// A rewrite of the log that loading began must not slow the first run.
    fn wait_for_rewrite(&mut self) -> Result<()> {
        self.server.wait_until("the log is rewritten", || {
            let info = self.port.get("/INFO/persistence").unwrap_or_default();
            after(info.as_bytes(), r#""aof_rewrite_in_progress":"0""#).is_ok()
        })
    }
}

fn create(user: User, request: &mut Request) {
    let account =
        [("hash", user.password_hash()), ("groups", GROUPS.join(",")), ("logins", "0".into())];
    let mut fields = String::new();
    for (name, value) in account.into_iter().chain(user.profile()) {
        fields += &format!("/{name}/{}", utf8_percent_encode(&value, NON_ALPHANUMERIC));
    }
    request.post(format_args!("/"), format_args!(""), format_args!("HSET/{user}{fields}"));
}

impl System for Valkey {
    fn name(&self) -> &'static str {
        if self.program.ends_with("valkey-server") { "Valkey + webdis" } else { "Redis + webdis" }
    }

    fn version(&self) -> Result<String> {
        version_of(Command::new(&self.program).arg("--version"))
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        vec![self.port.address()]
    }

    fn protocol(&self) -> &dyn Protocol {
        &Webdis
    }

    fn process_ids(&self) -> Vec<u32> {
        vec![self.server.id(), self.webdis.borrow().id()]
    }

    /// webdis can send a closed connection's reply to a new one.
    fn prepare_run(&self) -> Result<()> {
        self.webdis.borrow_mut().respawn()?;
        self.wait_for_webdis()
    }
}

pub struct Webdis;

impl Protocol for Webdis {
    fn fetch(&self, user: User, request: &mut Request) {
        request.get(format_args!("/HGETALL/{user}"), "");
    }

    fn check_fetched(&self, user: User, body: &[u8]) -> Result<Fetched> {
        expect_hash(body, r#""hash":""#, user)?;
        Ok(Fetched { login_count: number_after(body, r#""logins":""#)?, credential_version: 1 })
    }

    fn record(&self, Login { user, .. }: &Login, _: Fetched, request: &mut Request) {
        request.post(format_args!("/"), format_args!(""), format_args!("HINCRBY/{user}/logins/1"));
    }

    fn check_recorded(&self, body: &[u8]) -> Result<()> {
        number_after(body, r#""HINCRBY":"#).map(drop)
    }
}
