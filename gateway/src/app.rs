//! What every request shares once the store is there, and the checks that admit one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use authbase_accounts::{Accounts, ApiKey, Keys, Scope};
use http::StatusCode;

use crate::problem::Problem;

const REQUESTS_MAX: usize = 4096;
pub const BAD_KEY: &str = "urn:authbase:bad-key";

pub struct App {
    pub accounts: Accounts,
    /// The connect string, in a cluster.
    pub zookeeper: Option<String>,
    in_flight: AtomicUsize,
}

/// One request's place among those in flight.
pub struct Room<'a>(&'a AtomicUsize);

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl App {
    pub fn new(accounts: Accounts, zookeeper: Option<String>) -> Self {
        Self { accounts, zookeeper, in_flight: 0.into() }
    }

    pub fn check_key(
        &self,
        presented: Option<&[u8]>,
        scopes: &[Scope],
    ) -> impl Future<Output = Result<Arc<ApiKey>, Problem>> {
        check_key(self.accounts.keys(), presented, scopes)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    pub fn take_room(&self) -> Result<Room<'_>, Problem> {
        let (ahead, room) = (self.in_flight.fetch_add(1, Relaxed), Room(&self.in_flight));
        if ahead >= REQUESTS_MAX {
            return Err(Problem::overloaded("the gateway has too many requests in flight"));
        }
        Ok(room)
    }
}

/// Accepts a key that has any one of the scopes.
pub async fn check_key(
    keys: &Keys,
    presented: Option<&[u8]>,
    scopes: &[Scope],
) -> Result<Arc<ApiKey>, Problem> {
    let missing =
        || Problem::unauthorized(BAD_KEY, "send an API key as `Authorization: Bearer KEY`");
    let unknown = || Problem::unauthorized(BAD_KEY, "the API key is unknown, or has been revoked");
    let key = keys.check(presented.ok_or_else(missing)?).await?.ok_or_else(unknown)?;
    if scopes.iter().any(|&scope| key.allows(scope)) {
        return Ok(key);
    }
    let names: Vec<_> = scopes.iter().map(|scope| format!("{scope:?}").to_lowercase()).collect();
    let detail = format!("this needs an API key with the scope {}", names.join(" or "));
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}
