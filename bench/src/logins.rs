//! The two-step login, on any system: fetch the user, then record the login.

use std::net::SocketAddr;

use anyhow::Result;
use serde::Serialize;

use crate::load::{Load, Progress, Request, Wire, Workload};
use crate::users::User;

/// How one system spells the two steps. Peers answer 200 even for a missing
/// user, so the checks read the bodies.
pub trait Protocol: Sync {
    fn wire(&self) -> Wire {
        Wire::HTTP
    }

    fn fetch(&self, user: User, request: &mut Request);

    /// Checks that `body` is this user's, with the hash.
    fn check_fetched(&self, user: User, body: &[u8]) -> Result<Fetched>;

    fn record(&self, login: &Login, fetched: Fetched, request: &mut Request);

    fn check_recorded(&self, body: &[u8]) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fetched {
    pub login_count: u64,
    pub credential_version: u64,
}

pub struct Login {
    pub user: User,
    /// Unique, across runs too, and kept by a resend.
    pub id: u128,
    fetched: Option<Fetched>,
}

pub struct Logins<'a> {
    protocol: &'a dyn Protocol,
    users: Box<dyn Iterator<Item = User> + Send>,
    last_id: u128,
    acknowledged: Vec<u64>,
}

/// How far the stored login counts are from what was acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Audit {
    pub lost: u64,
    pub doubled: u64,
}

impl<'a> Logins<'a> {
    pub fn new(
        protocol: &'a dyn Protocol,
        users: impl Iterator<Item = User> + Send + 'static,
    ) -> Self {
        let last_id = u128::from(rand::random::<u64>()) << 64;
        Self { protocol, users: Box::new(users), last_id, acknowledged: Vec::new() }
    }

    /// Keeps count for the first `user_count` users, for an [`Audit`].
    pub fn counted(self, user_count: u32) -> Self {
        Self { acknowledged: vec![0; user_count as usize], ..self }
    }

    pub fn into_acknowledged(self) -> Vec<u64> {
        self.acknowledged
    }
}

impl Audit {
    /// Takes each user's [`login_counts`] from before and after some logins.
    pub fn new(before: &[u64], acknowledged: &[u64], after: &[u64]) -> Self {
        let mut audit = Self::default();
        for ((before, acknowledged), after) in before.iter().zip(acknowledged).zip(after) {
            audit.lost += (before + acknowledged).saturating_sub(*after);
            audit.doubled += after.saturating_sub(before + acknowledged);
        }
        audit
    }
}

impl Workload for Logins<'_> {
    type Job = Login;

    fn wire(&self) -> Wire {
        self.protocol.wire()
    }

    fn next_job(&mut self) -> Option<Login> {
        self.last_id += 1;
        Some(Login { user: self.users.next()?, id: self.last_id, fetched: None })
    }

    fn write(&self, login: &Login, request: &mut Request) {
        match login.fetched {
            None => self.protocol.fetch(login.user, request),
            Some(fetched) => self.protocol.record(login, fetched, request),
        }
    }

    fn check(&mut self, login: &mut Login, body: &[u8]) -> Result<Progress> {
        if login.fetched.is_none() {
            login.fetched = Some(self.protocol.check_fetched(login.user, body)?);
            return Ok(Progress::Continue);
        }
        self.protocol.check_recorded(body)?;
        if let Some(count) = self.acknowledged.get_mut(login.user.index()) {
            *count += 1;
        }
        Ok(Progress::Done)
    }
}

/// Makes one request for each user, on 16 connections.
pub fn for_each_user(
    servers: Vec<SocketAddr>,
    wire: Wire,
    users: impl Iterator<Item = User>,
    write: impl Fn(User, &mut Request),
    check: impl FnMut(User, &[u8]) -> Result<()>,
) -> Result<()> {
    struct Each<U, W, C>(U, W, C, Wire);

    impl<U, W, C> Workload for Each<U, W, C>
    where
        U: Iterator<Item = User>,
        W: Fn(User, &mut Request),
        C: FnMut(User, &[u8]) -> Result<()>,
    {
        type Job = User;

        fn wire(&self) -> Wire {
            self.3
        }

        fn next_job(&mut self) -> Option<User> {
            self.0.next()
        }

        fn write(&self, user: &User, request: &mut Request) {
            self.1(*user, request);
        }

        fn check(&mut self, user: &mut User, body: &[u8]) -> Result<Progress> {
            self.2(*user, body).map(|()| Progress::Done)
        }
    }

    Load::new(servers, 16).run(&mut Each(users, write, check, wire)).map(drop)
}

/// Reads the stored login count of each of the first `user_count` users.
pub fn login_counts(
    servers: Vec<SocketAddr>,
    protocol: &dyn Protocol,
    user_count: u32,
) -> Result<Vec<u64>> {
    let mut counts = vec![0; user_count as usize];
    for_each_user(
        servers,
        protocol.wire(),
        (0..user_count).map(User),
        |user, request| protocol.fetch(user, request),
        |user, body| {
            counts[user.index()] = protocol.check_fetched(user, body)?.login_count;
            Ok(())
        },
    )?;
    Ok(counts)
}
