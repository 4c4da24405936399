//! Login history.

use authbase_accounts::{Error, Event, EventId};
use authbase_model::Stamp;
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{bad_cursor, page_rows};
use crate::call::Call;
use crate::problem::Problem;
use crate::reply::{self, Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    #[serde(default)]
    after: String,
    #[schemars(with = "Option<u32>", range(min = 1, max = super::PAGE_ROWS_MAX))]
    limit: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct History {
    events: Vec<Event>,
    next: Option<EventId>,
}

pub async fn history(call: Call) -> Result<Reply, Problem> {
    let HistoryQuery { after, limit } = call.query()?;
    let limit = page_rows(limit.as_deref())?;
    let before = match after.as_str() {
        "" => Stamp::MAX,
        cursor => cursor.parse::<EventId>().map_err(|_| bad_cursor())?.stamp,
    };
    let user = call.accounts().find(call.user_id()?).await?.ok_or(Error::NotFound)?;
    let mut events = call.accounts().history(&user, before, limit + 1).await?;
    let has_more = events.len() > limit as usize;
    events.truncate(limit as usize);
    let next = events.last().filter(|_| has_more).map(|event| event.event_id.clone());
    Ok(reply::json(StatusCode::OK, &History { events, next }))
}

pub async fn get(call: Call) -> Result<Reply, Problem> {
    let event = call.accounts().event(&call.name()?.parse()?).await?;
    let gone = || Problem::not_found("there is no such event, or it is past the retention period");
    Ok(reply::json(StatusCode::OK, &event.ok_or_else(gone)?))
}
