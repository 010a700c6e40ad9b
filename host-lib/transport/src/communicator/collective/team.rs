//! The exchanges of one collective, and how a failure propagates through them.

use std::iter;

use crate::communicator::data::element_size;
use crate::communicator::lend::Outgoing;
use crate::communicator::progress::{Outcome, Progress, WaitPolicy};
use crate::communicator::{Communicator, Error, Rank, Tag, space};
use crate::{Envelope, Failure, Selector};

/// The bit of a message's tag that says that its sender follows the schedule for long data.
const LONG: Tag = 1;

#[derive(Clone, Copy)]
pub(super) enum Call {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Reduce,
    AllGather,
    AllReduce,
    AllToAll,
}

/// What a rank that has failed sends in place of data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Mismatch(Rank),
    Exited(Rank),
    Unreachable(Rank),
}

impl Fault {
    fn encode(self) -> u32 {
        match self {
            Self::Mismatch(rank) => (rank as u32) << 2,
            Self::Exited(rank) => (rank as u32) << 2 | 1,
            Self::Unreachable(rank) => (rank as u32) << 2 | 2,
        }
    }

    fn decode(word: u32) -> Self {
        let rank = (word >> 2) as Rank;
        match word & 3 {
            0 => Self::Mismatch(rank),
            1 => Self::Exited(rank),
            _ => Self::Unreachable(rank),
        }
    }
}

/// One rank's part in one collective.
pub(super) struct Team<'a> {
    communicator: &'a Communicator,
    pub(super) rank: Rank,
    pub(super) size: usize,
    /// A digest of the arguments that all ranks must share. Every message carries it.
    signature: Tag,
    /// Whether this rank follows the schedule for long data.
    pub(super) is_long: bool,
    /// Whether the sender of the last message received does.
    pub(super) partner_is_long: Option<bool>,
    fault: Option<Fault>,
    error: Option<Error>,
}

