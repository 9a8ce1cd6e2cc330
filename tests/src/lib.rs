//! Tests of the extension on real clusters.

pub mod chaos;
pub mod faults;
pub mod preload;
pub mod workload;
