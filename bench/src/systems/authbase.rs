//! authbase with default settings: standalone, three members, or already running.

use std::io::{BufWriter, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use authbase_client::{Client, Config};
use authbase_testbed::{Admin, Cluster, Process, Server, Standalone};
use serde::Deserialize;
use serde_json::Value;

use super::scan::{after, expect_hash, number_after};
use super::{Replicated, System, version_of};
use crate::load::Request;
use crate::logins::{Fetched, Login, Protocol};
use crate::users::User;

const MEMBERS: usize = 3;

/// A store that runs as `Deployment`.
pub struct Authbase<Deployment> {
    pub deployment: Deployment,
    pub admin: Admin,
    protocol: LoginModule,
}

/// What `authbase regions --json` prints of a region.
#[derive(Deserialize)]
pub struct Region {
    pub id: u64,
    /// Stored keys, in hex. The last region's end is empty.
    pub start: String,
    pub end: String,
    pub leader: Option<String>,
    pub writes: u64,
}

impl Region {
    pub fn holds(&self, key_hex: &str) -> bool {
        *self.start <= *key_hex && (self.end.is_empty() || *key_hex < *self.end)
    }
}

pub trait Deployment {
    const NAME: &str;

    fn addresses(&self) -> Vec<SocketAddr>;

    fn process_ids(&self) -> Vec<u32>;
}

impl Authbase<Standalone> {
    pub fn standalone(binary: &Path, flags: &[&str], user_count: u32) -> Result<Self> {
        let store = Self::empty(Standalone::start(binary, flags)?)?;
        store.import(user_count)?;
        Ok(store)
    }

    /// Imports no users.
    pub fn empty(store: Standalone) -> Result<Self> {
        Self::with_module_key(store.admin()?, store)
    }

    /// For use at the same time.
    pub fn server_and_protocol(&mut self) -> (&mut Server, &dyn Protocol) {
        (&mut self.deployment, &self.protocol)
    }
}

impl Authbase<Cluster> {
    pub fn cluster(binary: &Path, flags: &[&str], user_count: u32) -> Result<Self> {
        let cluster = Cluster::start(binary, MEMBERS, flags)?;
        let mut store = Self::with_module_key(cluster.members[0].admin()?, cluster)?;
        store.import(user_count)?;
        store.wait_until_whole()?;
        Ok(store)
    }

    /// Cuts `users` into `count` equal ranges of the hash prefix: a power of two, up to 256.
    pub fn split_users(&mut self, count: usize) -> Result<()> {
        for boundary in (0..256).step_by(256 / count).skip(1).map(|it| format!("{it:02x}")) {
            let region = self.regions("users")?.into_iter().find(|it| it.holds(&boundary));
            if let Some(region) = region.filter(|region| region.start != boundary) {
                self.admin.json(&["split", &region.id.to_string(), "--at-hex", &boundary])?;
            }
        }
        self.wait_until_whole()
    }
}

impl Authbase<SocketAddr> {
    /// Uses a store that is already running, and the caller's own key.
    pub fn running(admin: Admin) -> Result<Self> {
        let host = admin.url.trim_end_matches('/').strip_prefix("http://");
        let address = host.and_then(|host| host.to_socket_addrs().ok()?.next());
        let deployment = address.context("the URL must be http://HOST:PORT, of a known host")?;
        Ok(Self { deployment, protocol: LoginModule::new(&admin.key), admin })
    }
}

impl<D> Authbase<D> {
    /// Logins then use a key of their own, as a module in production would.
    fn with_module_key(admin: Admin, deployment: D) -> Result<Self> {
        let mut store = Self { deployment, protocol: LoginModule::new(&admin.key), admin };
        store.protocol = LoginModule::new(&store.create_key("module")?);
        Ok(store)
    }

    pub fn create_key(&self, scope: &str) -> Result<String> {
        // A store that was kept has the keys of earlier runs.
        let name = format!("bench-{:08x}", rand::random::<u32>());
        let created = self.admin.json(&["key", "create", &name, "--scope", scope])?;
        Ok(created["key"].as_str().context("no key was printed")?.to_owned())
    }

    /// With the admin key.
    pub fn client(&self) -> Result<Client> {
        let Admin { url, key, .. } = self.admin.clone();
        Ok(Client::new(Config { key: Some(key), ..Config::new([url]) })?)
    }

    pub fn import(&self, user_count: u32) -> Result<()> {
        self.import_with(user_count, User::record)
    }

    pub fn import_with(&self, user_count: u32, record: impl Fn(User) -> Value) -> Result<()> {
        let file = tempfile::NamedTempFile::with_suffix(".jsonl")?;
        let mut lines = BufWriter::new(file.as_file());
        (0..user_count).try_for_each(|number| writeln!(lines, "{}", record(User(number))))?;
        lines.flush()?;
        let report = self.admin.json(&["import", &file.path().to_string_lossy()])?;
        let present: u64 =
            ["imported", "existing"].iter().filter_map(|it| report[it].as_u64()).sum();
        ensure!(present == u64::from(user_count), "not every user was imported: {report}");
        Ok(())
    }

    /// The regions of `table`, in key order.
    pub fn regions(&self, table: &str) -> Result<Vec<Region>> {
        let mut regions: Vec<Region> =
            serde_json::from_value(self.admin.json(&["regions", table])?)?;
        regions.sort_by(|left, right| left.start.cmp(&right.start));
        Ok(regions)
    }
}

impl<D: Deployment> System for Authbase<D> {
    fn name(&self) -> &'static str {
        D::NAME
    }

    fn version(&self) -> Result<String> {
        version_of(Command::new(&self.admin.binary).arg("--version"))
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.deployment.addresses()
    }

    fn protocol(&self) -> &dyn Protocol {
        &self.protocol
    }

    fn process_ids(&self) -> Vec<u32> {
        self.deployment.process_ids()
    }
}

