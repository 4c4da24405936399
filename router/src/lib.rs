//! Takes a row request to its region's leader.
