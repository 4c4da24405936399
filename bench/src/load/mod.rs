//! The load generator: one thread, and one write and one read a request,
//! because it shares its cores with the server.
//!
//! Invariant: a job that was started ends in a checked answer, or the whole
//! run fails. A request that gets none is sent again, so an outage shows as
//! latency and never as a quick failure.

mod connection;
mod http;

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use self::connection::Connection;
pub use self::http::Request;

/// How often late requests are looked for, and the pause before a resend.
const TICK: Duration = Duration::from_millis(5);

/// As long as authbase's own callers wait.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

const ALARM: Token = Token(usize::MAX);

/// A source of jobs, each a series of requests on one connection.
pub trait Workload {
    type Job;

    /// `None` ends the run early.
    fn next_job(&mut self) -> Option<Self::Job>;

    /// Writes the job's current request. A resend must be the same request.
    fn write(&self, job: &Self::Job, request: &mut Request);

    /// Checks the body of a 200, and moves the job on. An error ends the run.
    fn check(&mut self, job: &mut Self::Job, body: &[u8]) -> Result<Progress>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Continue,
    Done,
}

#[derive(Clone)]
pub struct Load {
    pub servers: Vec<SocketAddr>,
    pub connections: usize,
    /// For how long new jobs start. Those under way are then finished.
    pub duration: Duration,
    /// Jobs a second. Latency then counts from when a job was due, even if no
    /// connection was free. `None` keeps every connection busy.
    pub rate: Option<f64>,
    pub resend_after: Duration,
}

pub struct Outcome {
    pub elapsed: Duration,
    /// One sample a job.
    pub latency_us: Histogram<u64>,
    /// Replies with a 5xx status.
    pub errors: u64,
    /// Requests whose connection broke, or that had no reply in time.
    pub unanswered: u64,
}

impl Load {
    /// Runs at full speed until the workload has no more jobs.
    pub fn new(servers: Vec<SocketAddr>, connections: usize) -> Self {
        let resend_after = Duration::from_secs(10);
        Self { servers, connections, duration: Duration::MAX, rate: None, resend_after }
    }

    pub fn run(&self, workload: &mut impl Workload) -> Result<Outcome> {
        ensure!(!self.servers.is_empty(), "there is no server to load");
        let poll = Poll::new()?;
        let mut slots = Vec::new();
        for index in 0..self.connections {
            let mut connection = Connection::new(index, &self.servers);
            let host = connection.host().to_owned();
            connection.open(poll.registry()).context(format!("cannot connect to {host}"))?;
            slots.push(Slot { connection, active: None });
        }
        let started = Instant::now();
        let run = Run {
            load: self,
            workload,
            alarm: self.rate.map(|_| new_alarm(&poll)).transpose()?,
            poll,
            idle: (0..slots.len()).collect(),
            slots,
            request: Request::default(),
            started,
            jobs_started: 0,
            is_draining: false,
            outcome: Outcome {
                elapsed: Duration::ZERO,
                latency_us: Histogram::new(3)?,
                errors: 0,
                unanswered: 0,
            },
        };
        run.finish()
    }
}

/// Wakes the poll for the next arrival. Its own time-out is rounded up to a
/// millisecond, which would be added to every latency.
fn new_alarm(poll: &Poll) -> Result<OwnedFd> {
    let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    poll.registry().register(&mut SourceFd(&alarm.as_raw_fd()), ALARM, Interest::READABLE)?;
    Ok(alarm)
}

struct Slot<Job> {
    connection: Connection,
    active: Option<Active<Job>>,
}

struct Active<Job> {
    job: Job,
    due: Instant,
    resend_at: Instant,
    is_awaiting_reply: bool,
}

struct Run<'a, W: Workload> {
    load: &'a Load,
    workload: &'a mut W,
    poll: Poll,
    alarm: Option<OwnedFd>,
    slots: Vec<Slot<W::Job>>,
    idle: Vec<usize>,
    request: Request,
    started: Instant,
    jobs_started: u64,
    is_draining: bool,
    outcome: Outcome,
}

