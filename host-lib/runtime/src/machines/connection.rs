//! One TCP connection: a handshake, then records of one kind byte, a length and a body.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use pioneer_protocol::Instant;
use rustix::buffer::spare_capacity;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

use super::handshake::{Handshake, Identity, Introduction, Purpose};
use super::list::Machines;
use super::members::Members;

/// The time between attempts to dial.
pub(super) const REDIAL: Duration = Duration::from_millis(100);
/// The time in which a connection must finish its handshake, and later say anything at all.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);
const HEADER: usize = 4;
/// The link bytes that are handed over, and so acknowledged, at a time. With less than a window
/// here, the sender makes the next batch while the receiver works on this one.
const BATCH: usize = 120 << 10;

#[derive(Clone, Copy)]
pub(super) enum Record {
    /// Bytes of the link layer.
    Link = 0,
    /// What the managers know of the links.
    Reports = 1,
}

/// What it takes to dial another machine of the job.
pub(super) struct Dialler<'a> {
    pub(super) machines: &'a Machines,
    pub(super) members: &'a mut Members,
    pub(super) registry: &'a Registry,
}

impl Dialler<'_> {
    /// Fails if `machine` has not been found yet.
    pub(super) fn dial(
        &self,
        now: Instant,
        machine: usize,
        purpose: Purpose,
    ) -> io::Result<Connection> {
        let address = self.machines.found[machine].ok_or(ErrorKind::HostUnreachable)?;
        self.dial_at(now, machine, address, purpose)
    }

    pub(super) fn dial_at(
        &self,
        now: Instant,
        machine: usize,
        address: SocketAddr,
        purpose: Purpose,
    ) -> io::Result<Connection> {
        let identity = Identity {
            key: self.machines.key.clone(),
            own: self.members.own,
            label: self.machines.label(machine),
            is_complete: false,
        };
        let socket = (TcpStream::connect(address)?, address);
        Connection::open(now, self.registry, socket, identity, Some(purpose))
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    pub(super) address: SocketAddr,
    /// Present until the peer has proved the key.
    handshake: Option<Handshake>,
    input: Vec<u8>,
    /// What is still to come of a record of link bytes, which is handed over in pieces.
    link_bytes_due: usize,
    output: Vec<u8>,
    pub(super) deadline: Instant,
    /// The last [`receive`](Self::receive) may have left bytes unread, and no event will say so.
    pub(super) has_more: bool,
}

