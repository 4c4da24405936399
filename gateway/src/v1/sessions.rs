//! Checking and ending sessions. The session is the credential: these take no API key.

use std::sync::Arc;

use authbase_accounts::TOKEN_PREFIX;
use axum::extract::{Request, State};
use http::header::COOKIE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::Either;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::App;
use crate::body;
use crate::call::{bearer, parse_query, refuse_cross_site};
use crate::problem::Problem;
use crate::reply::{self, Reply};

const COOKIE_START: &[u8] = b"authbase_session=";
const USER: HeaderName = HeaderName::from_static("x-auth-user");
const GROUPS: HeaderName = HeaderName::from_static("x-auth-groups");

/// A misspelt parameter is refused, as ignoring it would let everyone in.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthorizeQuery {
    #[schemars(example = &"staff")]
    group: Option<String>,
}

pub fn authorize(app: &App, parts: &Parts) -> Reply {
    let check = || {
        let AuthorizeQuery { group } = parse_query(parts)?;
        let bearer = app.accounts.authorize(token(&parts.headers)?)?.ok_or_else(no_session)?;
        if group.is_some_and(|group| !bearer.is_in(&group)) {
            return Err(Problem::new(StatusCode::FORBIDDEN, "the user is not in the group"));
        }
        let mut reply = reply::empty(StatusCode::OK);
        for (name, value) in [(USER, bearer.user_header()), (GROUPS, bearer.groups_header())] {
            let value = HeaderValue::from_maybe_shared(value).map_err(|_| no_session())?;
            reply.headers_mut().insert(name, value);
        }
        Ok(reply)
    };
    check().unwrap_or_else(Problem::into_reply)
}

pub async fn log_out(State(app): State<Arc<App>>, request: Request) -> Reply {
    let (parts, unused) = request.into_parts();
    body::discard(Either::Right(unused)).await;
    let end = async {
        refuse_cross_site(&parts)?;
        let _room = app.take_room()?;
        let ended = app.accounts.log_out(token(&parts.headers)?).await?;
        ended.then(reply::no_content).ok_or_else(no_session)
    };
    end.await.unwrap_or_else(Problem::into_reply)
}

/// A guarded application may have Bearer tokens of its own, which must not hide the cookie.
fn token(headers: &HeaderMap) -> Result<&str, Problem> {
    let cookie = || {
        let lists = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        let mut pairs = lists.flat_map(|list| list.split(|&byte| byte == b';'));
        let value = pairs.find_map(|pair| pair.trim_ascii().strip_prefix(COOKIE_START))?;
        Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
    };
    let token = bearer(headers).filter(|token| token.starts_with(TOKEN_PREFIX.as_bytes()));
    token.or_else(cookie).and_then(|token| str::from_utf8(token).ok()).ok_or_else(no_session)
}

fn no_session() -> Problem {
    Problem::unauthorized("urn:authbase:no-session", "there is no valid session")
}
