//! `transaction_timeout`, which PostgreSQL has since version 17, in a worker.
//!
//! PostgreSQL enforces it by ending the process. Nothing could then record why, so the step would count as
//! a crash and run again. Here the timer stays PostgreSQL's, but its expiry cancels a step, and does nothing
//! to the engine's own transactions.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use outlast_engine::{Failure, sqlstate};
use pgrx::pg_sys::{self, XactEvent};

use super::error;

/// `TRANSACTION_TIMEOUT` in PostgreSQL's `TimeoutId`.
const TIMER: c_int = 8;

type SignalHandler = unsafe extern "C" fn(c_int);

static POSTGRES_HANDLER: AtomicUsize = AtomicUsize::new(0);
static IS_IN_STEP: AtomicBool = AtomicBool::new(false);
static HAS_EXPIRED: AtomicBool = AtomicBool::new(false);

/// Called once, before a worker's first transaction.
pub(super) fn intercept() {
    // SAFETY: PostgreSQL installed a one-argument handler as the worker started. It is stored before ours,
    // which calls it, can run.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGALRM, std::ptr::null(), &mut action);
        POSTGRES_HANDLER.store(action.sa_sigaction, SeqCst);
        action.sa_sigaction = on_alarm as SignalHandler as usize;
        libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
        pg_sys::RegisterXactCallback(Some(on_transaction_event), std::ptr::null_mut());
    }
}

unsafe extern "C" fn on_alarm(signal: c_int) {
    // SAFETY: PostgreSQL's handler only sets flags, which the interrupted code can't read until this returns.
    unsafe {
        std::mem::transmute::<usize, SignalHandler>(POSTGRES_HANDLER.load(SeqCst))(signal);
        if (&raw const pg_sys::TransactionTimeoutPending).read_volatile() != 0 {
            (&raw mut pg_sys::TransactionTimeoutPending).write_volatile(0);
            if IS_IN_STEP.load(SeqCst) {
                HAS_EXPIRED.store(true, SeqCst);
                (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
            }
        }
    }
}

/// A procedure can catch the cancel, but must not go on to commit.
unsafe extern "C-unwind" fn on_transaction_event(event: XactEvent::Type, _: *mut c_void) {
    if event == XactEvent::XACT_EVENT_PRE_COMMIT && HAS_EXPIRED.load(SeqCst) {
        // SAFETY: PostgreSQL calls this, and the frame has nothing to drop.
        unsafe { error::boundary(|| Err(expired())) }
    }
}

/// Runs `step`, which must not raise, and fails it if its time runs out.
pub(super) fn enforce<T>(step: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    // The timer began with the transaction, and an expiry since then was dropped. So it begins again.
    // SAFETY: reads a process-local value.
    let milliseconds = unsafe { pg_sys::TransactionTimeout };
    if milliseconds > 0 {
        super::statement::set_timer(TIMER, milliseconds);
    }
    IS_IN_STEP.store(true, SeqCst);
    let outcome = step();
    IS_IN_STEP.store(false, SeqCst);
    if HAS_EXPIRED.swap(false, SeqCst) { Err(expired()) } else { outcome }
}

fn expired() -> Failure {
    Failure::new(sqlstate::TRANSACTION_TIMEOUT, "canceling statement due to transaction timeout")
}
