//! Sessions: signed tokens, checked from memory against the revocations that each gateway follows.

mod freshness;
mod revocations;
mod token;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use authbase_model::{Mutation, Op, Outcome, Stamp};
use authbase_router::FeedUpdate;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::freshness::Freshness;
use self::revocations::Revocations;
pub use self::token::{Bearer, TOKEN_PREFIX};
use self::token::{Claims, Signer};
use crate::layout::*;
use crate::{Account, Accounts, Error, Request, Time, User, UserId};

const POLL_PERIOD: Duration = Duration::from_millis(200);
/// Revocations outlast the sessions that they end by this, in case clocks differ.
pub(crate) const CLOCK_MARGIN: Duration = Duration::from_secs(3600);
const PRUNE_PERIOD: Duration = Duration::from_secs(600);

/// What a one-step login answers.
#[derive(Serialize, JsonSchema)]
pub struct Session {
    pub user: UserId,
    pub session: String,
    pub expires_at: Time,
}

pub(crate) struct Sessions {
    signer: Signer,
    duration: Duration,
    revocations: Revocations,
    freshness: ArcSwap<Freshness>,
}

impl Sessions {
    pub fn new(key: &[u8], duration: Duration) -> Self {
        let (signer, revocations) = (Signer::new(key), Revocations::default());
        Self { signer, duration, revocations, freshness: ArcSwap::default() }
    }

    /// It depends only on the account and the outcome, so a resent login gets the same token.
    pub fn issue(&self, user: &User, login: &Outcome) -> Session {
        let account = Account::read(&user.row);
        let end = Time::from(login.stamp).after(self.duration);
        let expires_at = account.expires_at.map_or(end, |expiry| expiry.min(end));
        let epoch = login.cells.number(EPOCH).unwrap_or(0);
        let claims = Claims { issued: login.stamp, expires_ms: expires_at.0, epoch };
        let session = self.signer.sign(claims, &user.id, &account.group_names());
        Session { user: user.id.clone(), session, expires_at }
    }

    /// Makes a write that ended sessions count here at once, ahead of the feed.
    pub fn note_epoch(&self, id: &UserId, outcome: &Outcome) {
        let epoch = outcome.cells.number(EPOCH).unwrap_or(0);
        self.revocations.end_epochs_below(id.as_bytes(), epoch, outcome.stamp);
    }

    /// A longer session from another gateway is cut to this one's duration, which is as far back
    /// as this one knows the revocations.
    fn open(&self, token: &str) -> Option<Bearer> {
        self.signer.open(token).filter(|Bearer { claims, .. }| {
            let end = Time::from(claims.issued).after(self.duration).min(Time(claims.expires_ms));
            Time::now() < end
        })
    }

    /// Revocations first, so that no check sees a range as fresh without them.
    fn absorb(&self, updates: Vec<FeedUpdate>) {
        let mut freshness = Freshness::clone(&self.freshness.load());
        for FeedUpdate { range, as_of, records } in updates {
            records.iter().for_each(|record| self.revocations.absorb(record));
            freshness.advance(&range, as_of);
        }
        self.freshness.store(Arc::new(freshness));
    }

    /// Whether every range has been loaded, and some range heard from in the last `period`.
    pub fn is_following(&self, period: Duration) -> bool {
        self.freshness.load().latest_if_whole().is_some_and(|as_of| as_of.elapsed() < period)
    }
}

impl Accounts {
    /// `None` if the token is not a live session. It never asks the store.
    pub fn authorize(&self, token: &str) -> Result<Option<Bearer>, Error> {
        let Some(bearer) = self.sessions.open(token) else { return Ok(None) };
        let as_of = self.sessions.freshness.load().as_of(&self.users.stored_key(bearer.user()));
        if self.sessions.revocations.has_ended(bearer.user(), &bearer.claims) {
            return Ok(None);
        }
        match as_of {
            Some(as_of) if as_of.elapsed() <= self.policy.stale_bound => Ok(Some(bearer)),
            _ => Err(Error::unavailable("this gateway cannot tell whether the session has ended")),
        }
    }

    /// False if the token is forged or has expired. Ending an ended session writes nothing.
    pub async fn log_out(&self, token: &str) -> Result<bool, Error> {
        let Some(bearer) = self.sessions.open(token) else { return Ok(false) };
        let revocations = &self.sessions.revocations;
        if !revocations.is_revoked(bearer.user(), &bearer.claims) {
            let issued = bearer.claims.issued;
            let mutation = Mutation::builder()
                .case(&[], &[Op::Record(REVOCATION, ONE_SESSION)])
                .note(&issued.0.to_be_bytes());
            let id = UserId::from_stored(bearer.user());
            if let Some(outcome) = self.write(&id, Request::fresh(), mutation.build()).await? {
                revocations.end_session(bearer.user(), issued, outcome.stamp);
            }
        }
        Ok(true)
    }

    pub(crate) async fn follow_revocations(&self) {
        let look_back = self.sessions.duration + CLOCK_MARGIN;
        let mut follower = self.router.follow(self.users.clone(), REVOCATION, look_back);
        let mut ticks = interval(POLL_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut pruned = Instant::now();
        loop {
            ticks.tick().await;
            self.sessions.absorb(follower.poll().await);
            if pruned.elapsed() > PRUNE_PERIOD {
                pruned = Instant::now();
                let cutoff = std::time::SystemTime::now() - look_back;
                self.sessions.revocations.forget_through(Stamp::from_system_time(cutoff));
            }
        }
    }
}
