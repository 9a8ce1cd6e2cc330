//! Read models of an instance. Records are given oldest first.

mod executions;
mod nodes;
mod waiting;

pub use executions::{Execution, executions};
pub use nodes::{NodeView, nodes};
pub use waiting::{Progress, Wait, progress, signal_waits, waits};
