//! Workers under faults, DDL, restarts, failover, restores and upgrades.
//!
//! "Doesn't wait" is shown by cause, not by a clock: the statement returns while a step that can't end runs.

mod backups;
mod chaos;
mod databases;
mod epochs;
mod full_disk;
mod named;
mod outages;
mod ownership;
mod peers;
mod poison;
mod replication;
mod slots;
mod support;
mod walk;
