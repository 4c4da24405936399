//! The HTTP interface. It parses, checks keys and replies; decisions are made in `accounts`.

mod app;
mod backup;
mod body;
mod call;
mod exchange;
mod gateway;
mod hbase;
mod import;
mod listener;
mod problem;
mod reply;
mod routes;
mod v1;

pub use authbase_accounts::Policy;
pub use gateway::{Gateway, Settings, StartError, TlsFiles};
