//! Threads that share a queue, which their own work may add to.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex};
use std::thread;

use anyhow::{Error, Result, anyhow};

struct Queue<T> {
    waiting: VecDeque<T>,
    running: usize,
    failure: Option<Error>,
}

/// Runs `work` on each item, and on those that it returns. The first error stops the rest.
pub fn work_through<T: Send>(
    items: impl IntoIterator<Item = T>,
    threads: u8,
    work: impl Fn(T) -> Result<Vec<T>> + Sync,
) -> Result<()> {
    let queue = Queue { waiting: items.into_iter().collect(), running: 0, failure: None };
    let (queue, changed) = (Mutex::new(queue), Condvar::new());
    let lock = || queue.lock().expect("no holder panics");
    let next = || {
        let must_wait = |queue: &mut Queue<T>| queue.waiting.is_empty() && queue.running > 0;
        let mut queue = changed.wait_while(lock(), must_wait).expect("no holder panics");
        let item = queue.waiting.pop_front().filter(|_| queue.failure.is_none())?;
        queue.running += 1;
        Some(item)
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(item) = next() {
                    // Or the others would wait for this thread for ever.
                    let result = catch_unwind(AssertUnwindSafe(|| work(item)))
                        .unwrap_or_else(|_| Err(anyhow!("a thread panicked")));
                    let mut queue = lock();
                    queue.running -= 1;
                    match result {
                        Ok(more) => queue.waiting.extend(more),
                        Err(error) => queue.failure = queue.failure.take().or(Some(error)),
                    }
                    changed.notify_all();
                }
            });
        }
    });
    lock().failure.take().map_or(Ok(()), Err)
}
