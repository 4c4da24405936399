//! The cluster as a whole, for those who watch it: metrics, and the gateways' recent logins.

use std::collections::BTreeMap;
use std::time::Duration;

use authbase_metrics::Page;
use authbase_rpc::ServerId;
use authbase_rpc::monitor::Logins;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::Master;

const SURVEY_AGE_MAX: Duration = Duration::from_secs(1);
/// A scrape must not wait out a store that is down.
const SURVEY_PATIENCE: Duration = Duration::from_secs(2);

/// What gateways have reported, by interval and gateway. It lives in memory only.
#[derive(Default)]
pub struct RecentLogins(Mutex<BTreeMap<(u64, ServerId), Logins>>);

impl RecentLogins {
    pub fn note(&self, gateway: ServerId, interval: u64, logins: Logins) {
        let (now, _) = Logins::interval_now();
        let mut reports = self.0.lock();
        reports.insert((interval, gateway), logins);
        reports.retain(|(interval, _), _| interval.abs_diff(now) <= 2 * Logins::INTERVALS_KEPT);
    }

    pub fn totals(&self) -> Vec<(u64, Logins)> {
        let mut totals = BTreeMap::<u64, Logins>::new();
        for (&(interval, _), &logins) in self.0.lock().iter() {
            let total = totals.entry(interval).or_default();
            *total = total.combine(logins, u64::saturating_add);
        }
        totals.into_iter().collect()
    }
}

impl Master {
    /// Only the active master speaks for the cluster.
    pub async fn write_metrics(&self, page: &mut Page) {
        let reign = self.reign.lock().clone();
        let is_active = u8::from(reign.is_some());
        page.gauge("master_active", "1 on the active master, 0 on a standby.").is(is_active);
        let Some(reign) = reign else { return };
        page.gauge("master_epoch", "It rises with each new master.").is(reign.epoch);
        let survey = timeout(SURVEY_PATIENCE, reign.survey_within(SURVEY_AGE_MAX)).await;
        let Ok(Ok(survey)) = survey else { return };
        let status = survey.status(self.router.peers());
        page.gauge("cluster_regions", "Regions of all tables.").is(status.regions);
        page.gauge("cluster_regions_under_replicated", "Regions short of live replicas.")
            .is(status.under_replicated);
        page.gauge("cluster_regions_leaderless", "Regions without a leader.").is(status.leaderless);

        // A server that was replaced under its name is listed twice for a while.
        let mut is_live = BTreeMap::<&str, bool>::new();
        for server in status.servers.iter().filter(|server| server.live || !server.drained) {
            *is_live.entry(&server.name).or_default() |= server.live;
        }
        let mut family = page.gauge("cluster_server_live", "0 for a dead server not drained.");
        is_live.into_iter().for_each(|(name, it)| family.sample(&[("server", name)], u8::from(it)));
    }
}
