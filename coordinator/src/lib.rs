//! Liveness, election and watches, on ZooKeeper or embedded.
