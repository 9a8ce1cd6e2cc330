//! Telling the roster where work is, and when it can't be served.

use crate::*;

impl Roster {
    fn enrol(&mut self, oid: Oid) -> Option<&mut Database> {
        if self.database(oid).is_none() {
            let fresh = Database { oid, due: [NEVER; Duty::ALL.len()], ..Database::default() };
            self.overflowed |= self.databases.push(fresh).is_none();
        }
        self.database_mut(oid)
    }

    /// Notes that `duty` has something to do from time `at`. Returns whom to wake.
    #[must_use]
    pub fn announce(&mut self, database: Oid, duty: Duty, at: Time) -> Option<Process> {
        if let Some(entry) = self.enrol(database) {
            let due = &mut entry.due[duty as usize];
            if at >= *due {
                return None;
            }
            *due = at;
        }
        match self.dispatcher(database) {
            // One that is still starting looks before it first sleeps.
            Some(slot) => slot.process,
            None => self.launcher,
        }
    }

    /// Hands the dispatcher what was announced. What it doesn't finish, it announces again as it leaves.
    pub fn take_duties(&mut self, database: Oid) -> [Time; Duty::ALL.len()] {
        let none = [NEVER; Duty::ALL.len()];
        self.database_mut(database).map_or(none, |entry| std::mem::replace(&mut entry.due, none))
    }

    /// Notes that the instance at `position` has a step for an executor. Returns whom to wake.
    #[must_use]
    pub fn offer(&mut self, key: LaneKey, position: Position, now: Time) -> Option<Process> {
        for slot in self.slots.iter_mut().filter(|slot| slot.job == Job::Executor(key)) {
            slot.floor = slot.floor.min(position);
        }
        if let Some(lane) = self.lane_mut(key) {
            let known = lane.has_work();
            lane.from = lane.from.min(position);
            if known && !self.active().any(|slot| slot.job == Job::Executor(key) && slot.phase == Phase::Idle)
            {
                // The launcher or the lane's executors already know.
                return None;
            }
            return self.summon(key);
        }
        let lane = Lane { key, from: position, rewind_at: NEVER, ..Lane::default() };
        if self.lanes.push(lane).is_none() {
            return self.announce(key.home, Duty::Survey, now + SECOND);
        }
        self.launcher
    }

    /// Finds somebody to serve a lane that has work.
    pub(crate) fn summon(&mut self, key: LaneKey) -> Option<Process> {
        let own = |slot: &Slot| slot.job == Job::Executor(key) && slot.leave == Leave::No;
        if self.slots.iter().any(|slot| own(slot) && matches!(slot.phase, Phase::Starting | Phase::Seeking)) {
            return None;
        }
        if let Some(slot) = self.slots.iter_mut().find(|slot| own(slot) && slot.phase == Phase::Idle) {
            slot.phase = Phase::Seeking;
            return slot.process;
        }
        // Under full load the launcher could do nothing, so it is left asleep.
        let saturated = !self.executor_fits()
            && self.active().any(own)
            && !self.active().any(|slot| matches!(slot.job, Job::Executor(_)) && slot.phase == Phase::Idle);
        if saturated { None } else { self.launcher }
    }

    /// Starts no worker for `job` for a while. Returns whether that is news.
    pub fn block(&mut self, job: Job, reason: Reason, now: Time) -> bool {
        self.block_mut(job).is_some_and(|block| block.set(reason, now))
    }

    pub fn unblock(&mut self, job: Job) {
        if let Some(block) = self.block_mut(job) {
            *block = Block::default();
        }
    }

    fn block_mut(&mut self, job: Job) -> Option<&mut Block> {
        match job {
            Job::Dispatcher(database) => self.enrol(database).map(|entry| &mut entry.block),
            Job::Executor(key) => self.lane_mut(key).map(|lane| &mut lane.block),
        }
    }

    /// Settings, roles or databases changed: try everything again now, and work out expiry anew.
    pub fn reconsider(&mut self) {
        for database in self.databases.iter_mut() {
            database.due[Duty::Retention as usize] = DAWN;
        }
        let databases = self.databases.iter_mut().map(|database| &mut database.block);
        for block in databases.chain(self.lanes.iter_mut().map(|lane| &mut lane.block)) {
            block.until = DAWN;
        }
    }

    /// The database has no installation, so its workers have nothing to serve.
    pub fn vacate(&mut self, database: Oid) {
        self.unblock(Job::Dispatcher(database));
        let keys: Vec<LaneKey> =
            self.lanes.iter().map(|lane| lane.key).filter(|key| key.home == database).collect();
        // An installation made since the dispatcher looked has announced a survey, which finds its lanes again.
        keys.into_iter().for_each(|key| self.empty_lane(key));
    }

    /// The caller sees to it that the lane's database is surveyed afterwards.
    pub fn empty_lane(&mut self, key: LaneKey) {
        if let Some(lane) = self.lane_mut(key) {
            (lane.from, lane.rewind_at) = (Position::END, NEVER);
        }
    }

    /// The database no longer exists.
    pub fn forget(&mut self, database: Oid) {
        self.databases.retain(|entry| entry.oid != database);
        self.lanes.retain(|lane| lane.key.home != database);
    }

    /// Keeps workers out of `database` until `release`, and returns those that must be told to go.
    /// `None` means that too many holds are in place.
    #[must_use]
    pub fn hold(&mut self, database: Oid, pid: u32, now: Time) -> Option<Vec<Slot>> {
        if !self.holds.iter().any(|hold| hold.database == database && hold.pid == pid) {
            self.holds.push(Hold { database, pid })?;
        }
        let inside = |slot: &&mut Slot| slot.job.home() == database || slot.job.target() == database;
        // A step may itself be the holder.
        let other = |slot: &&mut Slot| slot.process.is_none_or(|process| process.pid != pid);
        let evict = |slot: &mut Slot| {
            slot.leave = Leave::Evicted(now);
            *slot
        };
        Some(self.slots.iter_mut().filter(inside).filter(other).map(evict).collect())
    }

    pub fn release(&mut self, pid: u32) {
        self.holds.retain(|hold| hold.pid != pid);
    }

    /// Asks workers to make way for fresh ones after their current step. Returns whom to wake.
    #[must_use]
    pub fn replace(&mut self, which: impl Fn(Job) -> bool) -> Vec<Process> {
        let chosen = self.slots.iter_mut().filter(|slot| slot.leave == Leave::No && which(slot.job));
        chosen
            .filter_map(|slot| {
                slot.leave = Leave::Soon;
                slot.process
            })
            .collect()
    }
}
