//! A survey, as operators see it.

use authbase_rpc::admin::{RegionStatus, ServerStatus, Status};
use authbase_rpc::{Peers, Role};

use crate::plan::REPLICAS;
use crate::survey::{RegionView, ServerView, Survey};

impl Survey {
    pub fn status(&self, peers: &Peers) -> Status {
        let is_shown =
            |server: &&ServerView| !server.replaced || self.replicas_on(server.member.id) > 0;
        let shown = self.servers.values().filter(is_shown);
        let mut servers: Vec<_> = shown.map(|server| self.server_status(server)).collect();
        servers.sort_by(|a, b| (&a.name, !a.live).cmp(&(&b.name, !b.live)));
        Status {
            cluster: peers.cluster().to_string(),
            master: peers.me().name.clone(),
            servers,
            regions: self.regions.len(),
            under_replicated: self
                .regions
                .iter()
                .filter(|view| self.is_under_replicated(view))
                .count(),
            leaderless: self.regions.iter().filter(|view| view.leader.is_none()).count(),
        }
    }

    fn is_under_replicated(&self, view: &RegionView) -> bool {
        let holds = |server: &&ServerView| {
            server.member.has(Role::RegionServer) && server.live && !server.drained
        };
        let voters = &view.region().voters;
        let wanted = REPLICAS.min(self.servers.values().filter(holds).count().max(voters.len()));
        view.reports.iter().filter(|report| voters.contains(&report.replica)).count() < wanted
    }

    fn server_status(&self, server: &ServerView) -> ServerStatus {
        let member = server.member.clone();
        ServerStatus {
            id: member.id.to_string(),
            name: member.name,
            roles: member.roles,
            live: server.live,
            drained: server.drained,
            zone: member.zone,
            address: member.address,
            replicas: self.replicas_on(member.id),
            leaders: self.regions.iter().filter(|view| view.leader == Some(member.id)).count(),
            problem: server.problem.clone(),
        }
    }

    pub fn region_status(&self, view: &RegionView) -> RegionStatus {
        let region = view.region();
        let mut replicas: Vec<_> =
            region.voters.iter().map(|voter| self.name(voter.server)).collect();
        replicas.sort();
        RegionStatus {
            id: region.id,
            table: self
                .catalog
                .table(region.table)
                .map(|table| table.name.clone())
                .unwrap_or_default(),
            start: hex::encode(&region.range.start),
            end: hex::encode(&region.range.end),
            leader: view.leader.map(|leader| self.name(leader)),
            replicas,
            rows: view.report.rows,
            bytes: view.report.bytes,
            writes: view.report.writes,
            writes_per_second: view.heat.writes_per_second,
        }
    }
}
