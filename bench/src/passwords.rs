//! The one-step login: the store checks the password, and starts a session.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use authbase_testbed::Standalone;
use serde_json::{Value, json};

use crate::load::{Progress, Request, Workload};
use crate::systems::authbase::Authbase;
use crate::users::User;

pub const PASSWORD: &str = "correct horse battery staple";

/// A store whose users all have [`PASSWORD`].
pub struct PasswordStore {
    pub store: Authbase<Standalone>,
    /// Made by the store, so it has the default parameters. Every user is imported with it.
    pub hash: String,
    key: String,
}

impl PasswordStore {
    pub fn start(binary: &Path, flags: &[&str], user_count: u32) -> Result<Self> {
        let store = Authbase::empty(Standalone::start(binary, flags)?)?;
        let (client, path) = (store.client()?, "/v1/users/first");
        client.post(path).json(&json!({"password": PASSWORD})).send()?.success()?;
        let first: Value = client.get(path).send()?.success()?.json()?;
        let hash = first["credential"]["hash"].as_str().context("no hash came back")?.to_owned();
        store.import_with(user_count, |user| {
            let mut record = user.record();
            record["password_hash"] = hash.as_str().into();
            record
        })?;
        Ok(Self { key: store.create_key("login")?, store, hash })
    }

    pub fn logins<U: Iterator<Item = User>>(&self, users: U) -> PasswordLogins<U> {
        PasswordLogins { key: self.key.clone(), users }
    }
}

pub struct PasswordLogins<U> {
    pub key: String,
    pub users: U,
}

impl<U: Iterator<Item = User>> Workload for PasswordLogins<U> {
    type Job = User;

    fn next_job(&mut self) -> Option<User> {
        self.users.next()
    }

    fn write(&self, user: &User, request: &mut Request) {
        request.post(
            format_args!("/v1/login"),
            format_args!(
                "Authorization: Bearer {}\r\nContent-Type: application/json\r\n",
                self.key
            ),
            format_args!(r#"{{"user":"{user}","password":"{PASSWORD}"}}"#),
        );
    }

    fn check(&mut self, _: &mut User, body: &[u8]) -> Result<Progress> {
        ensure!(serde_json::from_slice::<Value>(body)?["session"].is_string(), "no session");
        Ok(Progress::Done)
    }
}
