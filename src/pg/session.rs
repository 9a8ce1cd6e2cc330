//! Undoing what a step did to its executor's session.

use pgrx::pg_sys;

unsafe extern "C-unwind" {
    fn ResetSequenceCaches();
}

/// Runs everything of the step's that would otherwise run at COMMIT, so that it fails the step, sees the
/// step's settings, and can't come after the checkpoint.
pub fn finish_step() {
    // SAFETY: called inside the step's transaction, with no portal running.
    unsafe {
        pg_sys::AfterTriggerFireDeferred();
        pg_sys::PortalHashTableDeleteAll();
    }
}

/// `DISCARD ALL`, less the plans, which hold nothing that a step can see. Needs a transaction and a snapshot.
pub fn reset() {
    // SAFETY: the sequence of PostgreSQL's own DISCARD ALL. A worker can't LISTEN.
    unsafe {
        pg_sys::PortalHashTableDeleteAll();
        let login = pg_sys::GetAuthenticatedUserId();
        if pg_sys::GetSessionUserId() != login {
            pg_sys::SetPGVariable(c"session_authorization".as_ptr(), std::ptr::null_mut(), false);
        }
        if pg_sys::GetCurrentRoleId() != super::statement::initial_role() {
            pg_sys::SetPGVariable(c"role".as_ptr(), std::ptr::null_mut(), false);
        }
        pg_sys::ResetAllOptions();
        pg_sys::DropAllPreparedStatements();
        pg_sys::LockReleaseAll(pg_sys::USER_LOCKMETHOD as _, true);
        pg_sys::ResetTempTableNamespace();
        pg_sys::ffi::pg_guard_ffi_boundary(|| ResetSequenceCaches());
    }
}
