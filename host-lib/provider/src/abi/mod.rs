//! The part of libfabric's ABI that the provider uses, under its C names.
//!
//! One library serves libfabric 1.17 to 2.x, so nothing here is generated from, or linked to, one
//! release. Structures only ever grow at the end: each is declared as 1.17 has it, and
//! [`ROOM_TO_GROW`] is added to those that libfabric copies. `layout` checks every offset and
//! constant against the real headers.

#![allow(non_camel_case_types)]

/// Declares C structures, and lists their fields for the layout test.
macro_rules! c_structs {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub(crate) struct $name { $(pub(crate) $field: $type,)* }
        )*

        #[cfg(test)]
        pub(super) const FIELDS: &[super::layout::Field] = &[$($(super::layout::Field {
            parent: stringify!($name),
            name: stringify!($field),
            offset: std::mem::offset_of!($name, $field),
            size: size_of::<$type>(),
        },)*)*];
    };
}

mod attributes;
mod constants;
#[cfg(test)]
mod layout;
mod objects;
mod transfers;

pub(crate) use attributes::*;
pub(crate) use constants::*;
pub(crate) use objects::*;
pub(crate) use transfers::*;

/// Zeroed bytes after each structure of an `fi_info`. libfabric copies them at the size that *it*
/// was built with, and reads a zero in a field that we do not know as "not offered".
pub(crate) const ROOM_TO_GROW: usize = 256;

/// A slot of a table of operations that the provider does not fill.
pub(crate) type Unsupported = extern "C" fn() -> isize;

/// What stands in such a slot. In the C calling convention the caller clears the arguments, so one
/// function serves for every signature.
pub(crate) extern "C" fn unsupported() -> isize {
    -(FI_ENOSYS as isize)
}
