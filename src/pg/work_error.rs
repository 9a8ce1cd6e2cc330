//! Whose fault an error was. That follows from whose code met it, and decides what becomes of the work.

use outlast_engine::{Failure, sqlstate};

pub enum WorkError {
    /// The user's statement, trigger or request is at fault. Only this may reach a retry, a catch or an undo.
    User(Failure),
    /// The engine or the server is. The work is held, and tried again.
    Engine(Failure),
    /// The instance no longer wants the step, which rolls back.
    Unwanted,
    /// The installation that the worker began with is gone, so the worker must leave.
    StaleEpoch,
}

/// Classes of error by which PostgreSQL says that it, and not the statement, is in trouble.
const TRANSACTION_ROLLBACK: &str = "40";
const INSUFFICIENT_RESOURCES: &str = "53";
const OPERATOR_INTERVENTION: &str = "57";
const SYSTEM_ERROR: &str = "58";

impl WorkError {
    /// An error of a step's statement or commit. It ran under its role's limits, so a timeout is its own.
    pub fn of_step(failure: Failure) -> Self {
        if failure.sqlstate == sqlstate::DISK_FULL { Self::Engine(failure) } else { Self::User(failure) }
    }

    /// An error from writing a table that may have somebody's triggers and constraints. They ran under the
    /// dispatcher's timeouts and beside its locks, so they aren't blamed for running into those.
    pub fn of_trigger(failure: Failure) -> Self {
        match failure.sqlstate.get(..2) {
            Some(TRANSACTION_ROLLBACK | INSUFFICIENT_RESOURCES | OPERATOR_INTERVENTION | SYSTEM_ERROR) => {
                Self::Engine(failure)
            }
            _ if failure.sqlstate == sqlstate::LOCK_NOT_AVAILABLE => Self::Engine(failure),
            _ => Self::User(failure),
        }
    }
}

/// An error that nobody has laid at the user's door is the engine's.
impl From<Failure> for WorkError {
    fn from(failure: Failure) -> Self {
        if failure.sqlstate == sqlstate::STALE_EPOCH { Self::StaleEpoch } else { Self::Engine(failure) }
    }
}

impl From<WorkError> for Failure {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::User(failure) | WorkError::Engine(failure) => failure,
            WorkError::Unwanted => Failure::new(sqlstate::QUERY_CANCELED, "the step is no longer wanted"),
            WorkError::StaleEpoch => {
                Failure::new(sqlstate::STALE_EPOCH, "the pg_outlast extension was dropped")
            }
        }
    }
}
