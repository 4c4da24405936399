//! Users, their logins and their refusals, as text. Hashes are never part of it.

use serde_json::Value;

use super::admin::{cells, items};
use crate::output::{cell, table};

pub const LIST_HEADERS: [&str; 5] = ["ID", "STATE", "GROUPS", "LOGINS", "LAST LOGIN"];
pub const EVENT_HEADERS: [&str; 7] =
    ["TIME", "ALLOWED", "REASON", "METHOD", "SOURCE", "KEY", "GATEWAY"];

pub fn list_row(user: &Value) -> Vec<String> {
    let mut row = vec![cell(&user["id"]), state(user).into(), cell(&user["groups"])];
    row.extend(cells(&user["login"], &["count", "last_success"]));
    row
}

pub fn event_row(event: &Value) -> Vec<String> {
    cells(event, &["commit_time", "allowed", "reason", "method", "source", "key", "gateway"])
}

pub fn details(user: &Value) -> String {
    let login = &user["login"];
    let fixed = [
        ("ID", &user["id"]),
        ("State", &state(user).into()),
        ("Expires", &user["expires_at"]),
        ("Aliases", &user["aliases"]),
        ("Groups", &user["groups"]),
        ("Password version", &user["credential"]["version"]),
        ("TOTP", &user["totp"]),
        ("Logins", &login["count"]),
        ("Last login", &login["last_success"]),
        ("Failures in a row", &login["failures"]),
        ("Locked until", &login["locked_until"]),
        ("Version", &user["version"]),
    ]
    .map(|(label, value)| vec![label.into(), cell(value)]);
    let attributes = entries(&user["attributes"]).flat_map(|(family, columns)| {
        entries(columns).map(move |(name, value)| vec![format!("{family}:{name}"), cell(value)])
    });
    table(&[], fixed.into_iter().chain(attributes))
}

pub fn explanation(explanation: &Value) -> String {
    let verdict = if explanation["usable"] == true { "can" } else { "cannot" };
    let mut lines = vec![format!("{} {verdict} log in.", cell(&explanation["id"]))];
    let reasons = items(&explanation["reasons"]).map(|reason| &reason["detail"]);
    lines.extend(reasons.chain(items(&explanation["notes"])).map(|t| format!("- {}", cell(t))));
    if let refusal @ Value::Object(_) = &explanation["last_refusal"] {
        lines.push(format!("\nLast refusal:\n{}", table(&EVENT_HEADERS, [event_row(refusal)])));
    }
    lines.join("\n")
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn state(user: &Value) -> &'static str {
    let now = jiff::Timestamp::now();
    let time = |value: &Value| value.as_str()?.parse::<jiff::Timestamp>().ok();
    if user["disabled"] == true {
        "disabled"
    } else if time(&user["expires_at"]).is_some_and(|expiry| expiry <= now) {
        "expired"
    } else if time(&user["login"]["locked_until"]).is_some_and(|until| now < until) {
        "locked"
    } else if user["credential"].get("hash") == Some(&Value::Null) {
        "no password"
    } else {
        "active"
    }
}