impl<'a> Team<'a> {
    #[inline]
    pub(super) fn new<T>(
        communicator: &'a Communicator,
        call: Call,
        root: Rank,
        count: usize,
    ) -> Result<Self, Error> {
        communicator.host_of(root)?;
        let mix = |digest: u64, word| (digest ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let arguments = [call as usize, root, element_size::<T>(), count];
        Ok(Self {
            communicator,
            rank: communicator.rank(),
            size: communicator.size(),
            signature: (arguments.into_iter().fold(1, mix) >> Tag::BITS) as Tag & !LONG,
            is_long: false,
            partner_is_long: None,
            fault: None,
            error: None,
        })
    }

    /// Says whether a buffer has the length that it needs, and fails the collective if not.
    pub(super) fn check_length(&mut self, length: usize, expected: usize) -> bool {
        if length != expected {
            self.fail(
                Fault::Mismatch(self.rank),
                Error::BufferLength { length, expected },
            );
        }
        length == expected
    }

    /// As [`Team::check_length`], for a buffer that the root must give and no other rank may.
    pub(super) fn check_root<T>(
        &mut self,
        root: Rank,
        buffer: Option<&[T]>,
        expected: usize,
    ) -> bool {
        if buffer.is_some() != (self.rank == root) {
            self.fail(Fault::Mismatch(self.rank), Error::WrongRoot { root });
            return false;
        }
        buffer.is_none_or(|buffer| self.check_length(buffer.len(), expected))
    }

    /// Whether no failure has happened here or been reported by a partner.
    pub(super) fn is_ok(&self) -> bool {
        self.fault.is_none()
    }

    /// Whether no mismatch is known. Every rank has the same answer after a schedule in which each
    /// receives, directly or not, from all the others.
    pub(super) fn is_agreed(&self) -> bool {
        !matches!(self.fault, Some(Fault::Mismatch(_)))
    }

    pub(super) fn finish(self) -> Result<(), Error> {
        self.error.map_or(Ok(()), Err)
    }

    /// The rank that is `distance` places on, round the ring of ranks.
    pub(super) fn ahead(&self, distance: usize) -> Rank {
        (self.rank + distance) % self.size
    }

    pub(super) fn behind(&self, distance: usize) -> Rank {
        self.ahead(self.size - distance)
    }

    /// The powers of two below the number of ranks.
    pub(super) fn doublings(&self) -> impl Iterator<Item = usize> + use<> {
        let size = self.size;
        iter::successors(Some(1), |distance| Some(2 * distance)).take_while(move |&d| d < size)
    }

    /// The dissemination barrier.
    pub(super) fn barrier(&mut self) {
        for distance in self.doublings() {
            self.swap(self.ahead(distance), &[], self.behind(distance), &mut []);
        }
    }

    pub(super) fn send(&mut self, to: Rank, bytes: &[u8]) {
        self.exchange(Some((to, bytes)), None);
    }

    pub(super) fn receive(&mut self, from: Rank, buffer: &mut [u8]) {
        self.exchange(None, Some((from, buffer)));
    }

    pub(super) fn swap(&mut self, to: Rank, bytes: &[u8], from: Rank, buffer: &mut [u8]) {
        self.exchange(Some((to, bytes)), Some((from, buffer)));
    }

    /// Sends and receives at once.
    pub(super) fn exchange(
        &mut self,
        send: Option<(Rank, &[u8])>,
        receive: Option<(Rank, &mut [u8])>,
    ) {
        let communicator = self.communicator;
        let progress = &mut *communicator.progress().borrow_mut();
        let message = send.map(|(to, bytes)| (to, self.message(to, bytes)));
        let receive = |progress: &mut Progress| {
            let (from, buffer) = receive?;
            let selector = Selector {
                space: space::COLLECTIVES,
                source: Some(communicator.hosts[from]),
                tag: communicator.endpoint_tag(0),
                ignore: Tag::MAX.into(),
            };
            Some((
                from,
                progress.receive(selector, buffer, WaitPolicy::Forever),
            ))
        };
        let (lost, received) = match message {
            Some((to, message)) if !progress.try_inject(&message) => {
                let (sent, received) = progress.send_while(message, WaitPolicy::Forever, receive);
                (sent.error.map(|cause| (to, cause)), received)
            }
            _ => (None, receive(progress)),
        };
        if let Some((from, outcome)) = received {
            self.check_received(from, outcome);
        }
        if let Some((to, cause)) = lost {
            self.lose(to, cause);
        }
    }

    fn message<'b>(&self, to: Rank, bytes: &'b [u8]) -> Outgoing<'b> {
        let tag = self.signature | if self.is_long { LONG } else { 0 };
        Outgoing {
            to: self.communicator.hosts[to],
            envelope: Envelope {
                space: space::COLLECTIVES,
                tag: self.communicator.endpoint_tag(tag),
                data: self.fault.map(Fault::encode),
            },
            bytes: if self.is_ok() { bytes } else { &[] },
        }
    }

    fn check_received(&mut self, from: Rank, Outcome { status, error }: Outcome) {
        if let Some(cause) = error.filter(|&cause| cause != Failure::Truncated) {
            return self.lose(from, cause);
        }
        let tag = status.tag as Tag;
        self.partner_is_long = Some(tag & LONG != 0);
        if let Some(fault) = status.data.map(Fault::decode) {
            self.fail_with(fault);
        }
        if tag & !LONG != self.signature || error.is_some() {
            self.fail_with(Fault::Mismatch(self.rank));
        }
    }

    #[cold]
    fn fail_with(&mut self, fault: Fault) {
        let lost = |rank: Rank, cause: fn(_) -> Failure| {
            let cause = cause(self.communicator.hosts[rank]);
            Error::Lost { rank, cause }
        };
        let error = match fault {
            Fault::Mismatch(rank) => Error::Mismatch { rank },
            Fault::Exited(rank) => lost(rank, Failure::PeerExited),
            Fault::Unreachable(rank) => lost(rank, Failure::Unreachable),
        };
        self.fail(fault, error);
    }

    #[cold]
    fn lose(&mut self, rank: Rank, cause: Failure) {
        let fault = match cause {
            Failure::PeerExited(_) => Fault::Exited(rank),
            _ => Fault::Unreachable(rank),
        };
        self.fail(fault, Error::Lost { rank, cause });
    }

    #[cold]
    fn fail(&mut self, fault: Fault, error: Error) {
        // Only the first fault is passed on, except that a mismatch replaces a loss: ranks choose
        // their next schedule by `is_agreed`, so all of them must learn of it.
        if self.is_ok() || (self.is_agreed() && matches!(fault, Fault::Mismatch(_))) {
            self.fault = Some(fault);
        }
        self.error.get_or_insert(error);
    }
}
