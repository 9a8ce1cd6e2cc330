//! Getting our workers out of the way of statements that they would block.

use outlast_engine::Failure;
use outlast_roster::Oid;

use crate::notices;
use crate::pg::utility::{Phase, Utility};
use crate::pg::{self, catalog, lock, process, shmem, wal, xact};
use crate::store::Store;

pub fn observe(utility: &Utility, phase: Phase) {
    if wal::in_recovery() {
        return;
    }
    match utility {
        Utility::ChangeExtension => {
            let found = xact::glance(|| Ok(Store::find().map(|store| (store.anchor(), store.owner()))));
            // Without the right, the statement is about to fail, and must not disturb anybody.
            if let Some((anchor, owner)) = found.unwrap_or_else(|failure| pg::raise(failure))
                && catalog::has_privileges_of(owner)
            {
                hold(catalog::current_database());
                // Everybody locks this table before any other of ours, so waiting here can't deadlock.
                lock::own_relation(anchor);
                notices::survey();
            }
        }
        Utility::TakeDatabase(name) | Utility::CopyDatabase(name) => {
            let Some((oid, database)) =
                catalog::database_named(name).and_then(|oid| Some((oid, catalog::database(oid)?)))
            else {
                return;
            };
            let owns = catalog::has_privileges_of(database.owner);
            let allowed = match utility {
                Utility::CopyDatabase(_) => catalog::may_create_databases() && (owns || database.is_template),
                _ => owns && oid != catalog::current_database(),
            };
            if allowed {
                hold(oid);
            }
        }
        Utility::Reconfigure => notices::reconfigured(),
        // Asked both before and after, since the prepared transaction may itself create the extension.
        Utility::CommitPrepared if catalog::extension().is_some() => match phase {
            Phase::Before => notices::survey(),
            // The work is committed whatever becomes of this backend, so don't wait for its own commit.
            Phase::After => {
                notices::survey();
                let database = catalog::current_database();
                process::wake(shmem::roster(|roster| {
                    roster.announce(database, outlast_roster::Duty::Survey, outlast_roster::DAWN)
                }));
            }
        },
        Utility::CommitPrepared => {}
    }
}

/// Evicts the database's workers, and keeps new ones out until this transaction ends. What they were
/// doing is rolled back and stays runnable. The statement's own waits cover the time that they take to go.
fn hold(database: Oid) {
    notices::enrolled();
    let (pid, now) = (process::me().pid, process::now());
    let held = shmem::roster(|roster| {
        roster.hold(database, pid, now)?.iter().for_each(process::evict);
        Some(roster.launcher)
    });
    match held {
        Some(launcher) => process::wake(launcher),
        None => pg::raise(
            Failure::new("53000", "too many statements are holding off pg_outlast's workers")
                .with_hint("Try again."),
        ),
    }
}
