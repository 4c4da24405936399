//! openraft's storage suite, on the real log and state machine.

use std::sync::Arc;

use authbase_model::{Family, Table};
use authbase_rpc::{Region, RegionId, ReplicaId, ServerId};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::log_store::LogStore;
use super::state_machine::StateMachine;
use super::{Node, Progress, Types};
use crate::server::Server;
use crate::server::tests::open_server;
use crate::store::{Meta, RegionStore};

impl From<u64> for Node {
    fn from(number: u64) -> Self {
        Self(ReplicaId { server: ServerId(0), number })
    }
}

struct Builder;

type Guard = (Arc<Server>, TempDir);

impl StoreBuilder<Types, LogStore, StateMachine, Guard> for Builder {
    async fn build(&self) -> Result<(Guard, LogStore, StateMachine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let server = open_server(folder.path(), true).await.unwrap();
        let replica = ReplicaId::default();
        let region = Region { id: RegionId(1), voters: vec![replica], ..Region::default() };
        let meta = Meta::first(replica, region, Table::new("t", [Family::new("f")]));
        let meta = Meta { progress: Progress::default(), ..meta };
        let store = RegionStore::open(server.engine.clone(), meta).unwrap();
        let log = LogStore::open(RegionId(1), server.log.clone(), server.alarm.clone()).unwrap();
        let machine = StateMachine { store, server: Arc::downgrade(&server) };
        Ok(((server, folder), log, machine))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn openraft_storage_suite_passes() {
    Suite::test_all(Builder).await.unwrap();
}
