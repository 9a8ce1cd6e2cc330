//! A dispatcher: one database's timers, inbox, HTTP and housekeeping. It never runs a user's SQL, and
//! holds no transaction while it waits.

use outlast_engine::schedule::CLOCK_CORRECTION;
use outlast_engine::{Failure, sqlstate};
use outlast_roster::{DAWN, Duty, Job, NEVER, Oid, Position, SECOND, Ticket, Time};

use super::Worker;
use super::agenda::Agenda;
use super::turns::{self, Turns};
use crate::delivery::{self, Delivery, News};
use crate::errand::{self, Errand};
use crate::pg::xact::{self, Durability};
use crate::pg::{guc, process, shmem};
use crate::store::queues::Admitter;
use crate::store::{Epoch, blobs, cursor, keys, retention, schedules};
use crate::{fault, settings};

/// Errands served between looks at everything else.
const ERRAND_BATCH: usize = 16;
/// A busy dispatcher that lasts this long has got over whatever its predecessors died of.
const PROBATION: Time = 2 * SECOND;

struct Dispatcher {
    worker: Worker,
    agenda: Agenda,
    turns: Turns,
    delivery: Delivery,
    admitter: Option<Admitter>,
    /// How far instances, and the keys of submissions, have been purged.
    instances_purged: Position,
    keys_purged: Position,
}

pub fn run(ticket: Ticket, database: Oid) -> Result<(), Failure> {
    xact::engine(Durability::Deferred, || {
        pin_settings();
        Ok(())
    })?;
    // Taken before the look: if the extension is created just after it, that announces itself anew.
    let mut agenda = Agenda::new();
    agenda.merge(shmem::roster(|roster| roster.take_duties(database)));
    fault::point("dispatcher.capture");
    let Some(epoch) = super::capture_epoch()? else {
        let gone = || Failure::new(sqlstate::STALE_EPOCH, "the pg_outlast extension was dropped");
        while errand::serve(database, |_| Err(gone())) {}
        shmem::roster(|roster| roster.vacate(database));
        return Ok(());
    };
    let worker = Worker { ticket, job: Job::Dispatcher(database), epoch };
    let mut dispatcher = Dispatcher {
        worker,
        agenda,
        turns: Turns::new(),
        delivery: Delivery::default(),
        admitter: None,
        instances_purged: Position::FIRST,
        keys_purged: Position::FIRST,
    };
    fault::point("dispatcher.publish");
    shmem::roster(|roster| roster.publish(ticket, Some(epoch.0)));
    fault::point("dispatcher.loop");
    dispatcher.work()?;
    dispatcher.hand_over();
    Ok(())
}

/// A database's owner can choose its settings, and this process is a superuser's.
fn pin_settings() {
    let settings = [
        (c"search_path", c"pg_catalog, pg_temp"),
        (c"statement_timeout", c"0"),
        (c"lock_timeout", c"0"),
        (c"transaction_timeout", c"0"),
        (c"TimeZone", c"UTC"),
        (c"DateStyle", c"ISO, MDY"),
    ];
    // Older servers lack some.
    for (name, value) in settings.into_iter().filter(|(name, _)| guc::show(name).is_some()) {
        guc::pin(name, value);
    }
}

impl Dispatcher {
    fn work(&mut self) -> Result<(), Failure> {
        // A new dispatcher knows nothing of the queue of requests, and so reads it from the start.
        self.agenda.add(Duty::Http, DAWN);
        // Its predecessor may have died between hearing of an errand and taking it.
        self.agenda.add(Duty::Errands, DAWN);
        let began = process::now();
        let (mut worked_at, mut looked_at) = (began, began);
        loop {
            let reloaded = process::attend();
            let now = process::now();
            // Schedules that were planned by a clock far ahead must be planned again.
            if std::mem::replace(&mut looked_at, now) - now > CLOCK_CORRECTION {
                self.agenda.add(Duty::Survey, DAWN);
            }
            let must_leave = self.listen(now)?;
            let closed = super::closed_gate();
            let leaving = must_leave || closed.is_some();
            let prodded = self.serve_errands(closed);
            let has_work = prodded || self.next_due() <= now;
            if has_work {
                process::report_activity(Some(c"dispatching"));
            }
            // Even one that must leave takes a turn, or under heavy contention none would ever finish anything.
            if closed.is_none() {
                self.attend_duties(prodded, reloaded, now)?;
            }
            self.deliver(reloaded, leaving, now)?;

            let busy = self.delivery.is_busy();
            if has_work || busy {
                worked_at = now;
            }
            let leave_at = if busy { NEVER } else { worked_at.min(now) + settings::idle_timeout() };
            let next = match closed {
                Some(_) => self.delivery.next_due().max(now + SECOND / 100),
                None => self.next_due(),
            };
            if !busy && (leaving || (now >= leave_at && next > now)) {
                match closed {
                    Some(reason) => super::stand_down(self.worker.ticket, reason),
                    None => shmem::roster(|roster| roster.unblock(self.worker.job)),
                }
                return Ok(());
            }
            self.rest(next, leave_at, now - began > PROBATION);
        }
    }

