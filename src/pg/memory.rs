//! Short-lived memory contexts.

use pgrx::pg_sys;

/// Runs `body` with PostgreSQL's allocations going to a context that is freed afterwards. After an
/// error it is freed with its parent.
pub(super) fn scratch<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the context is deleted only once it is no longer current.
    unsafe {
        let parent = pg_sys::CurrentMemoryContext;
        let context = create(parent);
        pg_sys::CurrentMemoryContext = context;
        let value = body();
        pg_sys::CurrentMemoryContext = parent;
        pg_sys::MemoryContextDelete(context);
        value
    }
}

/// # Safety
/// `parent` is a live context.
pub(super) unsafe fn create(parent: pg_sys::MemoryContext) -> pg_sys::MemoryContext {
    // SAFETY: the name is static. These are the default sizes, for which PostgreSQL keeps a free list.
    unsafe { pg_sys::AllocSetContextCreateInternal(parent, c"pg_outlast".as_ptr(), 0, 8 << 10, 8 << 20) }
}

/// The members of a PostgreSQL list of pointers.
///
/// # Safety
/// `list` is NIL or a list of `*mut T` that stays unchanged while the iterator lives.
pub(super) unsafe fn members<T>(list: *mut pg_sys::List) -> impl ExactSizeIterator<Item = *mut T> + Clone {
    // SAFETY: as the caller promises; indexes stay below the length.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length).map(move |index| (*(*list).elements.add(index)).ptr_value.cast())
    }
}
