//! The numbers that name things in a fabric, each a type of its own.

use core::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[repr(transparent)]
        pub struct $name(pub $raw);

        impl $name {
            /// The number, for indexing a table.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A host, and so its NIC. It is the host's Fibre Channel address, of which 24 bits travel.
    HostId(u32)
}
id! {
    /// A port of one switch.
    PortId(u8)
}
id! {
    /// A lane of one link, in one direction.
    LaneId(u8)
}
id! {
    /// A share of a link's lanes. Routes change class to break cycles of waiting tokens.
    LaneClass(u8)
}
id! {
    /// Tells successive channels on one lane apart. It wraps.
    Generation(u16)
}
id! {
    /// The set of routes that a token was built from. It only grows.
    Epoch(u32)
}
