//! The longest that any login waits when a server is killed or paused.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::load::Load;
use crate::logins::{Audit, Logins, login_counts};
use crate::systems::Replicated;
use crate::users::Order;

/// Few enough to read every count before and after.
const AUDITED_USERS_MAX: u32 = 2_000;
const CONNECTIONS: usize = 24;
const FAULT_AFTER: Duration = Duration::from_secs(1);

/// Outlasts the victim's ZooKeeper session, so the master's failover is in it.
const DURATION: Duration = Duration::from_secs(7);

/// etcd holds a request that went to a dead leader for seven seconds. A
/// client that resends sees the election instead.
const RESEND_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Kill,
    Pause,
}

#[derive(Serialize)]
pub struct Failover {
    pub system: &'static str,
    pub fault: Fault,
    pub victim: &'static str,
    pub longest_stall_ms: f64,
    pub logins: u64,
    pub errors: u64,
    pub unanswered: u64,
    #[serde(flatten)]
    pub audit: Audit,
}

pub fn run(systems: &mut [Box<dyn Replicated>], users: u32, rounds: u32) -> Result<Vec<Failover>> {
    let mut failovers = Vec::new();
    for fault in [Fault::Kill, Fault::Pause] {
        for round in 0..rounds {
            for system in &mut *systems {
                let label = format!("{}, {fault:?}", system.name());
                let failover = measure(&mut **system, fault, users.min(AUDITED_USERS_MAX), round);
                let failover = failover.context(label.clone())?;
                eprintln!("{label} ({}): {:.0} ms", failover.victim, failover.longest_stall_ms);
                failovers.push(failover);
            }
        }
    }
    Ok(failovers)
}

fn measure(system: &mut dyn Replicated, fault: Fault, users: u32, round: u32) -> Result<Failover> {
    let before = login_counts(system.addresses(), system.protocol(), users)?;
    let (index, victim) = system.victim(round)?;
    let mut servers = system.addresses();
    if fault == Fault::Pause {
        // Calls to the paused server itself would time our client, not the store.
        servers.remove(index);
    }
    let load =
        Load { duration: DURATION, resend_after: RESEND_AFTER, ..Load::new(servers, CONNECTIONS) };

    let (server, protocol) = system.server_and_protocol(index);
    let mut logins = Logins::new(protocol, Order::Random.users(users, round.into())).counted(users);
    let outcome = thread::scope(|scope| {
        let running = scope.spawn(|| load.run(&mut logins));
        thread::sleep(FAULT_AFTER);
        match fault {
            Fault::Kill => server.kill()?,
            Fault::Pause => server.pause()?,
        }
        running.join().expect("the load does not panic")
    })?;
    let acknowledged = logins.into_acknowledged();
    match fault {
        Fault::Kill => server.respawn()?,
        Fault::Pause => server.resume()?,
    }

    // Audited after its return, in case it still holds writes to apply.
    system.wait_until_whole()?;
    let after = login_counts(system.addresses(), system.protocol(), users)?;
    Ok(Failover {
        system: system.name(),
        fault,
        victim,
        longest_stall_ms: outcome.latency_us.max() as f64 / 1e3,
        logins: outcome.latency_us.len(),
        errors: outcome.errors,
        unanswered: outcome.unanswered,
        audit: Audit::new(&before, &acknowledged, &after),
    })
}
