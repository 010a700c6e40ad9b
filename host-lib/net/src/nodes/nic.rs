//! The port of a NIC as a node.

use pioneer_nic::heap::{Channels, Port};
use pioneer_nic::{Notice, Step};
use pioneer_protocol::{HostId, Instant, PortId};

use super::output::{Context, Output};
use crate::cable::Signal;
use crate::links::Ports;
use crate::node::Node;

const UPLINK: PortId = PortId(0);

/// The link side of one host's NIC.
pub struct NicNode {
    host: HostId,
    kind: Kind,
    /// It has had input since it last sent. It sends once for all the inputs of a moment.
    needs_poll: bool,
}

enum Kind {
    /// It exchanges whole tokens, over this many lanes.
    Crosspoint(Box<Channels>, u8),
    Framed(Box<Framed>),
    Remote,
}

struct Framed {
    port: Port,
    captures: bool,
    was_up: bool,
    has_sent: bool,
}

impl NicNode {
    /// The NIC of a crosspoint switch, whose link has `lanes` lanes.
    pub fn crosspoint(host: HostId, channels: Channels, lanes: u8) -> Self {
        Self::new(host, Kind::Crosspoint(Box::new(channels), lanes))
    }

    /// A NIC on a byte link. If it `captures`, it gives [`Output::Captured`] for each frame.
    pub fn framed(host: HostId, port: Port, captures: bool) -> Self {
        let framed = Framed {
            port,
            captures,
            was_up: false,
            has_sent: false,
        };
        Self::new(host, Kind::Framed(Box::new(framed)))
    }

    /// A NIC on another machine, which does nothing here.
    pub fn remote(host: HostId) -> Self {
        Self::new(host, Kind::Remote)
    }

    fn new(host: HostId, kind: Kind) -> Self {
        Self {
            host,
            kind,
            needs_poll: false,
        }
    }

    /// Its channels, unless it is remote.
    pub fn channels(&self) -> Option<&Channels> {
        match &self.kind {
            Kind::Crosspoint(channels, _) => Some(channels),
            Kind::Framed(framed) => Some(framed.port.channels()),
            Kind::Remote => None,
        }
    }

    /// Its channels, for an input. The NIC acts on it at its next poll.
    pub fn channels_mut(&mut self) -> Option<&mut Channels> {
        self.needs_poll = true;
        match &mut self.kind {
            Kind::Crosspoint(channels, _) => Some(channels),
            Kind::Framed(framed) => Some(framed.port.channels_mut()),
            Kind::Remote => None,
        }
    }

    /// Its port, if it is on a byte link.
    pub fn port(&self) -> Option<&Port> {
        match &self.kind {
            Kind::Framed(framed) => Some(&framed.port),
            Kind::Crosspoint(..) | Kind::Remote => None,
        }
    }

    /// Its port, for an input. The NIC acts on it at its next poll.
    pub fn port_mut(&mut self) -> Option<&mut Port> {
        self.needs_poll = true;
        match &mut self.kind {
            Kind::Framed(framed) => Some(&mut framed.port),
            Kind::Crosspoint(..) | Kind::Remote => None,
        }
    }
}

impl Framed {
    fn poll(&mut self, host: HostId, ports: &mut impl Ports<Signal>, context: &mut Context<'_>) {
        let port = &mut self.port;
        let bytes = port.take_output(ports.now(), context.routing);
        if !bytes.is_empty() {
            ports.send(UPLINK, Signal::Bytes(bytes));
        }
        let (outputs, is_up) = (&mut context.outputs, port.link().is_up());
        if std::mem::replace(&mut self.was_up, is_up) != is_up
            && let Some(cable) = ports.link(UPLINK).map(|link| link.cable())
        {
            outputs.push_back(Output::LinkState { cable, is_up });
        }
        if port.channels().counters().frames > 0 && !std::mem::replace(&mut self.has_sent, true) {
            outputs.push_back(Output::FirstFrame);
        }
        while let Some(notice) = port.next_notice() {
            outputs.push_back(match notice {
                Notice::Granted(peer, channel) => Output::Granted {
                    host,
                    peer,
                    channel,
                },
                Notice::AwaitFirstFrame(lane) => Output::AwaitFirstFrame { host, lane },
                Notice::Incoming(peer) => Output::Incoming { host, peer },
                Notice::Readable(peer) => Output::Readable { host, peer },
                Notice::Writable(peer) => Output::Writable { host, peer },
                Notice::Reply(number, reply) => Output::Reply {
                    host,
                    number,
                    reply: Box::new(reply),
                },
            });
        }
    }
}

impl Node<Context<'_>> for NicNode {
    type Signal = Signal;

    fn receive(
        &mut self,
        _: PortId,
        signal: Signal,
        ports: &mut impl Ports<Signal>,
        context: &mut Context<'_>,
    ) {
        self.needs_poll = true;
        match (&mut self.kind, signal) {
            (Kind::Crosspoint(channels, _), Signal::Token(token)) => {
                channels.handle_token(ports.now(), token);
            }
            (Kind::Framed(framed), Signal::Bytes(bytes)) => {
                framed.port.receive(ports.now(), &bytes, &mut |frame| {
                    if framed.captures {
                        context.outputs.push_back(Output::Captured(frame.to_vec()));
                    }
                });
            }
            _ => {}
        }
    }

    fn carrier_changed(&mut self, _: PortId, ports: &mut impl Ports<Signal>, _: &mut Context<'_>) {
        self.needs_poll = true;
        match (&mut self.kind, ports.peer(UPLINK)) {
            (Kind::Crosspoint(channels, lanes), peer) => channels.reset(peer.map_or(0, |_| *lanes)),
            (Kind::Framed(framed), None) => framed.port.carrier_lost(),
            // The link layer finds its peer by itself.
            (Kind::Framed(_), Some(_)) | (Kind::Remote, _) => {}
        }
    }

    fn poll(&mut self, ports: &mut impl Ports<Signal>, context: &mut Context<'_>) {
        self.needs_poll = false;
        let host = self.host;
        let channels = match &mut self.kind {
            Kind::Crosspoint(channels, _) => channels,
            Kind::Framed(framed) => return framed.poll(host, ports, context),
            Kind::Remote => return,
        };
        channels.serve(ports.now(), context.routing);
        while let Some(step) = channels.next_step() {
            match step {
                Step::Send(token) => ports.send(UPLINK, Signal::Token(token)),
                Step::Granted(peer, channel) => context.outputs.push_back(Output::Granted {
                    host,
                    peer,
                    channel,
                }),
                Step::AwaitFirstFrame(lane) => {
                    (context.outputs).push_back(Output::AwaitFirstFrame { host, lane });
                }
                Step::Ended { .. } => {}
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        match &self.kind {
            Kind::Remote => None,
            _ if self.needs_poll => Some(Instant::ZERO),
            Kind::Crosspoint(channels, _) => channels.next_timeout(),
            Kind::Framed(framed) => framed.port.next_timeout(),
        }
    }
}
