//! How a rank gets its NIC: one request and one answer on the fabric's socket.
//!
//! The socket then stays open, so that each side notices the other's end. It carries nothing more but
//! the rank's TCP connections.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use pioneer_protocol::HostId;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};

use crate::shared::Memory;
use crate::shared::layout::{Inbox, NicMemory, Outgoing, PeerState, Row};
use crate::shared::mapping::Mapping;
use crate::shared::memory::{Dimensions, MOST_FILES};
use crate::shared::sync::Fences;

/// Raise this whenever the meaning of the shared memory changes.
const LAYOUT_VERSION: usize = 3;
/// Both sides must agree on this. The offsets catch most changes that forgot the version.
const LAYOUT: u32 = digest(&[
    LAYOUT_VERSION,
    offset_of!(NicMemory, mailbox),
    offset_of!(NicMemory, engine.backlog),
    offset_of!(NicMemory, bar),
    offset_of!(Inbox, losses),
    offset_of!(PeerState, rejected_destination),
    Row::bytes(1),
    offset_of!(Outgoing, queues),
    size_of::<NicMemory>(),
    size_of::<Outgoing>(),
]);

const fn digest(numbers: &[usize]) -> u32 {
    match numbers {
        [first, rest @ ..] => digest(rest).wrapping_mul(0x0100_0193) ^ *first as u32,
        [] => 0,
    }
}

/// The verdict, the number of hosts, and the length of the longest file.
const ANSWER_BYTES: usize = 13;
/// A rank of any version reads at least this much of an answer, and a refusal's reason follows it.
const REFUSAL_BYTES: usize = 5;
const REFUSED: u8 = 0;
const SYMMETRIC_FENCES: u8 = 1;
const ASYMMETRIC_FENCES: u8 = 2;

/// How much a process minds which host it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostChoice {
    /// Its peers look for it on the host that it names.
    Exact,
    /// It takes a free host if another process has had that one.
    Preferred,
    /// As `Preferred`, and the job that has spawned it cannot go on without it.
    Spawned,
}

/// Who steps a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stepping {
    /// The rank, inside its library calls, and the fabric while the rank makes none.
    Inline,
    /// The fabric alone, as if the NIC were hardware. It reaches registered memory only.
    Fabric,
}

/// A rank's request for a NIC.
#[derive(Clone, Copy, Debug)]
pub struct AttachRequest {
    /// Whose NIC.
    pub host: HostId,
    /// Who will step it.
    pub stepping: Stepping,
    /// How many ranks its job has, or zero if its launcher does not say.
    pub ranks: u32,
    /// Whether another host's NIC would do.
    pub choice: HostChoice,
}

impl AttachRequest {
    /// The length of a request on the socket.
    pub const BYTES: usize = 13;

    /// Reads a request. Fails, with a reason for [`refuse`], if the rank was built for another
    /// layout of the shared memory.
    pub fn decode(bytes: [u8; Self::BYTES]) -> Result<Self, String> {
        let [a, b, c, d, e, f, g, h, options, ranks @ ..] = bytes;
        if u32::from_le_bytes([a, b, c, d]) != LAYOUT {
            return Err(
                "the program was built with another version of Pioneer than this \
                        `pioneer`; rebuild it, or run it with its own version"
                    .into(),
            );
        }
        Ok(Self {
            host: HostId(u32::from_le_bytes([e, f, g, h])),
            ranks: u32::from_le_bytes(ranks),
            choice: match options >> 1 {
                0 => HostChoice::Exact,
                1 => HostChoice::Preferred,
                _ => HostChoice::Spawned,
            },
            stepping: match options & 1 {
                0 => Stepping::Fabric,
                _ => Stepping::Inline,
            },
        })
    }

