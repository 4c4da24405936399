//! End-to-end tests: real processes, driven as users drive them.

mod import;
mod support;
