//! What may be put in shared memory.

use arrayvec::ArrayVec;

/// Data that means the same in every process: ids, counters, times and states.
///
/// A pointer or descriptor belongs to the process that made it. Left in shared memory, it would be
/// released by a successor that never owned it. So neither is `Plain`, and nor are `i32` and `usize`,
/// the integers that they travel as.
///
/// ```
/// outlast_roster::plain_struct! { pub struct Shared { pub count: u64 } }
/// ```
/// ```compile_fail,E0277
/// outlast_roster::plain_struct! { pub struct Shared { pub handle: *mut u8 } }
/// ```
/// ```compile_fail,E0277
/// outlast_roster::plain_struct! { pub struct Shared { pub name: &'static str } }
/// ```
/// ```compile_fail,E0277
/// outlast_roster::plain_struct! { pub struct Shared { pub address: usize } }
/// ```
/// ```compile_fail,E0277
/// outlast_roster::plain_struct! { pub struct Shared { pub epoll: std::os::fd::RawFd } }
/// ```
/// ```compile_fail,E0277
/// outlast_roster::plain_struct! { pub struct Shared { pub epoll: Option<std::os::fd::OwnedFd> } }
/// ```
/// ```compile_fail,E0277
/// outlast_roster::plain_struct! { pub struct Shared { pub ids: Vec<u64> } }
/// ```
pub trait Plain: 'static {}

impl Plain for bool {}
impl Plain for u8 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for i64 {}
impl<T: Plain> Plain for Option<T> {}
impl<T: Plain, const N: usize> Plain for [T; N] {}
impl<T: Plain, const N: usize> Plain for ArrayVec<T, N> {}

/// Declares a struct that is [`Plain`] because each of its fields is.
#[macro_export]
macro_rules! plain_struct {
    ($(
        $(#[$meta:meta])* $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
        }
    )*) => {$(
        $(#[$meta])* $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type),* }
        impl $crate::Plain for $name where $($type: $crate::Plain),* {}
    )*};
}

/// Declares an enum that is [`Plain`] because each of its payloads is.
#[macro_export]
macro_rules! plain_enum {
    ($(
        $(#[$meta:meta])* $vis:vis enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident $(($type:ty))?),* $(,)?
        }
    )*) => {$(
        $(#[$meta])* $vis enum $name { $($(#[$variant_meta])* $variant $(($type))?),* }
        impl $crate::Plain for $name where $($($type: $crate::Plain,)?)* {}
    )*};
}
