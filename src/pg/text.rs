//! Text between Rust's UTF-8 and the database's encoding.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};

use outlast_engine::{Failure, sqlstate};
use pgrx::pg_sys::{self, pg_enc};

const UTF8: c_int = pg_enc::PG_UTF8 as c_int;

unsafe extern "C-unwind" {
    fn FindDefaultConversion(schema: pg_sys::Oid, from: c_int, to: c_int) -> pg_sys::Oid;
}

thread_local! {
    static CONVERSIONS: Cell<Option<(pg_sys::Oid, pg_sys::Oid)>> = const { Cell::new(None) };
}

/// The encoding to convert to and from, if there is anything to convert.
fn foreign_encoding() -> Option<c_int> {
    // SAFETY: reads a process-local value.
    let encoding = unsafe { pg_sys::GetDatabaseEncoding() };
    (encoding != UTF8 && encoding != pg_enc::PG_SQL_ASCII as c_int).then_some(encoding)
}

/// Looks up the conversion functions while that is possible, so that errors can be converted later.
pub fn prepare() {
    // SAFETY: the catalogs are read only inside a live transaction.
    unsafe {
        if let Some(encoding) = foreign_encoding()
            && CONVERSIONS.get().is_none()
            && pg_sys::IsTransactionState()
        {
            let schema = pg_sys::PG_CATALOG_NAMESPACE.into();
            let find =
                |from, to| pg_sys::ffi::pg_guard_ffi_boundary(|| FindDefaultConversion(schema, from, to));
            CONVERSIONS.set(Some((find(encoding, UTF8), find(UTF8, encoding))));
        }
    }
}

/// Converts `bytes`. A character that has no equivalent becomes `stand_in`, or gives `None` without one.
fn convert(bytes: &[u8], to_utf8: bool, stand_in: Option<&[u8]>) -> Option<Vec<u8>> {
    prepare();
    let encoding = foreign_encoding()?;
    let (inward, outward) = CONVERSIONS.get()?;
    let (function, from, to) = if to_utf8 { (inward, encoding, UTF8) } else { (outward, UTF8, encoding) };
    if function == pg_sys::InvalidOid {
        return None;
    }
    let mut output = Vec::with_capacity(bytes.len());
    let mut buffer = vec![0u8; bytes.len().min(1 << 16) * 4 + 17];
    let mut rest = bytes;
    while !rest.is_empty() {
        // SAFETY: the function reads no more input than fits the buffer, and ends its output with NUL.
        let used = unsafe {
            let (source, length) = (rest.as_ptr().cast_mut(), rest.len().min(1 << 16) as c_int);
            let size = buffer.len() as c_int;
            pg_sys::pg_do_encoding_conversion_buf(
                function,
                from,
                to,
                source,
                length,
                buffer.as_mut_ptr(),
                size,
                true,
            )
        } as usize;
        output.extend_from_slice(CStr::from_bytes_until_nul(&buffer).ok()?.to_bytes());
        if used == 0 {
            output.extend_from_slice(stand_in?);
            // SAFETY: server encodings tell a character's length from its first byte.
            let length = unsafe { pg_sys::pg_encoding_mblen(from, rest.as_ptr().cast()) };
            rest = &rest[(length.max(1) as usize).min(rest.len())..];
        }
        rest = &rest[used..];
    }
    Some(output)
}

/// Never fails: what isn't text becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> String {
    let converted = (!bytes.is_ascii()).then(|| convert(bytes, true, Some("\u{fffd}".as_bytes()))).flatten();
    String::from_utf8_lossy(converted.as_deref().unwrap_or(bytes)).into_owned()
}

/// # Safety
/// `text` is NUL-terminated.
pub(super) unsafe fn decode_c(text: *const c_char) -> String {
    // SAFETY: as the caller promises.
    decode(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// For display and storage of messages: what the database can't hold becomes `?`.
pub fn encode_lossy(text: &str) -> Cow<'_, [u8]> {
    if text.contains('\0') {
        return Cow::Owned(encode_lossy(&text.replace('\0', "\u{fffd}")).into_owned());
    }
    if text.is_ascii() || foreign_encoding().is_none() {
        return Cow::Borrowed(text.as_bytes());
    }
    let ascii = || text.chars().map(|c| if c.is_ascii() { c as u8 } else { b'?' }).collect();
    Cow::Owned(convert(text.as_bytes(), false, Some(b"?")).unwrap_or_else(ascii))
}

/// For text that must arrive unchanged, such as a statement.
pub fn encode(text: &str) -> Result<CString, Failure> {
    let bytes = if text.is_ascii() || foreign_encoding().is_none() {
        text.as_bytes().to_vec()
    } else {
        convert(text.as_bytes(), false, None).ok_or_else(|| {
            Failure::new(
                sqlstate::UNTRANSLATABLE_CHARACTER,
                "text has a character with no equivalent in the database's encoding",
            )
        })?
    };
    CString::new(bytes)
        .map_err(|_| Failure::new(sqlstate::CHARACTER_NOT_IN_REPERTOIRE, "text contains a NUL character"))
}

/// A NUL-terminated copy in the current memory context.
pub(super) fn palloc_lossy(text: &str) -> *mut c_char {
    let bytes = encode_lossy(text);
    // SAFETY: copies exactly the slice, which has no NUL.
    unsafe {
        pg_sys::pnstrdup(if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() }, bytes.len())
    }
}
