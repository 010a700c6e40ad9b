//! The seam between a network and what its cables end at.

use pioneer_protocol::{Instant, PortId};

use crate::links::Ports;

/// A switch or a NIC: input goes in, output goes to its [`Ports`], and it names its next deadline.
///
/// `X` is what the owner of the network lends to every node, such as the routes and a place for
/// results.
pub trait Node<X> {
    /// What it sends and receives.
    type Signal;

    /// A signal has arrived on `port`.
    fn receive(
        &mut self,
        port: PortId,
        signal: Self::Signal,
        ports: &mut impl Ports<Self::Signal>,
        context: &mut X,
    );

    /// The cable on `port` has gained or lost its carrier. [`Ports::peer`] says which.
    fn carrier_changed(
        &mut self,
        port: PortId,
        ports: &mut impl Ports<Self::Signal>,
        context: &mut X,
    );

    /// Does what is due. Afterwards the next deadline must lie in the future.
    fn poll(&mut self, ports: &mut impl Ports<Self::Signal>, context: &mut X);

    /// When to call [`poll`](Self::poll). The network asks once after every input, and keeps the
    /// earliest answer until it polls, so an answer need not be repeated. A time that has passed
    /// means as soon as the events of this moment have been handled.
    fn next_deadline(&self) -> Option<Instant>;

    /// A switch loses all its state. Its cables have just lost their carrier.
    fn reboot(&mut self, context: &mut X) {
        let _ = context;
    }
}
