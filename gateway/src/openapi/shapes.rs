//! Schemas of what handlers read or write without serde, for speed. Replies that have other fields
//! than these fail the test that holds the server to the document.

use std::collections::BTreeMap;

use authbase_accounts::{AttributeValue, Time, UserId};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct User {
    id: UserId,
    /// The ETag. It counts edits, not logins.
    version: i64,
    disabled: bool,
    expires_at: Option<Time>,
    aliases: Vec<UserId>,
    groups: Vec<String>,
    /// By column family, then column.
    #[schemars(with = "BTreeMap<String, BTreeMap<String, AttributeValue>>")]
    attributes: (),
    login: LoginState,
    credential: Credential,
    /// Logins need a code.
    totp: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LoginState {
    /// Allowed logins.
    count: i64,
    last_success: Option<Time>,
    failures: i64,
    locked_until: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Credential {
    /// It is 0 before the first password, and rises with each change.
    version: i64,
    /// Only for the scopes `module` and `admin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<String>,
    /// The hash is of the password's NFC form.
    normalized: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UserPage {
    users: Vec<User>,
    /// The `after` of the next page, if there is one.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Health {
    status: String,
    /// Only a server without the gateway role has it, as false.
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Resendable {
    /// A write resent under it within 60 seconds takes effect once, and gets its first answer.
    #[serde(rename = "Idempotency-Key")]
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Conditional {
    /// The user's ETag, or `*` if the user must exist.
    #[serde(rename = "If-Match")]
    if_match: Option<String>,
    /// `*` if the user must not exist.
    #[serde(rename = "If-None-Match")]
    if_none_match: Option<String>,
}
