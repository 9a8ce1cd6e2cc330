//! This process: its clock, latch and signals, and reaching those of others.

use std::ffi::{CStr, c_int};
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use outlast_engine::{Micros, sqlstate};
use outlast_roster::{Process, Slot, SlotTicket};
use pgrx::pg_sys;

use super::shmem;

/// In a slot's interrupt word: cancel whatever is running.
const EVICTED: u64 = u64::MAX;

/// The token of the step that this executor is running, or 0.
static RUNNING: AtomicU64 = AtomicU64::new(0);
static INTERRUPT: AtomicPtr<AtomicU64> = AtomicPtr::new(std::ptr::null_mut());

unsafe extern "C-unwind" {
    #[cfg_attr(feature = "pg18", link_name = "pqsignal_be")]
    fn pqsignal(signal: c_int, handler: unsafe extern "C-unwind" fn(c_int));
    fn die(signal: c_int);
    fn StatementCancelHandler(signal: c_int);
    fn SignalHandlerForConfigReload(signal: c_int);
    #[cfg(target_os = "linux")]
    static mut postmaster_possibly_dead: c_int;
}

pub fn now() -> Micros {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros() as Micros)
}

/// How long it is from now until `time`.
pub fn until(time: Micros) -> Duration {
    Duration::from_micros(time.saturating_sub(now()).max(0) as u64)
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // Straight from the kernel, which is several times quicker than PostgreSQL's way through OpenSSL.
    if let Err(error) = getrandom::fill(&mut bytes) {
        super::raise(outlast_engine::Failure::new(
            sqlstate::SYSTEM_ERROR,
            format!("could not generate random values: {error}"),
        ));
    }
    bytes
}

pub fn me() -> Process {
    // SAFETY: every process that runs our code has an entry in the process array.
    unsafe {
        Process {
            pid: pg_sys::MyProcPid as u32,
            number: pg_sys::MyProc.offset_from((*pg_sys::ProcGlobal).allProcs) as u32,
        }
    }
}

/// Sets a latch. If the process is gone, whoever has its place now wakes for nothing.
pub fn wake(processes: impl IntoIterator<Item = Process>) {
    for process in processes {
        // SAFETY: the index is checked against the array's length.
        unsafe {
            if process.number < (*pg_sys::ProcGlobal).allProcCount {
                pg_sys::SetLatch(
                    &raw mut (*(*pg_sys::ProcGlobal).allProcs.add(process.number as usize)).procLatch,
                );
            }
        }
    }
}

fn signal(process: Process, signal: c_int) -> bool {
    // SAFETY: the pid is positive, so it names one process.
    process.pid > 0 && unsafe { libc::kill(process.pid as libc::pid_t, signal) } == 0
}

pub fn is_alive(process: Process) -> bool {
    signal(process, 0)
}

pub fn terminate(process: Process) {
    signal(process, libc::SIGTERM);
}

/// Cancels the step that `token` names, if the slot's executor is still running it. The caller holds the
/// roster's lock, so the slot can't change hands meanwhile.
pub fn interrupt(slot: &Slot, token: u64) {
    let word = shmem::interrupt_word(slot.ticket);
    if word.load(SeqCst) != EVICTED {
        word.store(token, SeqCst);
    }
    slot.process.map(|process| signal(process, libc::SIGUSR2));
}

/// Cancels whatever the slot's worker is doing. The caller holds the roster's lock.
pub fn evict(slot: &Slot) {
    interrupt(slot, EVICTED);
}

/// Makes this worker the target of its slot's interrupts. Called before it attaches to the slot.
pub fn accept_interrupts(ticket: SlotTicket) {
    let word = shmem::interrupt_word(ticket);
    word.store(0, SeqCst);
    INTERRUPT.store(std::ptr::from_ref(word).cast_mut(), SeqCst);
}

fn interrupt_word() -> u64 {
    // SAFETY: the pointer is null or into shared memory.
    unsafe { INTERRUPT.load(SeqCst).as_ref() }.map_or(0, |word| word.load(SeqCst))
}

unsafe extern "C-unwind" fn on_interrupt(signal: c_int) {
    let word = interrupt_word();
    if word == EVICTED || (word != 0 && word == RUNNING.load(SeqCst)) {
        // SAFETY: PostgreSQL's own handler, which only sets flags and the latch.
        unsafe { StatementCancelHandler(signal) }
    }
}

/// Opens the step named by `token` to interrupts, including one that came before it began.
pub fn begin_step(token: u64) {
    RUNNING.store(token, SeqCst);
    // SAFETY: the handler is safe to call at any time.
    unsafe { on_interrupt(libc::SIGUSR2) }
}

/// Returns whether we asked for the step to be interrupted. A cancel that came too late is dropped.
pub fn end_step() -> bool {
    let token = RUNNING.swap(0, SeqCst);
    forget_cancel();
    // SAFETY: the pointer is null or into shared memory.
    let word = unsafe { INTERRUPT.load(SeqCst).as_ref() };
    word.is_some_and(|word| {
        word.compare_exchange(token, 0, SeqCst, SeqCst).map_or_else(|word| word == EVICTED, |word| word != 0)
    })
}

