//! What `log_statement`, `log_duration` and their kin ask to be logged of a step.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

use super::{error, text};

thread_local! {
    /// Whether `log_statement` has logged the current step, whose text need then not come with its duration.
    static WAS_LOGGED: Cell<bool> = const { Cell::new(false) };
}

/// # Safety
/// `statements` are the raw parse trees of `source`.
pub(super) unsafe fn before(source: &CStr, mut statements: impl Iterator<Item = *mut pg_sys::RawStmt>) {
    // SAFETY: as the caller promises.
    WAS_LOGGED.set(unsafe {
        match pg_sys::log_statement as pg_sys::LogStmtLevel::Type {
            pg_sys::LogStmtLevel::LOGSTMT_NONE => false,
            pg_sys::LogStmtLevel::LOGSTMT_ALL => true,
            level => statements.any(|statement| pg_sys::GetCommandLogLevel(statement.cast()) <= level),
        }
    });
    if WAS_LOGGED.get() {
        log(format!("statement: {}", text::decode(source.to_bytes())));
    }
}

/// Called when the step has committed, before its settings are reset.
pub fn after(sql: &str) {
    let mut milliseconds = [0 as c_char; 32];
    // SAFETY: PostgreSQL writes a C string of at most 32 bytes, unless it returns 0.
    unsafe {
        let wanted = pg_sys::check_log_duration(milliseconds.as_mut_ptr(), WAS_LOGGED.get());
        match wanted {
            0 => {}
            1 => log(format!("duration: {} ms", text::decode_c(milliseconds.as_ptr()))),
            _ => log(format!("duration: {} ms  statement: {sql}", text::decode_c(milliseconds.as_ptr()))),
        }
    }
}

fn log(line: String) {
    // SAFETY: both variables are put back, by the abort and by `run_step` if there is an error.
    unsafe {
        // Else the statement would follow in a line of its own.
        let current = std::ptr::replace(&raw mut pg_sys::debug_query_string, std::ptr::null());
        // Logging checks for a cancel, which must not fail a step that has committed.
        pg_sys::InterruptHoldoffCount += 1;
        error::log(line);
        pg_sys::InterruptHoldoffCount -= 1;
        pg_sys::debug_query_string = current;
    }
}