impl<W: Workload> Run<'_, W> {
    fn finish(mut self) -> Result<Outcome> {
        let mut events = Events::with_capacity(1024);
        let mut next_tick = self.started + TICK;
        self.start_due_jobs()?;
        while !(self.is_draining && self.idle.len() == self.slots.len()) {
            match self.poll.poll(&mut events, Some(TICK)) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                if event.token() != ALARM {
                    self.receive(event.token().0)?;
                }
                self.start_due_jobs()?;
            }
            let now = Instant::now();
            if now >= next_tick {
                next_tick = now + TICK;
                self.resend_late(now)?;
            }
        }
        self.outcome.elapsed = self.started.elapsed();
        Ok(self.outcome)
    }

    fn start_due_jobs(&mut self) -> Result<()> {
        while let Some(&index) = self.idle.last().filter(|_| !self.is_draining) {
            let now = Instant::now();
            let due = self.load.rate.map_or(now, |rate| {
                self.started + Duration::from_secs_f64(self.jobs_started as f64 / rate)
            });
            if let Some(alarm) = self.alarm.as_ref().filter(|_| due > now) {
                let (it_interval, it_value) = (Default::default(), (due - now).try_into()?);
                let setting = Itimerspec { it_interval, it_value };
                time::timerfd_settime(alarm, TimerfdTimerFlags::empty(), &setting)?;
                break;
            }
            let is_in_time = due - self.started < self.load.duration;
            let Some(job) = is_in_time.then(|| self.workload.next_job()).flatten() else {
                self.is_draining = true;
                break;
            };
            self.idle.pop();
            self.jobs_started += 1;
            self.slots[index].active =
                Some(Active { job, due, resend_at: now, is_awaiting_reply: false });
            self.send(index, now);
        }
        Ok(())
    }

    fn send(&mut self, index: usize, now: Instant) {
        let Slot { connection, active: Some(active) } = &mut self.slots[index] else { return };
        self.request.set_host(connection.host());
        self.workload.write(&active.job, &mut self.request);
        (active.resend_at, active.is_awaiting_reply) = (now + self.load.resend_after, true);
        if connection.send(self.request.bytes(), self.poll.registry()).is_err() {
            self.abandon_connection(index);
        }
    }

    fn receive(&mut self, index: usize) -> Result<()> {
        let Slot { connection, active: slot } = &mut self.slots[index];
        loop {
            let (bytes, active) = match (connection.receive(), &mut *slot) {
                (Ok(None), _) => return Ok(()),
                (Ok(Some(bytes)), Some(active)) if active.is_awaiting_reply => (bytes, active),
                _ => break,
            };
            let Some(reply) = http::parse(bytes)? else { continue };
            let quote = || String::from_utf8_lossy(&reply.body).into_owned();
            let now = Instant::now();
            match reply.status {
                200 => {}
                500.. => {
                    self.outcome.errors += 1;
                    (active.resend_at, active.is_awaiting_reply) = (now + TICK, false);
                    return Ok(());
                }
                status => bail!("a wrong reply, with status {status}: {}", quote()),
            }
            let progress = self.workload.check(&mut active.job, &reply.body);
            match progress.with_context(|| format!("a wrong reply: {}", quote()))? {
                Progress::Continue => self.send(index, now),
                Progress::Done => {
                    self.outcome.latency_us.record((now - active.due).as_micros() as u64)?;
                    *slot = None;
                    self.idle.push(index);
                }
            }
            return Ok(());
        }
        self.abandon_connection(index);
        Ok(())
    }

    /// Its request, if it has one, goes to the next server at the next tick.
    fn abandon_connection(&mut self, index: usize) {
        let Slot { connection, active } = &mut self.slots[index];
        connection.close();
        if let Some(active) = active.as_mut().filter(|active| active.is_awaiting_reply) {
            self.outcome.unanswered += 1;
            (active.resend_at, active.is_awaiting_reply) = (self.started, false);
        }
    }

    fn resend_late(&mut self, now: Instant) -> Result<()> {
        for index in 0..self.slots.len() {
            let Some(active) = &self.slots[index].active else { continue };
            ensure!(
                now - active.due < GIVE_UP_AFTER,
                "no answer within {GIVE_UP_AFTER:?}, after {} errors and {} unanswered requests",
                self.outcome.errors,
                self.outcome.unanswered,
            );
            if now >= active.resend_at {
                if active.is_awaiting_reply {
                    self.abandon_connection(index);
                }
                self.send(index, now);
            }
        }
        Ok(())
    }
}