    /// Takes in what was announced. Returns whether this dispatcher must make way for another worker.
    fn listen(&mut self, now: Time) -> Result<bool, Failure> {
        let Worker { ticket, job, .. } = self.worker;
        let (announced, must_leave, evicted) = shmem::roster(|roster| {
            (roster.take_duties(job.home()), roster.must_leave(ticket, now), roster.is_evicted(ticket))
        });
        self.agenda.merge(announced);
        if evicted {
            Err(Failure::new(sqlstate::ADMIN_SHUTDOWN, "the dispatcher was evicted"))
        } else {
            Ok(must_leave)
        }
    }

    /// Tells the roster how things stand, and sleeps if there is time before `next`.
    fn rest(&self, next: Time, leave_at: Time, has_lasted: bool) {
        let Worker { ticket, job, .. } = self.worker;
        let (now, busy) = (process::now(), self.delivery.is_busy());
        let idle = next > now && !busy;
        let woken = shmem::roster(|roster| {
            // Not sooner, or dispatchers that die of every response would be restarted with no back-off.
            if idle || has_lasted {
                roster.unblock(job);
            }
            [if busy { None } else { roster.stop_lingering(ticket) }, roster.set_idle(ticket, idle)]
        });
        process::wake(woken.into_iter().flatten());
        let statistics = process::report_statistics();
        if next > now {
            process::report_activity(None);
            // A clock that is stepped forward brings timers due without waking anybody.
            let timeout = process::until(next.min(leave_at).min(now + super::LONGEST_SLEEP));
            process::wait(statistics.map_or(timeout, |soon| soon.min(timeout)), self.delivery.socket());
        }
    }

    fn next_due(&self) -> Time {
        let turns = self.turns.next_due().max(self.agenda.rest_end(Duty::Timers));
        let delivery = self.delivery.next_due().max(self.agenda.rest_end(Duty::Http));
        self.agenda.next().min(turns).min(delivery)
    }

    fn hand_over(&mut self) {
        for (duty, at) in self.turns.leftovers().into_iter().chain([(Duty::Http, self.delivery.next_due())]) {
            self.agenda.add(duty, at);
        }
        // Nobody need be woken: the launcher hears of the exit.
        shmem::roster(|roster| self.agenda.hand_over(roster, self.worker.job.home()));
    }

    /// Returns whether anybody asked for attention.
    fn serve_errands(&mut self, closed: Option<outlast_roster::Reason>) -> bool {
        if self.agenda.take(Duty::Errands) == NEVER {
            return false;
        }
        let run = |errand| match closed {
            Some(outlast_roster::Reason::ReadOnly) => {
                Err(Failure::new(sqlstate::READ_ONLY_SQL_TRANSACTION, "the database is read-only"))
            }
            _ => run_errand(self.worker.epoch, errand),
        };
        if (0..ERRAND_BATCH).all(|_| errand::serve(self.worker.job.home(), run)) {
            self.agenda.add(Duty::Errands, DAWN);
        }
        true
    }

    fn attend_duties(&mut self, prodded: bool, reloaded: bool, now: Time) -> Result<(), Failure> {
        if reloaded {
            self.agenda.add(Duty::Retention, now);
        }
        for duty in
            [Duty::Survey, Duty::Refusals, Duty::Schedules, Duty::Queues, Duty::Retention, Duty::Renames]
        {
            if self.agenda.is_due(duty, now) {
                let announced = self.agenda.take(duty);
                let outcome = self.perform(duty, announced, now);
                self.agenda.add(duty, *outcome.as_ref().unwrap_or(&now));
                self.settle(duty, outcome.map(drop), now)?;
            }
        }
        self.turns.lower(self.agenda.take(Duty::Inbox), self.agenda.take(Duty::Timers));
        if (self.turns.next_due() <= now || (prodded && self.turns.next_due() != NEVER))
            && self.agenda.is_rested(Duty::Timers, now)
        {
            let outcome = self.turns.run(&self.worker, prodded, now);
            self.settle(Duty::Timers, outcome, now)?;
        }
        Ok(())
    }

