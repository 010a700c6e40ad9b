//! The manager's side of an update.

use std::time::{Duration, Instant};

use pioneer_protocol::service::{
    Block, BoardQuery, BoardReply, BuildId, Crash, Refusal, Standing, UpdateState, UpdateStep,
};
use pioneer_update::{Updater, manifest};

use super::{RemoteBoard, UpdateKey};
use crate::{BoardError, Image};

/// As many as a board's link has room for, on its way to the next board.
const BLOCKS_IN_FLIGHT: usize = 3;
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// A board that answers, but gets no further for so long, is given up.
const PROGRESS_WITHIN: Duration = Duration::from_secs(300);

/// The part of an image that an update replaces, with its manifest.
pub struct SignedImage {
    bytes: Vec<u8>,
    manifest: Block,
}

impl SignedImage {
    /// Signs an image.
    ///
    /// # Errors
    ///
    /// If the image has no boot loader, and so cannot run behind one.
    pub fn new(image: &Image, key: &UpdateKey) -> Result<Self, BoardError> {
        let bytes = image.application().ok_or_else(|| {
            let cause = "this image is too old for an update; only `pioneer flash` can write it";
            BoardError::new(image.path().display(), cause)
        })?;
        let manifest = manifest::sign(&bytes, &manifest::STM32F405, &key.0.sk);
        Ok(Self { bytes, manifest })
    }

    /// How many bytes a board is sent.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its id.
    pub fn build(&self) -> BuildId {
        BuildId(pioneer_update::checksum(&self.bytes))
    }
}

/// How far an update has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The board checks the signature, and erases its spare slot.
    Preparing,
    /// It has so many bytes.
    Sending(usize),
    /// It restarts with the new image, and brings its links up.
    Trying,
}

/// How an update has ended. The board runs the new image only if it was installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The board keeps the new image.
    Installed,
    /// The board did not take it.
    Refused(Refusal),
    /// The board restarted before it had all of it.
    Interrupted,
    /// It failed its trial, with this crash if it had one.
    RolledBack(Option<Crash>),
}

impl RemoteBoard<'_> {
    /// Sends the image, has the board try it, and confirms it once it has run for a while, can take
    /// another update, and has every link to another switch back. If this is cut short at any point,
    /// the board runs its old image or the new.
    pub fn update(
        &mut self,
        image: &SignedImage,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Outcome, BoardError> {
        report(Progress::Preparing);
        let (mut state, mut since) = (
            self.step(&[UpdateStep::Offer(image.manifest)])?,
            Instant::now(),
        );
        loop {
            let next = match state {
                UpdateState::Ready => break,
                UpdateState::Refused(refusal) => return Ok(Outcome::Refused(refusal)),
                UpdateState::Idle => return Ok(Outcome::Interrupted),
                UpdateState::Wants(offset) => {
                    report(Progress::Sending(offset as usize));
                    self.send_blocks(&image.bytes, offset)?
                }
                _ => {
                    self.wait(POLL_PERIOD)?;
                    self.step(&[UpdateStep::Look])?
                }
            };
            if std::mem::replace(&mut state, next) != next {
                since = Instant::now();
            }
            self.check_progress(since)?;
        }
        report(Progress::Trying);
        self.try_out(image.build())
    }

    fn send_blocks(&mut self, image: &[u8], offset: u32) -> Result<UpdateState, BoardError> {
        let rest = image
            .get(offset as usize..)
            .ok_or_else(|| self.confused())?;
        let blocks = (offset..).step_by(Block::LEN).zip(rest.chunks(Block::LEN));
        let writes = blocks.map(|(offset, bytes)| UpdateStep::Write(offset, Block::new(bytes)));
        // The short query at the end is answered even when a full link drops a block.
        let steps: Vec<_> = writes
            .take(BLOCKS_IN_FLIGHT)
            .chain([UpdateStep::Look])
            .collect();
        self.step(&steps)
    }

    fn try_out(&mut self, build: BuildId) -> Result<Outcome, BoardError> {
        let (trunks, before, since) = (self.trunks()?, self.status()?, Instant::now());
        while self.step(&[UpdateStep::Restart])? == UpdateState::Ready {
            self.wait(POLL_PERIOD)?;
            self.check_progress(since)?;
        }
        let mut was_tried = false;
        loop {
            let status = self.status()?;
            was_tried |= status.standing == Standing::OnTrial;
            // The image checks these too, but it is the one that may be faulty.
            let is_fit =
                status.has_key && u64::from(status.uptime) >= Updater::LEAST_UPTIME.as_secs();
            match status.standing {
                Standing::Settled if status.build == build && was_tried => {
                    return Ok(Outcome::Installed);
                }
                Standing::OnTrial
                    if status.build == build && is_fit && self.trunks()?.is_superset(&trunks) =>
                {
                    self.step(&[UpdateStep::Confirm(build)])?;
                }
                // The trial runs out by itself.
                Standing::OnTrial => self.wait(POLL_PERIOD)?,
                Standing::RolledBack(failed) if failed == build => {
                    let crash = self.crash()?;
                    let is_of_trial = |crash: &Crash| {
                        crash.start >= before.starts && [build, BuildId(0)].contains(&crash.build)
                    };
                    return Ok(Outcome::RolledBack(crash.filter(is_of_trial)));
                }
                _ => return Ok(Outcome::Interrupted),
            }
            self.check_progress(since)?;
        }
    }

    fn step(&mut self, steps: &[UpdateStep]) -> Result<UpdateState, BoardError> {
        let queries: Vec<_> = steps.iter().copied().map(BoardQuery::Update).collect();
        match self.ask_board(&queries)? {
            BoardReply::Update(state) => Ok(state),
            _ => Err(self.confused()),
        }
    }

    fn check_progress(&self, since: Instant) -> Result<(), BoardError> {
        match since.elapsed() < PROGRESS_WITHIN {
            true => Ok(()),
            false => Err(self.failure("the update gets no further; is another under way?")),
        }
    }
}
