//! The HTTP interface. It parses, checks keys and replies; decisions are made in `accounts`.

mod app;
mod body;
mod call;
mod gateway;
mod import;
mod listener;
mod problem;
mod reply;
mod routes;
mod v1;

pub use authbase_accounts::Policy;
pub use gateway::{Gateway, Settings, StartError, TlsFiles};
