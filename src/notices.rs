//! What a transaction tells the workers once it has committed.
//!
//! A notice only says where to look, so one that outlives a rolled-back savepoint does no harm. PREPARE
//! drops them, and COMMIT PREPARED has the database surveyed instead.

use std::cell::RefCell;
use std::collections::BTreeSet;

use outlast_roster::{DAWN, Duty, LaneKey, Oid, Position, Process, Roster, Step, Time};

use crate::pg::lock::{self, Wait};
use crate::pg::xact::{self, Moment};
use crate::pg::{catalog, process, shmem};
use crate::{fault, worker};

/// A transaction that cancels more instances than this locks only these, to spare the lock table.
const MAX_FENCES: usize = 32;

#[derive(Default)]
struct Notices {
    duties: Vec<(Duty, Time)>,
    offers: Vec<(LaneKey, Position)>,
    interrupts: Vec<Step>,
    /// One bit for each channel that waiters listen on.
    channels: u64,
    fences: BTreeSet<(Oid, i64)>,
    /// Pairs of a role and a database; `None` stands for all.
    reconfigured: BTreeSet<(Option<Oid>, Option<Oid>)>,
    renamed: bool,
    /// Whether this process has holds or errands in the roster.
    enrolled: bool,
}

thread_local! {
    static PENDING: RefCell<Option<Notices>> = const { RefCell::new(None) };
}

fn note(change: impl FnOnce(&mut Notices)) {
    xact::listen(on_moment);
    PENDING.with_borrow_mut(|pending| change(pending.get_or_insert_default()));
}

fn lower<K: PartialEq, V: Ord + Copy>(entries: &mut Vec<(K, V)>, key: K, value: V) {
    match entries.iter_mut().find(|(other, _)| *other == key) {
        Some((_, lowest)) => *lowest = value.min(*lowest),
        None => entries.push((key, value)),
    }
}

/// This database's dispatcher has something to do from time `at`.
pub fn duty(duty: Duty, at: Time) {
    note(|notices| lower(&mut notices.duties, duty, at));
}

/// Anything may have changed in this database's tables.
pub fn survey() {
    duty(Duty::Survey, DAWN);
    note(|notices| notices.channels = u64::MAX);
}

pub fn offer(lane: LaneKey, position: Position) {
    note(|notices| lower(&mut notices.offers, lane, position));
}

pub fn interrupt(step: Step) {
    note(|notices| notices.interrupts.push(step));
}

/// The channel on which the end of an instance or request is announced.
pub fn channel(id: i64) -> usize {
    id.unsigned_abs() as usize % shmem::CHANNELS
}

pub fn ended(id: i64) {
    note(|notices| notices.channels |= 1 << channel(id));
}

/// Takes an instance's lock for the moment of commit. A checkpoint then either commits before this
/// transaction does, or sees what it put in the inbox.
pub fn fence(class: Oid, instance: i64) {
    note(|notices| {
        if notices.fences.len() < MAX_FENCES {
            notices.fences.insert((class, instance));
        }
    });
}

/// A role's or database's settings changed, which connected workers would never see.
pub fn reconfigured(role: Option<Oid>, database: Option<Oid>) {
    note(|notices| notices.reconfigured.extend([(role, database)]));
}

/// A role has a new name, which every database must hear of.
pub fn renamed() {
    note(|notices| notices.renamed = true);
}

/// This process's holds and errands end with its transaction, however that ends.
pub fn enrolled() {
    note(|notices| notices.enrolled = true);
}

fn on_moment(moment: Moment) {
    if moment == Moment::Committing {
        let fences = PENDING
            .with_borrow_mut(|pending| pending.as_mut().map(|notices| std::mem::take(&mut notices.fences)));
        for (class, instance) in fences.into_iter().flatten() {
            lock::own_number(class, instance, Wait::Yes);
        }
        return;
    }
    let Some(notices) = PENDING.take() else { return };
    let (committed, pid, now) = (moment == Moment::Committed, process::me().pid, process::now());
    let database = catalog::current_database();
    process::wake(shmem::roster(|roster| {
        let mut woken = if committed { notices.post(roster, database, now) } else { Vec::new() };
        if notices.enrolled {
            roster.release(pid);
            roster.withdraw_errands(pid);
            woken.extend(roster.launcher);
        }
        woken
    }));
    if committed {
        (0..shmem::CHANNELS)
            .filter(|channel| notices.channels >> channel & 1 == 1)
            .for_each(shmem::broadcast);
    }
    while !notices.reconfigured.is_empty() && fault::is_armed("stall_invalidations") {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

impl Notices {
    fn post(&self, roster: &mut Roster, database: Oid, now: Time) -> Vec<Process> {
        let mut woken = Vec::new();
        for step in &self.interrupts {
            if let Some(slot) = roster.claimant(*step) {
                process::interrupt(slot, step.token());
            }
        }
        for (duty, at) in &self.duties {
            // Every ending announces its own expiry, which is no reason to wake a running dispatcher.
            let can_wait = *at > now + worker::LONGEST_SLEEP && roster.dispatcher(database).is_some();
            woken.extend(roster.announce(database, *duty, *at).filter(|_| !can_wait));
        }
        woken.extend(self.offers.iter().filter_map(|(lane, position)| roster.offer(*lane, *position, now)));
        for (role, database) in &self.reconfigured {
            woken.extend(roster.reconfigure(*role, *database, now));
        }
        if self.renamed {
            roster.renamed = true;
            woken.extend(roster.launcher);
        }
        woken
    }
}
