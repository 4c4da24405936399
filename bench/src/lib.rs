//! Load harness, peers and drills.