impl Connection {
    pub(super) fn open(
        now: Instant,
        registry: &Registry,
        (mut stream, address): (TcpStream, SocketAddr),
        identity: Identity,
        dialled: Option<Purpose>,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        registry.register(
            &mut stream,
            Token(0),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        let mut output = Vec::new();
        let handshake = Some(Handshake::new(identity, dialled, &mut output)?);
        Ok(Self {
            stream,
            address,
            handshake,
            input: Vec::new(),
            link_bytes_due: 0,
            output,
            deadline: now + SILENCE_LIMIT,
            has_more: false,
        })
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.handshake.is_none()
    }

    /// Carries the handshake on. Nothing that follows it is looked at until it returns the peer.
    pub(super) fn shake_hands(
        &mut self,
        now: Instant,
    ) -> io::Result<Option<(Purpose, Introduction)>> {
        let refused = |why| io::Error::new(ErrorKind::PermissionDenied, why);
        loop {
            let has_read = self.read_once()?;
            let Some(handshake) = &mut self.handshake else {
                return Ok(None);
            };
            let peer = handshake.advance(&mut self.input, &mut self.output);
            // A peer that is declined is told so.
            let flushed = self.flush();
            let peer = peer.map_err(refused)?;
            flushed?;
            if peer.is_some() {
                self.handshake = None;
                self.deadline = now + SILENCE_LIMIT;
                return Ok(peer);
            }
            if !has_read {
                return self.check_deadline(now).map(|()| None);
            }
        }
    }

    /// Gives up a connection whose handshake is over, for a NIC to use.
    pub(super) fn into_socket(mut self, registry: &Registry) -> io::Result<OwnedFd> {
        registry.deregister(&mut self.stream)?;
        match self.output.is_empty() {
            true => Ok(self.stream.into()),
            false => Err(ErrorKind::WriteZero.into()),
        }
    }

    /// Hands over the link bytes and whole reports that have arrived, or about one batch of them.
    pub(super) fn receive(
        &mut self,
        now: Instant,
        mut take: impl FnMut(Record, &[u8]),
    ) -> io::Result<()> {
        let mut taken = 0;
        loop {
            let mut rest = &self.input[..];
            loop {
                if let count @ 1.. = self.link_bytes_due.min(rest.len()) {
                    take(Record::Link, &rest[..count]);
                    (self.link_bytes_due, rest) = (self.link_bytes_due - count, &rest[count..]);
                }
                let Some((&[kind, a, b, c], after)) = rest.split_first_chunk::<HEADER>() else {
                    break;
                };
                let length = u32::from_be_bytes([0, a, b, c]) as usize;
                let known = [Record::Link, Record::Reports].get(usize::from(kind));
                match (
                    known.ok_or(ErrorKind::InvalidData)?,
                    after.split_at_checked(length),
                ) {
                    (Record::Link, _) => (self.link_bytes_due, rest) = (length, after),
                    (Record::Reports, Some((body, after))) => {
                        take(Record::Reports, body);
                        rest = after;
                    }
                    (Record::Reports, None) => break,
                }
            }
            taken += self.input.drain(..self.input.len() - rest.len()).len();
            self.has_more = taken >= BATCH;
            if self.has_more {
                return Ok(());
            }
            if !self.read_once()? {
                return self.check_deadline(now);
            }
            self.deadline = now + SILENCE_LIMIT;
        }
    }

    /// Queues a record, whose body is under 16 MiB.
    pub(super) fn send(&mut self, kind: Record, body: &[u8]) {
        self.output.extend_from_slice(&header(kind, body.len()));
        self.output.extend_from_slice(body);
    }

    /// Writes bytes of the link layer, and queues what the socket does not take at once.
    pub(super) fn send_link_bytes(&mut self, pieces: &[Vec<u8>]) {
        let bodies = pieces.iter().flat_map(|piece| piece.chunks(BATCH));
        let records: Vec<_> = (bodies.map(|it| (header(Record::Link, it.len()), it))).collect();
        let slices = records
            .iter()
            .flat_map(|(header, body)| [&header[..], body]);
        let mut slices: Vec<_> = slices.map(IoSlice::new).collect();
        let mut unsent = &mut slices[..];
        if self.output.is_empty() {
            // An error shows again in `flush`.
            let control = &mut SendAncillaryBuffer::default();
            let written = sendmsg(&self.stream, unsent, control, SendFlags::NOSIGNAL);
            IoSlice::advance_slices(&mut unsent, written.unwrap_or(0));
        }
        (unsent.iter()).for_each(|slice| self.output.extend_from_slice(slice));
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        pioneer_rig::write_some(&mut self.stream, &mut self.output)
    }

    /// Says whether there was anything to read.
    fn read_once(&mut self) -> io::Result<bool> {
        let read = match &self.handshake {
            // What follows a handshake may be for a rank, so it must stay in the socket.
            Some(handshake) => {
                let mut buffer = vec![0; handshake.next_length() - self.input.len()];
                let read = rustix::io::read(&self.stream, &mut buffer);
                read.inspect(|&count| self.input.extend(&buffer[..count]))
            }
            None => {
                // Room for one batch, or for more of a record that is longer.
                let is_full = self.input.len() >= BATCH;
                let room = if is_full {
                    BATCH
                } else {
                    BATCH - self.input.len()
                };
                self.input.reserve_exact(room);
                rustix::io::read(&self.stream, spare_capacity(&mut self.input))
            }
        };
        match read.map_err(io::Error::from) {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) => Err(error),
        }
    }

    fn check_deadline(&self, now: Instant) -> io::Result<()> {
        if now < self.deadline {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::TimedOut, "it stayed silent"))
    }
}

fn header(kind: Record, length: usize) -> [u8; HEADER] {
    let [_, a, b, c] = (length as u32).to_be_bytes();
    [kind as u8, a, b, c]
}
