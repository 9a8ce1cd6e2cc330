//! Requests that one process makes of a database's dispatcher, and waits for.

use crate::*;

plain_struct! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct RequestEntry {
        pub serial: u64,
        pub database: Oid,
        pub asker: Process,
        pub state: RequestState,
    }
}

plain_enum! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum RequestState {
        #[default]
        Asked,
        Taken,
        Answered,
        /// The dispatcher died over it, before or after doing it.
        Lost,
    }
}

impl Roster {
    pub fn request_serial(&mut self) -> u64 {
        self.next_serial()
    }

    /// Returns false if too many requests are waiting. The asker then announces [`Work::DispatcherRequests`].
    pub fn ask(&mut self, serial: u64, database: Oid, asker: Process) -> bool {
        self.requests.try_push(RequestEntry { serial, database, asker, state: RequestState::Asked }).is_ok()
    }

    pub fn request_state(&self, serial: u64) -> RequestState {
        self.requests
            .iter()
            .find(|request| request.serial == serial)
            .map_or(RequestState::Lost, |request| request.state)
    }

    pub fn take_request(&mut self, database: Oid) -> Option<RequestEntry> {
        let asked = |request: &&mut RequestEntry| {
            request.database == database && request.state == RequestState::Asked
        };
        let request = self.requests.iter_mut().find(asked)?;
        request.state = RequestState::Taken;
        Some(*request)
    }

    /// Returns whom to wake, or `None` if the asker has given up.
    #[must_use]
    pub fn answer(&mut self, serial: u64) -> Option<Process> {
        let request = self.requests.iter_mut().find(|request| request.serial == serial)?;
        request.state = RequestState::Answered;
        Some(request.asker)
    }

    pub fn withdraw_requests(&mut self, pid: u32) {
        self.requests.retain(|request| request.asker.pid != pid);
    }

    pub(crate) fn has_requests(&self, database: Oid) -> bool {
        self.requests
            .iter()
            .any(|request| request.database == database && request.state == RequestState::Asked)
    }

    pub(crate) fn lose_requests(&mut self, database: Oid) {
        let taken = |request: &&mut RequestEntry| {
            request.database == database && request.state == RequestState::Taken
        };
        for request in self.requests.iter_mut().filter(taken) {
            request.state = RequestState::Lost;
        }
    }
}
