//! The catalog, placement, balance and repair.