impl Deployment for Standalone {
    const NAME: &str = "authbase";

    fn addresses(&self) -> Vec<SocketAddr> {
        vec![self.address()]
    }

    fn process_ids(&self) -> Vec<u32> {
        vec![self.id()]
    }
}

impl Deployment for Cluster {
    const NAME: &str = "authbase, 3 nodes";

    fn addresses(&self) -> Vec<SocketAddr> {
        self.members.iter().map(Server::address).collect()
    }

    fn process_ids(&self) -> Vec<u32> {
        self.members.iter().map(|member| member.id()).chain(self.zookeeper.process_ids()).collect()
    }
}

impl Deployment for SocketAddr {
    const NAME: &str = "authbase";

    fn addresses(&self) -> Vec<SocketAddr> {
        vec![*self]
    }

    fn process_ids(&self) -> Vec<u32> {
        Vec::new()
    }
}

impl Replicated for Authbase<Cluster> {
    fn victim(&self, round: u32) -> Result<(usize, &'static str)> {
        let (master, regions) = (self.deployment.master()?, self.regions("users")?);
        let names = self.deployment.members.iter().map(Server::name).enumerate();
        let led_by = |name| led_by(&regions, name);
        let wants_master = round.is_multiple_of(2);
        let candidates = names.filter(|(_, name)| (*name == master) == wants_master);
        let (index, name) = candidates.max_by_key(|(_, name)| led_by(name)).context("no victim")?;
        // Otherwise no login would have to wait, and the stall would flatter us.
        ensure!(led_by(name) > 0, "{name} leads no region of `users`");
        Ok((index, if wants_master { "active master and region leader" } else { "region leader" }))
    }

    fn server_and_protocol(&mut self, index: usize) -> (&mut Process, &dyn Protocol) {
        (&mut self.deployment.members[index], &self.protocol)
    }

    fn wait_until_whole(&mut self) -> Result<()> {
        self.deployment.members.iter_mut().try_for_each(Server::wait_until_ready)?;
        self.deployment.wait_until_replicated(MEMBERS)?;
        authbase_testbed::wait_until("the members lead equal shares of `users`", || {
            self.admin.json(&["balance"])?;
            let regions = self.regions("users")?;
            let fair = regions.len() / MEMBERS..=regions.len().div_ceil(MEMBERS);
            Ok(self.deployment.members.iter().all(|it| fair.contains(&led_by(&regions, it.name()))))
        })
    }
}

fn led_by(regions: &[Region], server: &str) -> usize {
    regions.iter().filter(|region| region.leader.as_deref() == Some(server)).count()
}

/// The requests of a login module that checks passwords itself.
pub struct LoginModule {
    authorization: String,
}

impl LoginModule {
    pub fn new(key: &str) -> Self {
        Self { authorization: format!("Authorization: Bearer {key}\r\n") }
    }
}

impl Protocol for LoginModule {
    fn fetch(&self, user: User, request: &mut Request) {
        request.get(format_args!("/v1/users/{user}"), &self.authorization);
    }

    fn check_fetched(&self, user: User, body: &[u8]) -> Result<Fetched> {
        let credential = after(body, r#""credential":{"#)?;
        expect_hash(credential, r#""hash":""#, user)?;
        Ok(Fetched {
            login_count: number_after(body, r#""count":"#)?,
            credential_version: number_after(credential, r#""version":"#)?,
        })
    }

    fn record(&self, login: &Login, fetched: Fetched, request: &mut Request) {
        let (Login { user, id, .. }, version) = (login, fetched.credential_version);
        request.post(
            format_args!("/v1/users/{user}/logins"),
            format_args!(
                "{}Content-Type: application/json\r\nIdempotency-Key: {id:x}\r\n",
                self.authorization
            ),
            format_args!(r#"{{"outcome":"success","credential_version":{version}}}"#),
        );
    }

    fn check_recorded(&self, body: &[u8]) -> Result<()> {
        after(body, r#""allowed":true"#).and(after(body, r#""event_id":""#)).map(drop)
    }
}
