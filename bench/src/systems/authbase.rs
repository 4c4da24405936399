//! authbase with default settings: standalone, three members, or already running.

use std::io::{BufWriter, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use authbase_testbed::{Admin, Cluster, Process, Server, Standalone};
use serde::Deserialize;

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
    pub start: String,
    pub leader: Option<String>,
    pub writes: u64,
}

pub trait Deployment {
    const NAME: &str;

    fn addresses(&self) -> Vec<SocketAddr>;

    fn process_ids(&self) -> Vec<u32>;
}

impl Authbase<Standalone> {
    pub fn standalone(binary: &Path, flags: &[&str], user_count: u32) -> Result<Self> {
        let store = Standalone::start(binary, flags)?;
        Self::filled(store.admin()?, store, user_count)
    }
}

impl Authbase<Cluster> {
    pub fn cluster(binary: &Path, flags: &[&str], user_count: u32) -> Result<Self> {
        let cluster = Cluster::start(binary, MEMBERS, flags)?;
        let mut store = Self::filled(cluster.members[0].admin()?, cluster, user_count)?;
        store.wait_until_whole()?;
        Ok(store)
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
    fn filled(admin: Admin, deployment: D, user_count: u32) -> Result<Self> {
        let created = admin.json(&["key", "create", "bench", "--scope", "module"])?;
        let protocol = LoginModule::new(created["key"].as_str().context("no key was printed")?);
        let store = Self { deployment, admin, protocol };
        store.import(user_count)?;
        Ok(store)
    }

    pub fn import(&self, user_count: u32) -> Result<()> {
        let file = tempfile::NamedTempFile::with_suffix(".jsonl")?;
        let mut lines = BufWriter::new(file.as_file());
        (0..user_count).try_for_each(|number| writeln!(lines, "{}", User(number).record()))?;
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
        version_of(&self.admin.binary)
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
        let led_by = |name| regions.iter().filter(|it| it.leader.as_deref() == Some(name)).count();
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
        authbase_testbed::wait_until("every member leads a region of `users`", || {
            self.admin.json(&["balance"])?;
            let leaders: Vec<_> =
                self.regions("users")?.into_iter().flat_map(|it| it.leader).collect();
            Ok(self
                .deployment
                .members
                .iter()
                .all(|it| leaders.iter().any(|name| name == it.name())))
        })
    }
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
