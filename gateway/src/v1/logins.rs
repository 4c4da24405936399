//! Logins of both kinds, and a user's own password change.

use authbase_accounts::{Attempt, PasswordOutcome, Secret, Time};
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::Call;
use crate::monitor::logins::{ONE_STEP, TWO_STEP};
use crate::problem::Problem;
use crate::reply::{self, Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckedLogin {
    outcome: PasswordOutcome,
    credential_version: Option<i64>,
    source: Option<String>,
    at: Option<Time>,
    totp: Option<Secret>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("examples" = [{"user": "ada", "password": "correct horse battery staple"}]))]
pub struct Login {
    user: String,
    password: Secret,
    source: Option<String>,
    totp: Option<Secret>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    old: Secret,
    new: Secret,
    source: Option<String>,
    totp: Option<Secret>,
}

pub async fn record(mut call: Call) -> Result<Reply, Problem> {
    let CheckedLogin { outcome, credential_version, source, at, totp } = call.json().await?;
    let matched = match outcome {
        PasswordOutcome::Failure => None,
        PasswordOutcome::Success => Some(credential_version.ok_or_else(|| {
            Problem::bad_request("a success needs the credential_version of the hash that matched")
        })?),
    };
    let attempt = Attempt { at, ..attempt(&call, &source, &totp)? };
    let verdict = call.accounts().record_login(call.user_id()?, matched, attempt).await;
    let verdict = TWO_STEP.count(verdict, |verdict| verdict.allowed)?;
    Ok(reply::json(StatusCode::OK, &verdict))
}

pub async fn log_in(mut call: Call) -> Result<Reply, Problem> {
    let Login { user, password, source, totp } = call.json().await?;
    let session = call.accounts().log_in(&user, password, attempt(&call, &source, &totp)?).await;
    let session = ONE_STEP.count(session, Option::is_some)?;
    Ok(reply::json(StatusCode::OK, &session.ok_or_else(refused)?))
}

pub async fn change_password(mut call: Call) -> Result<Reply, Problem> {
    let PasswordChange { old, new, source, totp } = call.json().await?;
    let (name, attempt) = (call.name()?, attempt(&call, &source, &totp)?);
    let changed = call.accounts().change_password(&name, old, new, attempt).await?;
    changed.then(reply::no_content).ok_or_else(refused)
}

fn attempt<'a>(
    call: &'a Call,
    source: &'a Option<String>,
    totp: &'a Option<Secret>,
) -> Result<Attempt<'a>, Problem> {
    let (source, totp) = (source.as_deref(), totp.as_ref().map(Secret::expose));
    Ok(Attempt { key: call.key(), request: call.request()?, source, at: None, totp })
}

/// One and the same, whatever the reason.
fn refused() -> Problem {
    Problem::unauthorized("urn:authbase:login-refused", "the login is refused")
}
