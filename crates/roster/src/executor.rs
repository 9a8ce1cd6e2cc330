//! How executors share a lane: scanning it, visiting instances and claiming steps.
//!
//! Two executors may visit one instance. Only a claim is exclusive, and only the checkpoint decides
//! whether a step counts.

use crate::*;

impl Roster {
    pub(crate) fn lane_of(&self, ticket: Ticket) -> Option<LaneKey> {
        match self.slot(ticket)?.job {
            Job::Executor(key) => Some(key),
            Job::Dispatcher(_) => None,
        }
    }

    /// Returns where to scan from, or `None` after marking the executor idle.
    ///
    /// The scan's snapshot must be taken after this call: a commit that it misses then lowers `floor`.
    pub fn begin_scan(&mut self, ticket: Ticket) -> Option<Position> {
        let key = self.lane_of(ticket)?;
        let from = self.lane_mut(key).map(|lane| lane.from).filter(|from| *from != Position::END);
        let slot = self.slot_mut(ticket)?;
        slot.floor = Position::END;
        slot.phase = if from.is_some() { Phase::Seeking } else { Phase::Idle };
        from
    }

    /// Takes the first of `found` that nobody took meanwhile. `complete` says that the scan reached the
    /// lane's end. Also returns whom to wake for the rest.
    #[must_use]
    pub fn end_scan(
        &mut self,
        ticket: Ticket,
        found: &[Position],
        complete: bool,
    ) -> (Option<Position>, Option<Process>) {
        let Some(key) = self.lane_of(ticket) else { return (None, None) };
        let floor = self.slot(ticket).map_or(Position::FIRST, |slot| slot.floor);
        let turn = self.next_serial();
        let Some(lane) = self.lane_mut(key) else { return (None, None) };

        let mut untaken = found.iter().copied().filter(|position| *position >= lane.from);
        let taken = untaken.next();
        let beyond =
            if complete { Position::END } else { found.last().map_or(lane.from, |last| last.next()) };
        lane.from = lane.from.max(untaken.next().unwrap_or(beyond).min(floor));
        lane.turn = turn;
        let more = lane.has_work();

        if let Some(slot) = self.slot_mut(ticket)
            && taken.is_some()
        {
            slot.visit = taken;
            slot.phase = Phase::Busy;
        }
        (taken, if taken.is_some() && more { self.summon(key) } else { None })
    }

    /// Ends the visit and its claims. An `unfinished` instance goes back into the lane.
    #[must_use]
    pub fn end_visit(&mut self, ticket: Ticket, unfinished: bool, now: Time) -> Option<Process> {
        let key = self.lane_of(ticket)?;
        let slot = self.slot_mut(ticket)?;
        slot.claims = [None; 2];
        if slot.phase == Phase::Busy {
            slot.phase = Phase::Seeking;
        }
        let position = slot.visit.take().filter(|_| unfinished)?;
        self.offer(key, position, now)
    }

    /// Scans the executor's lane from its beginning after time `at`, and after the instances that are
    /// ready by then. Returns whom to wake.
    #[must_use]
    pub fn put_off(&mut self, ticket: Ticket, at: Time) -> Option<Process> {
        let lane = self.lane_mut(self.lane_of(ticket)?)?;
        lane.rewind_at = lane.rewind_at.min(at);
        self.launcher
    }

    pub fn claimant(&self, step: Step) -> Option<&Slot> {
        self.active().find(|slot| slot.claims.iter().flatten().any(|claim| claim.step == step))
    }

    /// Claims the first of `steps` that is free, and says whether another is free too.
    ///
    /// The caller holds the instance's lock, so `steps` is current. An earlier claim stays until
    /// `settle_claim`: its step is not over before its transaction commits.
    pub fn claim(&mut self, ticket: Ticket, steps: impl Iterator<Item = Step>) -> (Option<Step>, bool) {
        let mut free = steps.filter(|step| self.claimant(*step).is_none());
        let (first, more) = (free.next(), free.next().is_some());
        let Some(slot) = self.slot_mut(ticket) else { return (None, first.is_some()) };
        slot.claims[1] = first.map(|step| Claim { step, suspect: false });
        (first, more)
    }

    /// The transaction that made the latest claim has committed.
    pub fn settle_claim(&mut self, ticket: Ticket) {
        if let Some(slot) = self.slot_mut(ticket) {
            slot.claims = [slot.claims[1], None];
        }
    }

    /// Marks the latest claim as a suspect's. Fails while another suspect runs, so that only the step
    /// that causes crashes goes on collecting them.
    pub fn isolate(&mut self, ticket: Ticket) -> bool {
        let suspect = |slot: &Slot| slot.claims.iter().flatten().any(|claim| claim.suspect);
        if self.active().any(|slot| slot.ticket != ticket && suspect(slot)) {
            return false;
        }
        self.slot_mut(ticket)
            .and_then(|slot| slot.claims[1].as_mut())
            .map(|claim| claim.suspect = true)
            .is_some()
    }

    /// Whether somebody else could use the slot of an idle executor of `key`.
    pub fn others_wait(&self, key: LaneKey) -> bool {
        self.is_contended()
            || self.lanes.iter().any(|lane| lane.key != key && lane.has_work() && lane.block.reason.is_none())
    }

    /// The latest time at which a step of `database` may have taken its process down.
    pub fn last_unclean(&self, database: Oid) -> Time {
        self.database(database).map_or(0, |entry| entry.unclean_at).max(self.unclean_at)
    }
}
