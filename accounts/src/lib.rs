//! Users, lockout, sessions, API keys and import formats.

mod account;
mod accounts;
mod aliases;
mod audit;
mod edit;
mod error;
mod event;
mod explain;
mod fields;
mod hashing;
mod id;
pub mod import;

mod keys;
pub mod layout;
mod login;
mod policy;
mod recent;
mod schemas;
mod secret;
mod sessions;
mod tables;
mod throttle;
mod time;
pub mod totp;
mod users;
mod verdict;

pub use account::{Account, Secrets, write_user};
pub use accounts::{Accounts, Config, Request};
pub use audit::{AuditEntry, DatedAuditEntry, TABLE as AUDIT_TABLE};
pub use edit::{ATTRIBUTES_BYTES_MAX, Credential, Edit};
pub use error::Error;
pub use event::{Event, EventId, LockoutPolicy, Method, PasswordOutcome, Reason};
pub use explain::{Explanation, Obstacle};
pub use fields::{AttributeValue, Attributes, UserEdit, present};
pub use hashing::HASHING_THREAD;
pub use id::{ID_BYTES_MAX, InvalidId, UserId};
pub use keys::{ApiKey, Keys, NewKey, RESTORE_MARK, ROW as KEYS_ROW, Scope};
pub use login::{Attempt, Verdict};
pub use policy::Policy;
pub use secret::{Secret, keyed_hash};
pub use sessions::{Bearer, Session, TOKEN_PREFIX};
pub use tables::{KEYS_TABLE, OpenError, SESSION_KEY_TABLE, USERS_TABLE};
pub use time::{InvalidTime, Time};
pub use users::{Edited, Precondition, User};
pub use verdict::{Proof, Verdicts};
