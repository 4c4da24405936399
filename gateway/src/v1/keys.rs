//! Making, listing and revoking API keys.

use authbase_accounts::{ApiKey, Scope};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::problem::Problem;
use crate::reply::{self, Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    name: String,
    scopes: Vec<Scope>,
}

#[derive(Serialize, JsonSchema)]
pub struct KeyList {
    keys: Vec<ApiKey>,
}

pub async fn list(call: Call) -> Result<Reply, Problem> {
    Ok(reply::json(StatusCode::OK, &KeyList { keys: call.accounts().keys().list().await? }))
}

pub async fn create(mut call: Call) -> Result<Reply, Problem> {
    let KeyRequest { name, scopes } = call.json().await?;
    let (request, secret) = (call.request()?, call.caller_secret()?);
    let created = call.accounts().keys().create(&name, scopes, request, secret).await?;
    Ok(reply::json(StatusCode::CREATED, &created))
}

pub async fn revoke(call: Call) -> Result<Reply, Problem> {
    let revoked = call.accounts().keys().revoke(&call.name()?, call.request()?).await?;
    revoked.then(reply::no_content).ok_or_else(|| Problem::not_found("no key has this name"))
}