fn forget_cancel() {
    // SAFETY: the flag is a `sig_atomic_t`.
    unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(0) }
}

/// An executor in a long step waits on no latch, so it would otherwise outlive the postmaster.
#[cfg(target_os = "linux")]
unsafe extern "C-unwind" fn on_postmaster_death(signal: c_int) {
    // SAFETY: sets the flag that PostgreSQL's handler would, then calls another that only sets flags.
    unsafe {
        (&raw mut postmaster_possibly_dead).write_volatile(1);
        if libc::getppid() != pg_sys::PostmasterPid {
            die(signal);
        }
    }
}

/// Installs PostgreSQL's own handlers, so that SIGTERM and timeouts interrupt a running statement.
pub(super) fn handle_signals() {
    // SAFETY: each handler only sets flags and the latch.
    unsafe {
        pqsignal(libc::SIGTERM, die);
        pqsignal(libc::SIGINT, StatementCancelHandler);
        pqsignal(libc::SIGHUP, SignalHandlerForConfigReload);
        pqsignal(libc::SIGUSR2, on_interrupt);
        #[cfg(target_os = "linux")]
        pqsignal(libc::SIGPWR, on_postmaster_death);
        pg_sys::BackgroundWorkerUnblockSignals();
    }
}

pub fn check_interrupts() {
    // SAFETY: this is CHECK_FOR_INTERRUPTS.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            pg_sys::ProcessInterrupts();
        }
    }
}

/// Sleeps until the latch is set, `socket` is readable, or `timeout` passes. Exits with the postmaster.
pub fn wait(timeout: Duration, socket: Option<RawFd>) {
    let milliseconds = timeout.as_micros().div_ceil(1000).min(c_int::MAX as u128) as _;
    let events = (pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH) as c_int;
    // SAFETY: the latch is this process's own, and a bad descriptor raises.
    unsafe {
        match socket {
            Some(socket) => {
                let events = events | pg_sys::WL_SOCKET_READABLE as c_int;
                pg_sys::WaitLatchOrSocket(
                    pg_sys::MyLatch,
                    events,
                    socket,
                    milliseconds,
                    pg_sys::PG_WAIT_EXTENSION,
                )
            }
            None => pg_sys::WaitLatch(pg_sys::MyLatch, events, milliseconds, pg_sys::PG_WAIT_EXTENSION),
        };
    }
}

/// Reset the latch before looking for work: a commit between the look and the wait then wakes us.
pub fn reset_latch() {
    // SAFETY: the latch is this process's own.
    unsafe { pg_sys::ResetLatch(pg_sys::MyLatch) }
}

thread_local! {
    static IS_EXECUTOR: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub fn become_executor() {
    IS_EXECUTOR.set(true);
}

/// Whether this process runs workflow steps.
pub fn is_executor() -> bool {
    IS_EXECUTOR.get()
}

/// What a worker does at the top of its loop. Returns whether the configuration was reloaded.
pub fn begin_loop() -> bool {
    reset_latch();
    // A cancel with nothing to cancel must not end the worker.
    forget_cancel();
    check_interrupts();
    // SAFETY: called outside any transaction, as in PostgreSQL's own workers.
    unsafe {
        if (&raw const pg_sys::catchupInterruptPending).read_volatile() != 0 {
            pg_sys::ProcessCatchupInterrupt();
        }
        let reload = (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0;
        if reload {
            (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
            super::plan_cache::clear();
        }
        reload
    }
}

/// Shows `activity`, or idleness, in `pg_stat_activity`.
pub fn report_activity(activity: Option<&CStr>) {
    use pg_sys::BackendState::{STATE_IDLE, STATE_RUNNING};
    // SAFETY: the text is copied.
    unsafe {
        match activity {
            Some(text) => pg_sys::pgstat_report_activity(STATE_RUNNING, text.as_ptr()),
            None => pg_sys::pgstat_report_activity(STATE_IDLE, std::ptr::null()),
        }
    }
}

/// Sends table statistics, without which autovacuum would never see our tables. PostgreSQL does so at
/// most once a second; if it held some back, this returns when to call again.
pub fn report_statistics() -> Option<Duration> {
    // SAFETY: called outside any transaction.
    (unsafe { pg_sys::pgstat_report_stat(false) } > 0).then_some(Duration::from_secs(1))
}

/// Has the postmaster reload the configuration in every process.
pub fn reload_configuration() {
    // SAFETY: the postmaster's pid is known to each of its children.
    unsafe { libc::kill(pg_sys::PostmasterPid, libc::SIGHUP) };
}

#[cfg(feature = "fault-points")]
pub fn kill_self() {
    signal(me(), libc::SIGKILL);
}
