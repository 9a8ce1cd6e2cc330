//! Workers under faults, DDL, restarts, failover, restores and upgrades.
//!
//! "Doesn't wait" is shown by cause, not by a clock: the statement returns while a step that can't end runs.

mod backups;
mod blame;
mod chaos;
mod conflicts;
mod databases;
mod epochs;
mod fences;
mod full_disk;
mod health;
mod named;
mod outages;
mod ownership;
mod peers;
mod poison;
mod power_loss;
mod replication;
mod side_by_side;
mod slots;
mod support;
mod walk;
