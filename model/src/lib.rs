//! Rows, cells, guarded mutations and key ranges.
