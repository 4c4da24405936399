//! Judges a task's data against its contract, from what its worker has recorded. No I/O.

use authbase_accounts::Time;
use schemars::JsonSchema;
use serde::Serialize;

use crate::contract::{Contract, Thresholds};
use crate::status::{DAY_MS, ExportProgress, HOUR_MS, Period, Status};

const WEEK_HOURS: i64 = 7 * 24;
/// An hour with fewer events may well have none next week.
const BUSY_HOUR_EVENTS: u64 = 10;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Measure {
    pub measure: &'static str,
    pub value: f64,
    pub threshold: f64,
    pub breached: bool,
    pub detail: String,
}

fn at_most(measure: &'static str, value: f64, threshold: f64, detail: String) -> Measure {
    Measure { measure, value, threshold, breached: value > threshold, detail }
}

fn at_least(measure: &'static str, value: f64, threshold: f64, detail: String) -> Measure {
    Measure { measure, value, threshold, breached: value < threshold, detail }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(part).max(1) as f64
}

fn seconds(period: Period) -> f64 {
    ((period.before.0 - period.from.0).max(0) / 1000) as f64
}

pub(crate) fn measure(
    status: &Status,
    contract: &Contract,
    is_export: bool,
    created: Time,
    now: Time,
) -> Vec<Measure> {
    let limits = &contract.thresholds;
    let mut measures = if is_export { of_export(status, limits, now) } else { of_import(status) };

    let from = status.caught_up.unwrap_or(created);
    let (behind, limit) = (seconds(Period { from, before: now }), contract.freshness_seconds);
    measures.push(at_most("freshness", behind, limit as f64, format!("seconds since {from}")));

    let ongoing = status.failure.as_ref().map(|it| Period { from: it.since, before: now });
    let recent = status.last_outage.filter(|outage| now.0 - outage.before.0 < DAY_MS);
    let outage = ongoing.into_iter().chain(recent).max_by_key(|it| it.before.0 - it.from.0);
    let detail = outage
        .map_or("no failure in a day".into(), |it| format!("seconds of failure from {}", it.from));
    let limit = limits.recovery_seconds_max as f64;
    measures.push(at_most("time_to_recover", outage.map_or(0.0, seconds), limit, detail));

    let last = status.reconciliation.clone().unwrap_or_default();
    let repaired = last.repaired.saturating_sub(last.new);
    let detail = format!("{repaired} of {} rows, at the last reconciliation", last.source);
    let repaired = share(repaired, last.source);
    measures.push(at_most("repaired_share", repaired, limits.repaired_share_max, detail));

    let error = status.daily_error.clone();
    let (failed, detail) = (error.is_some().into(), error.unwrap_or("none has failed".into()));
    measures.push(at_most("daily_reconciliation_failed", failed, 0.0, detail));
    measures
}

fn of_import(status: &Status) -> Vec<Measure> {
    let run = status.last_run.clone().unwrap_or_default();
    let claimed = format!("{} of {} rows have another claimant", run.conflicts, run.read);
    vec![
        at_least("uniqueness", 1.0 - share(run.conflicts, run.read), 1.0, claimed),
        at_most("offset_rows", run.rejected as f64, 0.0, "rows that the last run rejected".into()),
    ]
}

fn of_export(status: &Status, limits: &Thresholds, now: Time) -> Vec<Measure> {
    let (progress, found) = (&status.export, status.comparison.clone().unwrap_or_default());
    // What has been repaired counts under `repaired_share` instead.
    let left = |count: u64| if found.dry_run { count } else { 0 };
    let (doubled, hours) = (left(found.doubled), left(found.missing_hours));
    let wrong = left(found.missing + found.changed) + found.unmended;

    let hour = (progress.position / 1000) as i64 / HOUR_MS;
    let last_day = || progress.hours.range(hour - 24..).map(|(_, counts)| counts);
    let events: u64 = last_day().map(|counts| counts.events).sum();
    let implausible: u64 = last_day().map(|counts| counts.implausible).sum();

    let missed = progress.missed.iter().filter(|(noticed, _)| now.0 - noticed.0 < 7 * DAY_MS);
    let missed = missed.fold(0.0, |sum, &(_, period)| sum + seconds(period));
    vec![
        density(progress, hour, limits),
        at_least(
            "uniqueness",
            1.0 - share(doubled, found.sink),
            1.0,
            format!("{doubled} of the sink's {} rows are repeats", found.sink),
        ),
        at_most(
            "offset_hours",
            hours as f64,
            0.0,
            format!("the sink lacks {hours} of the source's {} hours", found.source_hours),
        ),
        at_most(
            "offset_rows",
            wrong as f64,
            0.0,
            format!("the source has {} rows, and the sink {}", found.source, found.sink),
        ),
        at_most(
            "implausible_times",
            share(implausible, events),
            limits.implausible_share_max,
            format!("{implausible} of {events} event times are far from their commit times"),
        ),
        at_most("missed", missed, 0.0, "seconds that passed retention unexported".into()),
    ]
}

/// Over the 24 whole hours before `hour`.
fn density(progress: &ExportProgress, hour: i64, limits: &Thresholds) -> Measure {
    let events = |hour| progress.hours.get(&hour).map_or(0, |counts| counts.events);
    let day = hour - 24..hour;
    let covers_day = (progress.origin / 1000) as i64 <= day.start * HOUR_MS;
    let expected = match limits.active_hours {
        Some(hours) if covers_day => hours.into(),
        Some(_) => 0,
        None => day.clone().filter(|hour| events(hour - WEEK_HOURS) >= BUSY_HOUR_EVENTS).count(),
    };
    let active = day.filter(|&hour| events(hour) > 0).count();
    let value = if expected == 0 { 1.0 } else { share(active as u64, expected as u64) };
    let detail = format!("{active} of the last 24 hours have events, and {expected} should");
    at_least("density", value, limits.density_min, detail)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Hour;

    #[test]
    fn density_expects_as_many_active_hours_as_a_week_before() {
        let mut progress = ExportProgress::default();
        let busy = |hours: std::ops::Range<i64>| {
            hours.map(|hour| (hour, Hour { events: 50, implausible: 0 })).collect()
        };
        let judged = |progress: &ExportProgress| density(progress, 1024, &Thresholds::default());
        progress.count(busy(1000..1004));
        assert!(!judged(&progress).breached);
        progress.count(busy(1000 - WEEK_HOURS..1008 - WEEK_HOURS));
        assert_eq!((judged(&progress).value, judged(&progress).breached), (0.5, true));
        progress.count(busy(1004..1010));
        assert_eq!(judged(&progress).value, 1.0);
    }
}
