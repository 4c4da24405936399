//! Parses, checks and makes password hashes.
