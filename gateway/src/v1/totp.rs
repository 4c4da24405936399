//! Enrolling and removing the second factor.

use authbase_accounts::Secret;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::{Call, NoFields};
use crate::problem::Problem;
use crate::reply::{self, Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    code: Secret,
}

pub async fn enrol(mut call: Call) -> Result<Reply, Problem> {
    call.json::<NoFields>().await?;
    let enrolment = call.accounts().enrol_totp(&call.user_id()?, call.request()?).await?;
    Ok(reply::json(StatusCode::CREATED, &enrolment))
}

pub async fn confirm(mut call: Call) -> Result<Reply, Problem> {
    let Confirmation { code } = call.json().await?;
    call.accounts().confirm_totp(&call.user_id()?, code.expose(), call.request()?).await?;
    Ok(reply::no_content())
}

pub async fn remove(call: Call) -> Result<Reply, Problem> {
    call.accounts().remove_totp(&call.user_id()?, call.request()?).await?;
    Ok(reply::no_content())
}
