//! Undoing what a step did to its executor's session.

use std::cell::Cell;

use pgrx::pg_sys;

use super::guc;

unsafe extern "C-unwind" {
    fn ResetSequenceCaches();
    #[cfg_attr(feature = "pg15", link_name = "is_member_of_role")]
    fn member_can_set_role(member: pg_sys::Oid, role: pg_sys::Oid) -> bool;
}

thread_local! {
    /// The role that `ALTER ROLE … SET role` had the session begin as, if any.
    static INITIAL_ROLE: Cell<pg_sys::Oid> = const { Cell::new(pg_sys::InvalidOid) };
    static BEGAN_AS_SUPERUSER: Cell<bool> = const { Cell::new(false) };
}

/// Notes the rights that an executor was given as it connected. Needs a transaction.
pub fn begin() {
    // SAFETY: reads process-local values and a catalog.
    unsafe {
        INITIAL_ROLE.set(pg_sys::GetCurrentRoleId());
        BEGAN_AS_SUPERUSER.set(match INITIAL_ROLE.get() {
            pg_sys::InvalidOid => guc::show(c"is_superuser").as_deref() == Some("on"),
            _ => pg_sys::superuser_arg(pg_sys::GetAuthenticatedUserId()),
        });
    }
}

/// Whether the session holds a right that a new one would not get. PostgreSQL checks these only as it
/// connects. Needs a transaction, and takes no snapshot.
pub fn is_outdated() -> bool {
    // SAFETY: catalog lookups, with nothing to drop.
    unsafe {
        let (login, role) = (pg_sys::GetAuthenticatedUserId(), INITIAL_ROLE.get());
        (BEGAN_AS_SUPERUSER.get() && !pg_sys::superuser_arg(login))
            || (role != pg_sys::InvalidOid
                && !pg_sys::ffi::pg_guard_ffi_boundary(|| member_can_set_role(login, role)))
    }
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

/// `RESET ALL`. Needs a transaction, and must be outside `xact::writable`, which puts back the `lock_timeout`
/// that it found.
pub fn reset_settings() {
    // SAFETY: called inside a transaction.
    unsafe { pg_sys::ResetAllOptions() }
}

/// The rest of `DISCARD ALL`, less the plans, which hold nothing that a step can see. Needs a transaction and a
/// snapshot.
pub fn reset() {
    // SAFETY: the sequence of PostgreSQL's own DISCARD ALL. A worker can't LISTEN.
    unsafe {
        pg_sys::PortalHashTableDeleteAll();
        let login = pg_sys::GetAuthenticatedUserId();
        if pg_sys::GetSessionUserId() != login {
            pg_sys::SetPGVariable(c"session_authorization".as_ptr(), std::ptr::null_mut(), false);
        }
        if pg_sys::GetCurrentRoleId() != INITIAL_ROLE.get() {
            pg_sys::SetPGVariable(c"role".as_ptr(), std::ptr::null_mut(), false);
        }
        pg_sys::DropAllPreparedStatements();
        pg_sys::LockReleaseAll(pg_sys::USER_LOCKMETHOD as _, true);
        pg_sys::ResetTempTableNamespace();
        pg_sys::ffi::pg_guard_ffi_boundary(|| ResetSequenceCaches());
        // DISCARD ALL leaves what `setseed` did, which would make later steps' `random()` predictable.
        let seed = pg_sys::pg_prng_double(&raw mut pg_sys::pg_global_prng_state);
        pg_sys::OidFunctionCall1Coll(pg_sys::F_SETSEED.into(), pg_sys::InvalidOid, seed.to_bits().into());
    }
}
