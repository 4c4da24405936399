//! End-to-end tests: real processes, driven as users drive them.

mod aliases;
mod bench;
mod calls;
mod http;
mod import;
mod keys;
mod logins;
mod sessions;
mod support;
mod totp;
mod users;
