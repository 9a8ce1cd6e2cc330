//! Requests that one process makes of a database's dispatcher, and waits for.

use crate::*;

plain_struct! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Errand {
        pub serial: u64,
        pub database: Oid,
        pub asker: Process,
        pub state: ErrandState,
    }
}

plain_enum! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum ErrandState {
        #[default]
        Asked,
        Taken,
        Answered,
        /// The dispatcher died over it, before or after doing it.
        Lost,
    }
}

impl Roster {
    pub fn errand_serial(&mut self) -> u64 {
        self.next_serial()
    }

    /// Returns false if too many errands are waiting. The asker then announces [`Duty::Errands`].
    pub fn ask(&mut self, serial: u64, database: Oid, asker: Process) -> bool {
        self.errands.push(Errand { serial, database, asker, state: ErrandState::Asked }).is_some()
    }

    pub fn errand_state(&self, serial: u64) -> ErrandState {
        self.errands
            .iter()
            .find(|errand| errand.serial == serial)
            .map_or(ErrandState::Lost, |errand| errand.state)
    }

    pub fn take_errand(&mut self, database: Oid) -> Option<Errand> {
        let asked = |errand: &&mut Errand| errand.database == database && errand.state == ErrandState::Asked;
        let errand = self.errands.iter_mut().find(asked)?;
        errand.state = ErrandState::Taken;
        Some(*errand)
    }

    /// Returns whom to wake, or `None` if the asker has given up.
    #[must_use]
    pub fn answer(&mut self, serial: u64) -> Option<Process> {
        let errand = self.errands.iter_mut().find(|errand| errand.serial == serial)?;
        errand.state = ErrandState::Answered;
        Some(errand.asker)
    }

    pub fn withdraw_errands(&mut self, pid: u32) {
        self.errands.retain(|errand| errand.asker.pid != pid);
    }

    pub(crate) fn has_errands(&self, database: Oid) -> bool {
        self.errands.iter().any(|errand| errand.database == database && errand.state == ErrandState::Asked)
    }

    pub(crate) fn lose_errands(&mut self, database: Oid) {
        let taken = |errand: &&mut Errand| errand.database == database && errand.state == ErrandState::Taken;
        for errand in self.errands.iter_mut().filter(taken) {
            errand.state = ErrandState::Lost;
        }
    }
}
