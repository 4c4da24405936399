//! End-to-end tests: real processes, driven as users drive them.

mod aliases;
mod backup;
mod backup_salvage;
mod bench;
mod calls;
mod durability;
mod failover;
mod drills;
mod http;
mod import;
mod joining;
mod keys;
mod logins;
mod operations;
mod sessions;
mod commands;
mod config;
mod modules;
mod support;
mod topology;
mod totp;
mod traffic;
mod users;
