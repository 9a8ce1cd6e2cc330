//! Plans of step statements, kept by their text. Most steps run the same text again and again.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString, c_int};
use std::hash::BuildHasher;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};

const MAX_PLANS: usize = 128;
const MAX_TEXT: usize = 4096;
/// Literals whose value is fixed when a statement is parsed.
const CLOCK_WORDS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
/// The catalogs in which parsing looks up a name, or a literal such as an enum's label or a `regrole`.
const NAME_CACHES: [Cache::Type; 10] = [
    Cache::RELOID,
    Cache::PROCOID,
    Cache::TYPEOID,
    Cache::OPEROID,
    Cache::CASTSOURCETARGET,
    Cache::ENUMOID,
    Cache::AUTHOID,
    Cache::COLLOID,
    Cache::TSCONFIGOID,
    Cache::TSDICTOID,
];

thread_local! {
    static PLANS: RefCell<HashMap<CString, *mut pg_sys::CachedPlanSource>> = RefCell::default();
    /// Hashes of texts seen once. One with a substituted value may never come again, and isn't worth a plan.
    static SEEN: RefCell<HashSet<u64>> = RefCell::default();
    static STALE: Cell<bool> = const { Cell::new(false) };
    static LISTENING: Cell<bool> = const { Cell::new(false) };
}

/// PostgreSQL replans when an object that a plan uses changes, but not when a new one would now be
/// chosen instead. A step must resolve names as if it were parsed afresh.
unsafe extern "C-unwind" fn on_catalog_change(_: Datum, _: c_int, _: u32) {
    clear();
}

pub(super) fn clear() {
    STALE.set(true);
}

pub(super) fn get(text: &CStr) -> Option<*mut pg_sys::CachedPlanSource> {
    if STALE.replace(false) {
        for (_, source) in PLANS.take() {
            // SAFETY: no step is running, so no portal uses the plan.
            unsafe { pg_sys::DropCachedPlan(source) };
        }
    }
    PLANS.with_borrow(|plans| plans.get(text).copied())
}

pub(super) fn is_worthwhile(text: &CStr) -> bool {
    let bytes = text.to_bytes();
    let again = SEEN.with_borrow_mut(|seen| {
        if seen.len() > 16 * MAX_PLANS {
            seen.clear();
        }
        bytes.len() <= MAX_TEXT && !seen.insert(seen.hasher().hash_one(bytes))
    });
    again && !mentions_clock(&bytes.to_ascii_lowercase())
}

fn mentions_clock(text: &[u8]) -> bool {
    let is_call = |end: usize| text.get(end) == Some(&b'(');
    (0..text.len())
        .any(|at| CLOCK_WORDS.iter().any(|word| text[at..].starts_with(word) && !is_call(at + word.len())))
}

/// # Safety
/// `statement` is the raw parse tree of `text`, and a snapshot is active.
pub(super) unsafe fn add(text: &CStr, statement: *mut pg_sys::RawStmt) -> *mut pg_sys::CachedPlanSource {
    // SAFETY: the sequence of a named prepared statement. Until it is saved, an error frees it.
    unsafe {
        if !LISTENING.replace(true) {
            for cache in NAME_CACHES {
                pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(on_catalog_change), Datum::null());
            }
        }
        let source =
            pg_sys::CreateCachedPlan(statement, text.as_ptr(), pg_sys::CreateCommandTag((*statement).stmt));
        let (none, options) = (std::ptr::null_mut(), pg_sys::CURSOR_OPT_PARALLEL_OK as c_int);
        let queries =
            pg_sys::pg_analyze_and_rewrite_fixedparams(statement, text.as_ptr(), std::ptr::null(), 0, none);
        pg_sys::CompleteCachedPlan(
            source,
            queries,
            std::ptr::null_mut(),
            std::ptr::null_mut(),
            0,
            None,
            std::ptr::null_mut(),
            options,
            false,
        );
        pg_sys::SaveCachedPlan(source);
        if PLANS.with_borrow_mut(|plans| {
            plans.insert(text.to_owned(), source).is_some() || plans.len() >= MAX_PLANS
        }) {
            clear();
        }
        source
    }
}
