//! Servicing a board over the fabric: how it started, how it last crashed, its log, and updates.
//!
//! These messages travel as [`Query::Board`](crate::management::Query::Board) and its reply. A
//! switch that is no board answers `Unsupported`. A board whose image predates them drops
//! them, even those that are for another switch.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::PortId;

/// Names an image: the CRC-32 of its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BuildId(pub u32);

/// A piece of an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Block([[u8; 32]; Block::LEN / 32]);

/// What a manager asks of a board. Each is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum BoardQuery {
    /// Asks for [`BoardReply::Status`].
    Status,
    /// Asks for [`BoardReply::Crash`].
    Crash,
    /// Asks for [`BoardReply::Log`], from this many bytes after the log's beginning.
    Log(u32),
    /// Asks for [`BoardReply::Uart`].
    Uart(PortId),
    /// Takes a step of an update. The answer is [`BoardReply::Update`].
    Update(UpdateStep),
}

/// What a board answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum BoardReply {
    /// What it runs, and since when.
    Status(Status),
    /// Its last crash since it got power.
    Crash(Option<Crash>),
    /// A piece of its log, in `defmt`'s encoding.
    Log {
        /// As [`Status::start_id`]. The log begins anew at each start.
        start_id: u32,
        /// Where `bytes` lie in the log. It is past what was asked for if that is overwritten.
        offset: u32,
        /// Empty if there is no more.
        bytes: heapless::Vec<u8, { Block::LEN }, u8>,
    },
    /// What one port has lost since the board started.
    Uart(UartCounters),
    /// How an update stands.
    Update(UpdateState),
}

/// What a board runs, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Status {
    /// The image that it runs.
    pub build: BuildId,
    /// Whether it will go on running that.
    pub standing: Standing,
    /// Whether it has a key, without which it takes no update.
    pub has_key: bool,
    /// Why it last started.
    pub reset: ResetCause,
    /// How often it has started since it got power.
    pub starts: u32,
    /// A random number, drawn at each start.
    pub start_id: u32,
    /// The seconds since it started.
    pub uptime: u32,
}

/// Whether a board will go on running its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Standing {
    /// It will.
    Settled,
    /// It returns to the image before at its next start, unless it gets [`UpdateStep::Confirm`].
    OnTrial,
    /// It will, having returned to it when this image failed its trial or kept crashing.
    RolledBack(BuildId),
}

/// Why a chip started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ResetCause {
    /// The chip does not say.
    Unknown,
    /// It got power.
    PowerOn,
    /// Its supply sagged.
    BrownOut,
    /// Its reset pin was pulled.
    Pin,
    /// The firmware or a probe asked for it.
    Software,
    /// The firmware had crashed or hung.
    Watchdog,
}

/// How and where the firmware crashed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Crash {
    /// What happened.
    pub kind: CrashKind,
    /// The image that crashed, or 0 if it hung before it had noted its id.
    pub build: BuildId,
    /// The [`Status::starts`] of that time.
    pub start: u32,
    /// The address of the instruction, or 0 if it is not known.
    pub address: u32,
    /// The link register, which often holds where the last call returns to.
    pub link: u32,
    /// The end of a panic's path.
    pub file: heapless::String<{ Crash::FILE_LEN }>,
    /// A panic's line.
    pub line: u32,
}

/// The kinds of [`Crash`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum CrashKind {
    /// The firmware found itself in a state that it cannot be in.
    Panic,
    /// The core could not carry out an instruction.
    HardFault,
    /// The watchdog was not fed.
    Hang,
}

/// What a port has lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct UartCounters {
    /// Times that bytes were lost because the firmware or the DMA took them too late.
    pub overruns: u32,
    /// Bytes with noise or without a stop bit, as from a bad wire or another baud rate.
    pub line_errors: u32,
}

/// A step of an update, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum UpdateStep {
    /// Only asks how it stands.
    Look,
    /// Starts one, with the image's signed manifest. That of the update under way changes nothing.
    Offer(Block),
    /// Gives the image's bytes at this offset. Any but the next that is wanted is ignored.
    Write(u32, Block),
    /// Has a board that is [`UpdateState::Ready`] restart, and try the image.
    Restart,
    /// Has a board keep this image, if that is on trial, has run for some seconds and has its key.
    Confirm(BuildId),
}

/// How an update stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum UpdateState {
    /// None has been offered since the board started.
    Idle,
    /// The board is checking or erasing. It may be silent for seconds.
    Busy,
    /// It wants the bytes at this offset.
    Wants(u32),
    /// The image is stored, and gets its trial at the next start.
    Ready,
    /// The update has ended, and the board keeps its image.
    Refused(Refusal),
}

/// Why a board refused an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal {
    /// It has no key.
    #[error("it has no update key, so it takes no update")]
    NoKey,
    /// The signature is not that of its key.
    #[error("the image is not signed with the key that the board was flashed with")]
    Signature,
    /// The manifest names another kind of board, or is of another version.
    #[error("the image is for another kind of board")]
    Foreign,
    /// The image is empty or too long.
    #[error("the image does not fit the board's flash")]
    Length,
    /// The bytes are not those that the manifest describes.
    #[error("the image that arrived is not the one that was signed")]
    Digest,
    /// The last update has been neither confirmed nor rolled back.
    #[error("its last update is still on trial; try again in a few seconds")]
    OnTrial,
    /// The flash reported an error, or does not hold what was written.
    #[error("its flash cannot be written")]
    Flash,
}

impl Block {
    /// How many bytes it holds.
    pub const LEN: usize = 128;

    /// As many of `bytes` as fit, and then ones, as in erased flash.
    pub fn new(bytes: &[u8]) -> Self {
        let mut block = Self([[0xFF; _]; _]);
        let len = bytes.len().min(Self::LEN);
        block.0.as_flattened_mut()[..len].copy_from_slice(&bytes[..len]);
        block
    }

    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }
}

impl Crash {
    /// The most bytes of [`Crash::file`].
    pub const FILE_LEN: usize = 64;
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}
