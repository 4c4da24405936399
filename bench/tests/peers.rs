//! Every peer starts, holds the users, and counts the logins that the harness counts.

use authbase_bench::load::Load;
use authbase_bench::logins::{Logins, login_counts};
use authbase_bench::systems::System;
use authbase_bench::systems::ceiling::Ceiling;
use authbase_bench::systems::etcd::Etcd;
use authbase_bench::systems::openldap::OpenLdap;
use authbase_bench::systems::postgresql::Postgresql;
use authbase_bench::systems::valkey::Valkey;
use authbase_bench::users::{Order, User};

const USERS: u32 = 20;

/// Gives each user's acknowledged logins.
fn log_in(system: &dyn System, version: &str) -> Vec<u64> {
    let printed = system.version().unwrap();
    assert!(printed.contains(version), "{printed}");
    let users = Order::Zipf.users(USERS, 1).take(100);
    let mut logins = Logins::new(system.protocol(), users).counted(USERS);
    let outcome = Load::new(system.addresses(), 4).run(&mut logins).unwrap();
    assert_eq!(outcome.latency_us.len(), 100);
    assert!(system.cpu_time().is_ok() && system.peak_memory_mib().unwrap() > 0.0);
    logins.into_acknowledged()
}

fn check_store(system: &dyn System, version: &str) {
    let acknowledged = log_in(system, version);
    assert_eq!(login_counts(system.addresses(), system.protocol(), USERS).unwrap(), acknowledged);

    let mut stranger = Logins::new(system.protocol(), [User(USERS)].into_iter());
    let error = Load::new(system.addresses(), 1).run(&mut stranger).err().unwrap();
    assert!(format!("{error:#}").contains("it lacks"), "{error:#}");
}

#[test]
fn valkey() {
    check_store(&Valkey::start(USERS).unwrap(), "server v=");
}

#[test]
fn etcd() {
    check_store(&Etcd::start(USERS).unwrap(), "etcd");
}

#[test]
fn postgresql() {
    check_store(&Postgresql::start(USERS, 4).unwrap(), "PostgreSQL");
}

#[test]
fn openldap() {
    check_store(&OpenLdap::start(USERS).unwrap(), "slapd");
}

#[test]
fn the_ceiling() {
    assert_eq!(log_in(&Ceiling::start().unwrap(), "nginx").iter().sum::<u64>(), 100);
}
