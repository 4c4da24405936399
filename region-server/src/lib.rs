//! Raft groups, their log and their rows.
