//! Times are nanoseconds.

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;
/// In 2001. A clock that reads less does not count from 1970.
pub const EARLIEST_WALL_TIME: u64 = 1_000_000_000 * SECOND;