    /// Returns when the duty is next due.
    fn perform(&mut self, duty: Duty, announced: Time, now: Time) -> Result<Time, Failure> {
        let worker = &self.worker;
        match duty {
            Duty::Survey => {
                worker.transact(Durability::Deferred, |store| {
                    cursor::survey_lanes(store);
                    Ok(())
                })?;
                for duty in [
                    Duty::Inbox,
                    Duty::Timers,
                    Duty::Http,
                    Duty::HttpCheck,
                    Duty::Queues,
                    Duty::Schedules,
                    Duty::Retention,
                    Duty::Refusals,
                ] {
                    self.agenda.add(duty, DAWN);
                }
                (self.instances_purged, self.keys_purged) = (Position::FIRST, Position::FIRST);
                Ok(NEVER)
            }
            Duty::Refusals => Ok(if turns::refuse(worker)? { now + SECOND / 200 } else { NEVER }),
            Duty::Renames => worker.transact(Durability::Local, |store| {
                store.execute("SELECT outlast._follow_renames()", &[]);
                Ok(NEVER)
            }),
            Duty::Schedules => worker.transact(Durability::Local, |store| {
                let next = schedules::run(store, now)?;
                fault::point("dispatcher.tick");
                Ok(next)
            }),
            Duty::Queues => {
                // Taken out, since what it remembers is wrong if its turn rolls back.
                let known = self.admitter.take().filter(|_| announced != DAWN);
                // The first step's commit flushes this one too.
                let (admitter, next) = worker.transact(Durability::Deferred, |store| {
                    let mut admitter = known.unwrap_or_else(|| Admitter::start(store));
                    let next = admitter.turn(store, announced, now);
                    fault::point("dispatcher.admit");
                    Ok((admitter, next))
                })?;
                self.admitter = Some(admitter);
                Ok(next)
            }
            Duty::Retention => {
                // A row can commit after a later one has been purged.
                let rewind =
                    |from: Position, kept: Time| from.min(Position::at(announced.saturating_sub(kept)));
                let mut instances_from = rewind(self.instances_purged, settings::retention().unwrap_or(0));
                let mut keys_from = rewind(self.keys_purged, settings::key_retention());
                let instances = worker.transact(Durability::Deferred, |store| {
                    let next = retention::purge(store, &mut instances_from, now);
                    Ok(next.min(keys::purge(store, &mut keys_from, now)))
                })?;
                (self.instances_purged, self.keys_purged) = (instances_from, keys_from);
                // Added first, so that trouble with responses doesn't keep instances from being purged.
                self.agenda.add(duty, instances);
                let next = instances
                    .min(worker.transact(Durability::Deferred, |store| Ok(delivery::expire(store)))?);
                // Rows that expire within a second of each other go together.
                self.agenda.take(duty);
                Ok(if next <= now { next } else { next.max(now + SECOND) })
            }
            _ => Ok(NEVER),
        }
    }

    fn deliver(&mut self, reloaded: bool, draining: bool, now: Time) -> Result<(), Failure> {
        if !self.agenda.is_rested(Duty::Http, now) && !self.delivery.is_busy() && !reloaded {
            return Ok(());
        }
        let (due, deleted) = (self.agenda.take(Duty::Http), self.agenda.take(Duty::HttpCheck) != NEVER);
        let outcome =
            crate::pg::catch(|| self.delivery.turn(&self.worker, News { due, deleted, reloaded, draining }));
        if outcome.is_err() {
            self.agenda.add(Duty::Http, due);
        }
        self.settle(Duty::Http, outcome, now)
    }

    fn settle(&mut self, duty: Duty, outcome: Result<(), Failure>, now: Time) -> Result<(), Failure> {
        let Err(failure) = outcome else {
            self.agenda.succeeded(duty);
            return Ok(());
        };
        self.agenda.failed(duty, now);
        let doing = match duty {
            Duty::Http => "send requests",
            Duty::Retention => "delete old rows",
            Duty::Schedules => "run schedules",
            Duty::Queues => "admit queued instances",
            _ => "look for work",
        };
        self.worker.tolerate(doing, failure)
    }
}

fn run_errand(own: Epoch, errand: Errand) -> Result<serde_json::Value, Failure> {
    fault::point("dispatcher.errand");
    let answer = own.transact(Durability::Local, |store| {
        Ok(match errand {
            Errand::Start { epoch, launch } => serde_json::to_value(launch.write(&Epoch(epoch).lock()?)?),
            Errand::Signal { epoch, instance, name, data } => {
                serde_json::to_value(blobs::add_signal(&Epoch(epoch).lock()?, instance, &name, &data)?)
            }
            Errand::Take(take) => {
                xact::commit_as(Durability::Deferred);
                serde_json::to_value(take.serve(store)?)
            }
            Errand::Post(post) => serde_json::to_value(post.serve()?),
        })
    })?;
    answer.map_err(|error| Failure::new(sqlstate::INTERNAL_ERROR, error.to_string()))
}
