//! The four promises, under faults. `Host::run` checks in each case that the program's output and
//! exit status are those of a run with no tool.

mod daemon;
mod limits;
mod output;
mod overload;
mod process;
mod vendor;
