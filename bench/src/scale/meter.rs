//! Times a piece of work, and takes the peak memory of its command and of the server.

use std::fs;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::usage::peak_memory_mib;

const POLL: Duration = Duration::from_millis(2);
const KEPT_BYTES: usize = 1 << 20;

#[derive(Serialize)]
pub struct Sample {
    pub work: String,
    /// Of the users, rows, entries or requests that the work names.
    pub count: u32,
    pub seconds: f64,
    /// `None` where the harness is the client, or the command ended before it was seen.
    pub command_mib: Option<f64>,
    pub server_mib: f64,
}

/// What a command printed.
#[derive(Default)]
pub struct Printed {
    pub lines: usize,
    /// The first MiB.
    pub start: Vec<u8>,
}

impl Printed {
    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.start).context("the command printed no JSON")
    }

    fn read(mut output: impl Read) -> io::Result<Self> {
        let (mut printed, mut buffer) = (Self::default(), vec![0; 1 << 16]);
        while let length @ 1.. = output.read(&mut buffer)? {
            printed.lines += memchr::memchr_iter(b'\n', &buffer[..length]).count();
            printed.start.extend(&buffer[..length.min(KEPT_BYTES - printed.start.len())]);
        }
        Ok(printed)
    }
}

pub struct Meter {
    /// The process whose memory is taken.
    pub server: u32,
    pub samples: Vec<Sample>,
}

impl Meter {
    pub fn time<T>(
        &mut self,
        work: &str,
        count: u32,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // Linux then counts the peak afresh, from what is resident now.
        fs::write(format!("/proc/{}/clear_refs", self.server), "5")?;
        let started = Instant::now();
        let result = run().with_context(|| format!("{work}, {count}"))?;
        let seconds = started.elapsed().as_secs_f64();
        let server_mib = peak_memory_mib(&[self.server])?;
        self.samples.push(Sample {
            work: work.into(),
            count,
            seconds,
            command_mib: None,
            server_mib,
        });
        Ok(result)
    }

    /// From its start to its exit. It must succeed.
    pub fn command(&mut self, work: &str, count: u32, mut command: Command) -> Result<Printed> {
        let mut peak = None;
        let printed = self.time(work, count, || {
            let mut child = command.stdout(Stdio::piped()).spawn()?;
            let (id, output) = (child.id(), child.stdout.take().context("no pipe")?);
            let printed = thread::scope(|scope| {
                let (sender, done) = mpsc::channel();
                scope.spawn(move || sender.send(Printed::read(output)).is_ok());
                loop {
                    peak = peak_memory_mib(&[id]).ok().or(peak);
                    if let Ok(printed) = done.recv_timeout(POLL) {
                        break printed;
                    }
                }
            })?;
            let start = String::from_utf8_lossy(&printed.start);
            ensure!(child.wait()?.success(), "the command failed: {start:.1000}");
            Ok(printed)
        })?;
        self.samples.last_mut().expect("one was just added").command_mib = peak;
        Ok(printed)
    }
}
