//! What may be put in shared memory.

use std::ops::{Deref, DerefMut};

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
impl<T: Plain, const N: usize> Plain for Bounded<T, N> {}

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

/// A list with its storage inline.
pub struct Bounded<T, const N: usize> {
    len: usize,
    items: [T; N],
}

impl<T: Copy + Default, const N: usize> Default for Bounded<T, N> {
    fn default() -> Self {
        Self { len: 0, items: [T::default(); N] }
    }
}

impl<T: Copy, const N: usize> Bounded<T, N> {
    /// Returns `None` when the list is full.
    pub fn push(&mut self, item: T) -> Option<&mut T> {
        let place = self.items.get_mut(self.len)?;
        *place = item;
        self.len += 1;
        Some(place)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if keep(&self.items[index]) {
                self.items[kept] = self.items[index];
                kept += 1;
            }
        }
        self.len = kept;
    }
}

impl<T, const N: usize> Deref for Bounded<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items[..self.len]
    }
}

impl<T, const N: usize> DerefMut for Bounded<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..self.len]
    }
}
