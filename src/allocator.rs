//! The process's allocator, which RocksDB uses too.

use std::ffi::{c_int, c_long};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the crate does not name.
const PURGE_DELAY: c_int = 15;
/// Longer than the time between checkpoints.
const FREED_MEMORY_KEPT_MS: c_long = 6_000;

unsafe extern "C" {
    fn mi_option_set(option: c_int, value: c_long);
}

/// Each checkpoint would otherwise spend half of its time faulting in what the last one freed.
/// Call it before any thread starts.
pub fn keep_freed_memory_between_checkpoints() {
    // SAFETY: it stores a number in mimalloc's table of options, which no other thread is using.
    unsafe { mi_option_set(PURGE_DELAY, FREED_MEMORY_KEPT_MS) }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        fn mi_option_get(option: c_int) -> c_long;
    }

    #[test]
    fn the_option_is_the_one_that_defaults_to_a_second() {
        // SAFETY: it reads the table of options, which no test changes.
        assert_eq!(unsafe { mi_option_get(PURGE_DELAY) }, 1000);
    }
}
