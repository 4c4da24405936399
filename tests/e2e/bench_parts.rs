//! Each part of `authbase-bench login` and `peers` runs, at a tiny size. Nothing here judges speed.

use std::path::Path;
use std::time::Duration;

use authbase_bench::measure::throughput::{Comparison, Sweep};
use authbase_bench::measure::{large, one_step, overload, shapes, soak};
use authbase_bench::report::Report;
use authbase_bench::systems::authbase::Authbase;
use authbase_bench::systems::ceiling::Ceiling;
use authbase_bench::users::{Order, User};

use crate::support::BINARY;

fn sweep() -> Sweep {
    Sweep {
        users: 200,
        order: Order::Random,
        connections: vec![4],
        rounds: 1,
        seconds: 0.1,
        warm_up_seconds: 0.01,
        rate: None,
        takes_latency: true,
    }
}

/// Of the entrants that logged users in, both at full speed and at a fixed rate.
fn names(comparison: &Comparison) -> Vec<&str> {
    let ran =
        comparison.points.iter().filter(|it| it.full_speed.is_some() && it.latency().is_some());
    ran.map(|point| point.system.as_str()).collect()
}

#[test]
fn three_skews_are_offered_one_rate() {
    let skew = shapes::skew(Path::new(BINARY), &[], &sweep()).unwrap();
    assert_eq!(names(&skew), ["uniform", "Zipf", "one account"]);
    let offered = |index: usize| skew.points[index].fixed_rate.as_ref().unwrap().offered_per_second;
    assert!(offered(0).is_some() && offered(0) == offered(1) && offered(1) == offered(2));
}

#[test]
fn a_cluster_is_measured_beside_one_with_more_regions() {
    let regions = shapes::regions(Path::new(BINARY), &[], &sweep(), 16).unwrap();
    assert_eq!(names(&regions), ["8 regions", "16 regions"]);
}

#[test]
fn the_bare_crate_computes_the_hash_that_the_store_checks() {
    let results = one_step::run(Path::new(BINARY), &[], &sweep()).unwrap();
    assert_eq!(results.iter().filter(|it| it.rounds[0].per_second > 0.0).count(), 3);
}

#[test]
fn both_kinds_of_login_are_overloaded_at_twice_their_own_peak() {
    let overloads = overload::run(Path::new(BINARY), &[], &sweep(), 20).unwrap();
    assert_eq!(overloads.len(), 6);
    for loads in overloads.chunks(3) {
        let peak = loads[0].rounds[0].goodput_per_second;
        assert_eq!(loads[2].rounds[0].offered_per_second, Some(2.0 * peak));
        assert!(loads.iter().all(|load| load.rounds[0].other_failures == 0));
    }
}

#[test]
fn a_large_store_is_kept_and_returns_from_a_kill() {
    let kept = tempfile::tempdir().unwrap();
    let run = |users| large::run(Path::new(BINARY), &[], &sweep(), users, Some(kept.path()));
    let ((comparison, first), (_, second)) = (run(400).unwrap(), run(400).unwrap());

    assert_eq!(names(&comparison), ["200 users", "400 users"]);
    assert!(first[1].bytes_per_account > 0.0);
    assert_eq!(first[1].bytes_per_account, second[1].bytes_per_account);
    assert_eq!(second[1].recoveries[0].regions, 8);
    assert_eq!(run(500).err().unwrap().to_string(), "the kept store has 400 users, not 500");
}

#[test]
fn a_soak_splits_regions_and_draws_its_curves() {
    let sweep = Sweep { rate: Some(100.0), ..sweep() };
    let soak = soak::run(Path::new(BINARY), &[], &sweep, Duration::from_millis(1_995)).unwrap();
    assert_eq!((soak.logins, soak.intervals[0].change), (200, Some("split")));
    assert!(soak.intervals.iter().all(|it| it.resident_mib > 0.0 && it.log_mib > 0.0));

    let mut report = Report::new(sweep).unwrap();
    report.soak = Some(soak);
    assert_eq!(report.chart().matches("<polyline").count(), 5);
}

#[test]
fn the_constant_reply_is_about_as_long_as_a_real_one() {
    let store = Authbase::standalone(Path::new(BINARY), &[], 1).unwrap();
    let real =
        store.client().unwrap().get(format!("/v1/users/{}", User(0))).send().unwrap().body.len();
    assert!(Ceiling::fetched().len().abs_diff(real) < real / 10, "{real}");
}
