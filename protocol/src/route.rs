//! Source routes: the way through the fabric, chosen by the sender.

use core::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::{LaneClass, PortId};

/// What one switch does with a pioneer token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Hop {
    /// The port by which the token leaves.
    pub port: PortId,
    /// The class of the lane that it takes there. A link to a NIC ignores it.
    pub class: LaneClass,
}

/// One [`Hop`] for each switch on the way, in order. The last one names the receiving NIC's port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Route(heapless::Vec<Hop, { Route::MAX_HOPS }, u8>);

/// A route would cross more than [`Route::MAX_HOPS`] switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a route crosses at most {} switches", Route::MAX_HOPS)]
pub struct RouteTooLong;

impl Route {
    /// The most switches that a route crosses.
    pub const MAX_HOPS: usize = 64;

    /// A route with no hops.
    pub const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    /// The route that takes `hops` in order.
    ///
    /// # Errors
    ///
    /// If there are more than [`Self::MAX_HOPS`].
    #[inline]
    pub fn from_hops(hops: impl IntoIterator<Item = Hop>) -> Result<Self, RouteTooLong> {
        let mut route = Self::new();
        hops.into_iter().try_for_each(|hop| route.push(hop))?;
        Ok(route)
    }

    /// Adds a hop at the end.
    ///
    /// # Errors
    ///
    /// If the route has [`Self::MAX_HOPS`] already.
    #[inline]
    pub fn push(&mut self, hop: Hop) -> Result<(), RouteTooLong> {
        self.0.push(hop).map_err(|_| RouteTooLong)
    }

    /// Takes the first hop off, as each switch does.
    #[inline]
    pub fn pop_front(&mut self) -> Option<Hop> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }
}

impl Deref for Route {
    type Target = [Hop];

    #[inline]
    fn deref(&self) -> &[Hop] {
        &self.0
    }
}
