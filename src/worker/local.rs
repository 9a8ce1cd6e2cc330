//! Steps whose instance is stored in the database that they run in.

use outlast_engine::{Event, Failure};
use outlast_roster::Position;

use super::assignment::{Assignment, Claimant};
use super::executor::{Home, Verdict};
use crate::pg::lock::Wait;
use crate::pg::xact::Durability;
use crate::store::Epoch;
use crate::store::run::{Handoff, Locked, Progress, Run};

pub struct Local(pub Epoch);

impl Home for Local {
    fn take(&self, claimant: Claimant, from: Position) -> Result<Option<Assignment>, Failure> {
        // The step's own commit flushes this one too.
        self.0.transact(Durability::Deferred, |store| claimant.take(store, from, Wait::Yes))
    }

    fn checkpoint(
        &self,
        claimant: Claimant,
        step: &Assignment,
        event: Event,
        yielding: bool,
    ) -> Result<Verdict, Failure> {
        let store = self.0.lock()?;
        let Locked::Running(mut run) = Run::lock(&store, step.instance, Wait::Yes)? else {
            return Ok(Verdict::Unwanted);
        };
        // The inbox comes first: a cancel that has committed must stop this step, wherever it stands in line.
        while run.read_inbox()? == Progress::Behind && run.has_read_messages() {}
        // The compare-and-set: a task is live until its outcome is recorded, and the lock is held until commit.
        if !run.state.is_live(step.task) {
            // A failed step's checkpoint is a transaction of its own, which commits what the inbox has just done.
            run.save(Handoff::Offer);
            return Ok(Verdict::Unwanted);
        }
        run.apply(event);
        run.tick();
        // A step that pauses or cancels its own instance must be heard before the next is claimed.
        let yielding = yielding || run.has_own_messages;
        Ok(Verdict::Recorded(claimant.conclude(*run, yielding)))
    }
}