    /// Asks the fabric at `socket`, and maps what it answers with: the memory, and for a NIC that
    /// the fabric steps its registered memory. `host` becomes the one that the fabric has chosen.
    pub(crate) fn send(
        &mut self,
        socket: &Path,
    ) -> io::Result<(UnixStream, Memory, Option<Mapping>)> {
        let stream = UnixStream::connect(socket)?;
        let is_inline = self.stepping == Stepping::Inline;
        let options = [u8::from(is_inline) | (self.choice as u8) << 1];
        let request = [
            &LAYOUT.to_le_bytes()[..],
            &self.host.0.to_le_bytes(),
            &options,
            &self.ranks.to_le_bytes(),
        ]
        .concat();
        retry_on_intr(|| send(&stream, &request, SendFlags::NOSIGNAL))?;

        let mut answer = [0; ANSWER_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut answer)];
            recvmsg(&stream, buffers, &mut control, flags)
        })?;
        let [verdict, a, b, c, d, longest_file @ ..] = answer;
        if verdict == REFUSED && received.bytes > REFUSAL_BYTES {
            let start = &answer[REFUSAL_BYTES..received.bytes];
            return Err(io::Error::other(io::read_to_string(start.chain(&stream))?));
        } else if received.bytes < answer.len() {
            return Err(io::Error::other("it closed the connection"));
        }
        let files: Vec<OwnedFd> = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
            _ => Vec::new(),
        };
        let fences = match verdict {
            ASYMMETRIC_FENCES => Fences::among_asymmetric(),
            _ => Fences::SYMMETRIC,
        };
        if self.choice != HostChoice::Exact {
            let mut host = [0; 4];
            (&stream).read_exact(&mut host)?;
            self.host = HostId(u32::from_le_bytes(host));
        }
        let dimensions = Dimensions {
            hosts: u32::from_le_bytes([a, b, c, d]) as usize,
            longest_file: u64::from_le_bytes(longest_file) as usize,
        };
        if self.host.index() >= dimensions.hosts {
            return Err(io::Error::other("it has no such host"));
        }
        let files = &mut files.into_iter();
        let memory = Memory::open(files, dimensions, self.host, fences)?;
        let registered = files.next().map(|file| Mapping::whole(&file.into()));
        Ok((stream, memory, registered.transpose()?))
    }
}

/// Answers the request of `host`'s rank with the shared memory.
pub(crate) fn admit(
    rank: impl AsFd,
    memory: &Memory,
    host: HostId,
    registered: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let verdict = match memory.shared().fences.are_asymmetric() {
        true => ASYMMETRIC_FENCES,
        false => SYMMETRIC_FENCES,
    };
    let answer = [
        &[verdict][..],
        &(memory.dimensions.hosts as u32).to_le_bytes(),
        &(memory.dimensions.longest_file as u64).to_le_bytes(),
    ]
    .concat();
    let mut files = memory.files(host);
    files.extend(registered);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let answer = [IoSlice::new(&answer)];
    sendmsg(rank, &answer, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Ends the answer to a request that leaves a choice, with the host that it has been given.
pub(crate) fn name_host(rank: impl AsFd, request: AttachRequest) -> io::Result<()> {
    if request.choice != HostChoice::Exact {
        send(rank, &request.host.0.to_le_bytes(), SendFlags::NOSIGNAL)?;
    }
    Ok(())
}

/// Answers a request with the reason why it is refused, and hangs up.
pub fn refuse(rank: impl AsFd, reason: &str) {
    let answer = [&[REFUSED; REFUSAL_BYTES], reason.as_bytes()].concat();
    // A rank that has gone needs no reason.
    let _ = send(rank, &answer, SendFlags::NOSIGNAL);
}

/// Goes with a TCP connection that the fabric sends a rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handover {
    pub(crate) peer: HostId,
    pub(crate) generation: u32,
}

impl Handover {
    /// Says whether it went. It does not if the rank has many others yet to take, or has ended.
    pub(crate) fn send(self, rank: BorrowedFd<'_>, connection: BorrowedFd<'_>) -> bool {
        let (bytes, files) = (
            [self.peer.0, self.generation].map(u32::to_le_bytes),
            [connection],
        );
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        sendmsg(
            rank,
            &[IoSlice::new(bytes.as_flattened())],
            &mut control,
            flags,
        )
        .is_ok()
    }

    /// The next one, if it has come. Its connection is missing if this process is out of descriptors.
    pub(crate) fn receive(fabric: BorrowedFd<'_>) -> Option<(Self, Option<OwnedFd>)> {
        let mut bytes = [[0; 4]; 2];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(bytes.as_flattened_mut())];
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        let received = recvmsg(fabric, buffers, &mut control, flags).ok()?;
        let connection = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next(),
            _ => None,
        };
        let [peer, generation] = bytes.map(u32::from_le_bytes);
        let peer = HostId(peer);
        (received.bytes > 0).then_some((Self { peer, generation }, connection))
    }
}
