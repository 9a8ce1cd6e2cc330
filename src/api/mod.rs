//! The functions that SQL calls. The scripts in `sql/` declare them.

mod await_instance;
mod builders;
mod check;
mod control;
mod delegate;
mod explain;
mod identity;
mod inspect;
mod monitoring;
mod net;
mod rehearse;
mod repair;
mod schedules;
mod signals;
mod submit;
mod variables;
mod workers;

use outlast_engine::Failure;

use crate::worker;

fn refuse_inside_workflow(what: &str) -> Result<(), Failure> {
    if worker::is_executor() {
        return Err(Failure::new("55000", format!("{what} cannot be called inside a workflow")));
    }
    Ok(())
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new("22023", message)
}

/// The caller cancelled its statement, or ran out of time. Whoever catches errors must pass this one on.
fn is_interrupt(failure: &Failure) -> bool {
    failure.sqlstate == "57014"
}
