//! The benchmark still speaks the product's language. Nothing here judges speed.

use std::path::Path;

use authbase_bench::load::Load;
use authbase_bench::logins::{Logins, login_counts};
use authbase_bench::measure::spread;
use authbase_bench::systems::System;
use authbase_bench::systems::authbase::Authbase;
use authbase_bench::users::Order;

use crate::support::BINARY;

#[test]
fn the_store_counts_every_login_that_the_benchmark_does() {
    let store = Authbase::standalone(Path::new(BINARY), &[], 20).unwrap();
    let mut logins = Logins::new(store.protocol(), Order::Zipf.users(20, 1).take(300)).counted(20);
    let outcome = Load::new(store.addresses(), 10).run(&mut logins).unwrap();

    assert_eq!(outcome.latency_us.len(), 300);
    let stored = login_counts(store.addresses(), store.protocol(), 20).unwrap();
    assert_eq!(stored, logins.into_acknowledged());
}

#[test]
fn consecutive_ids_reach_every_region_only_with_the_hash_prefix() {
    let spreads = spread::run(Path::new(BINARY), 800).unwrap();
    let busy = spreads.iter().map(|it| it.writes.iter().filter(|&&writes| writes > 0).count());
    assert_eq!(busy.collect::<Vec<_>>(), [8, 1]);
}

#[test]
fn the_hbase_benchmark_gets_right_answers() {
    let store = authbase_bench::hbase::Store::start(Path::new(BINARY), &[], 30).unwrap();
    let round = store.round(2, std::time::Duration::from_millis(20)).unwrap();
    assert!(round.hbase_gets > 0.0 && round.scanner_prefixed > 0.0);
}

#[test]
fn the_scale_benchmark_gets_right_answers() {
    use authbase_bench::scale::{Part, Settings};
    let settings =
        Settings { binary: Path::new(BINARY), flags: &[], example: None, parts: Part::all() };
    let samples = settings.run(150).unwrap();
    let count = |work| samples.iter().find(|sample| sample.work == work).map(|sample| sample.count);
    assert_eq!([count("restore"), count("Two-step logins, HTTPS")], [Some(150), Some(8)]);
}
