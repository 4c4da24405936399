//! Tables and their column families. Names that start with `_` are authbase's own.

use authbase_accounts::USERS_TABLE;
use authbase_model::{Family, Table};
use authbase_router::admin_api::{AdminRequest, Layout};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::{ask_master, stored_key};
use crate::call::Call;
use crate::problem::Problem;
use crate::reply::{self, Reply};

const REGIONS_MAX: u16 = 256;

#[derive(Serialize, JsonSchema)]
pub struct TableView {
    name: String,
    hash_prefix: bool,
    internal: bool,
    families: Vec<FamilyView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FamilyView {
    name: String,
    versions: Option<u32>,
    ttl_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("examples" = [{"name": "devices", "families": [{"name": "seen"}]}]))]
pub struct NewTable {
    name: String,
    families: Vec<FamilyView>,
    hash_prefix: Option<bool>,
    regions: Option<u16>,
    split_at: Option<Vec<String>>,
    split_at_hex: Option<Vec<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alteration {
    families: Vec<FamilyView>,
    drop_families: Vec<String>,
}

impl TableView {
    pub fn of(table: &Table) -> Self {
        let shown = table.families.iter().filter(|family| !Family::is_reserved(&family.name));
        let families = shown.map(|Family { name, versions, ttl_seconds, .. }| FamilyView {
            name: name.clone(),
            versions: Some(*versions),
            ttl_seconds: *ttl_seconds,
        });
        let Table { hash_prefix, internal, .. } = *table;
        Self { name: table.name.clone(), hash_prefix, internal, families: families.collect() }
    }
}

pub async fn list(call: Call) -> Result<Reply, Problem> {
    let tables = call.accounts().router().tables().await?;
    let shown = tables.iter().filter(|table| unreserved(&table.name).is_ok());
    Ok(reply::json(StatusCode::OK, &shown.map(|table| TableView::of(table)).collect::<Vec<_>>()))
}

pub async fn create(mut call: Call) -> Result<Reply, Problem> {
    let new: NewTable = call.json().await?;
    if new.name == USERS_TABLE {
        return Err(Problem::new(StatusCode::CONFLICT, "table users exists already"));
    }
    let mut table = Table::new(unreserved(&new.name)?, families(new.families)?);
    table.hash_prefix = new.hash_prefix.unwrap_or(false);
    table.validate().map_err(|error| Problem::bad_request(error.to_string()))?;
    let layout = match (new.regions, new.split_at, new.split_at_hex) {
        (None, None, None) => Layout::Even(1),
        (Some(count @ 1..=REGIONS_MAX), None, None) => Layout::Even(count),
        (None, Some(keys), None) => {
            Layout::SplitAt(keys.iter().map(|key| table.stored_key(key.as_bytes())).collect())
        }
        (None, None, Some(keys)) => {
            Layout::SplitAt(keys.iter().map(|key| stored_key(key)).collect::<Result<_, _>>()?)
        }
        _ => {
            let detail =
                format!("give one of regions (1 to {REGIONS_MAX}), split_at and split_at_hex");
            return Err(Problem::bad_request(detail));
        }
    };
    ask_master(call, AdminRequest::CreateTable { table, layout }).await
}

pub async fn alter(mut call: Call) -> Result<Reply, Problem> {
    let Alteration { families: put, drop_families: drop } = call.json().await?;
    let (name, put) = (unreserved(&call.name()?)?, families(put)?);
    drop.iter().try_for_each(|name| unreserved(name).map(|_| ()))?;
    ask_master(
        call,
        AdminRequest::AlterTable { name, put, drop, attributes: None, record_days: None },
    )
    .await
}

pub async fn remove(call: Call) -> Result<Reply, Problem> {
    let name = unreserved(&call.name()?)?;
    ask_master(call, AdminRequest::DropTable { name }).await
}

fn families(views: Vec<FamilyView>) -> Result<Vec<Family>, Problem> {
    let family = |FamilyView { name, versions, ttl_seconds }| {
        Ok(Family {
            versions: versions.unwrap_or(1),
            ttl_seconds,
            ..Family::new(unreserved(&name)?)
        })
    };
    views.into_iter().map(family).collect()
}

fn unreserved(name: &str) -> Result<String, Problem> {
    if Family::is_reserved(name) {
        return Err(Problem::bad_request(
            "table and family names that start with `_` are reserved",
        ));
    }
    Ok(name.into())
}
