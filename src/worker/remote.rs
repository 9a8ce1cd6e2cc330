//! The executor's side of a step that runs in another database than its instance's.

use std::time::Duration;

use outlast_engine::{Event, Failure};
use outlast_roster::{Oid, QueuePosition, Work};

use super::executor::{Home, Verdict};
use crate::fault;
use crate::pg::{process, shmem, xact};
use crate::runtime::assignment::{Assignment, Claimant};
use crate::runtime::dispatcher_request::{self, DispatcherRequest};
use crate::runtime::remote_step::{Post, Posted, Take};

pub struct Remote(pub Oid);

impl Home for Remote {
    fn take(&self, claimant: Claimant, from: QueuePosition) -> Result<Option<Assignment>, Failure> {
        let take = DispatcherRequest::Take(Take::new(claimant, from));
        xact::engine(xact::Durability::Deferred, || dispatcher_request::ask(self.0, &take))
    }

    fn checkpoint(&self, _: Claimant, step: &Assignment, event: Event, _: bool) -> Result<Verdict, Failure> {
        let post = DispatcherRequest::Post(Post::new(step, event));
        loop {
            match dispatcher_request::ask(self.0, &post)? {
                Posted::Recorded => {
                    fault::point("remote.commit");
                    return Ok(Verdict::Recorded(None));
                }
                Posted::Unwanted => return Ok(Verdict::Unwanted),
                Posted::Busy => process::wait(Duration::from_millis(1), None),
            }
        }
    }

    fn committed(&self) {
        // Any wake-up has the dispatcher look again at the instances that it put off.
        process::wake(shmem::roster(|roster| roster.announce(self.0, Work::DispatcherRequests)));
    }
}
