//! The running firmware's part: it takes an image into the spare slot, and confirms its own trial.

use core::time::Duration;

use ed25519_compact::PublicKey;
use pioneer_protocol::Instant;
use pioneer_protocol::service::{Block, BuildId, Refusal, Standing, UpdateState, UpdateStep};

use crate::checksum;
use crate::flash::{self, Area, Flash, FlashError};
use crate::manifest::{self, Manifest, Target};
use crate::slot::{self, IMAGE_AT, Mark, Slot, State};

/// Long enough for the answer to [`UpdateStep::Restart`] to leave.
const RESTART_DELAY: Duration = Duration::from_millis(50);

/// The updates of one board.
///
/// [`step`](Self::step) is quick. What takes long is left to [`work`](Self::work), a piece at a
/// time, so that the switch runs in between.
pub struct Updater {
    target: Target,
    key: Option<PublicKey>,
    build: BuildId,
    image_len: usize,
    standing: Standing,
    /// The slot of the running image. An image that a probe wrote has none at first.
    own: Option<Slot>,
    offer: Block,
    phase: Phase,
    restart_at: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Verifying,
    /// Copying the running image to a slot, to have something to return to. So many bytes are done.
    Saving(Manifest, usize),
    Erasing(Manifest),
    Receiving(Manifest, usize),
    Checking(Manifest),
    Ready,
    Refused(Refusal),
}

impl From<FlashError> for Refusal {
    fn from(_: FlashError) -> Self {
        Self::Flash
    }
}

impl Updater {
    /// How long after its start an image on trial gives up waiting to be confirmed.
    pub const TRIAL: Duration = Duration::from_secs(10);
    /// How long it must have run before it can be confirmed.
    pub const LEAST_UPTIME: Duration = Duration::from_secs(3);

    /// For firmware that has just started, and fills `image_len` bytes of [`Area::Run`].
    ///
    /// # Panics
    ///
    /// If that area is shorter.
    pub fn new(
        flash: &impl Flash,
        target: Target,
        key: Option<PublicKey>,
        image_len: usize,
    ) -> Self {
        let (mut own, mut standing) = (None, Standing::Settled);
        for slot in Slot::all(flash) {
            let image = &flash.read(slot.area)[IMAGE_AT..][..slot.len];
            match slot.state {
                State::OnTrial | State::Confirmed if flash.read(Area::Run).starts_with(image) => {
                    own = Some(slot);
                    break;
                }
                State::OnTrial | State::Failed => {
                    standing = Standing::RolledBack(BuildId(slot.build))
                }
                State::Untried | State::Confirmed => {}
            }
        }
        let is_on_trial = own.is_some_and(|slot| slot.state == State::OnTrial);
        let build = own.map_or_else(
            || checksum(&flash.read(Area::Run)[..image_len]),
            |slot| slot.build,
        );
        Self {
            target,
            key,
            build: BuildId(build),
            image_len,
            standing: if is_on_trial {
                Standing::OnTrial
            } else {
                standing
            },
            own,
            offer: Block::new(&[]),
            phase: Phase::Idle,
            restart_at: is_on_trial.then_some(Instant::ZERO + Self::TRIAL),
        }
    }

    /// The running image.
    pub fn build(&self) -> BuildId {
        self.build
    }

    /// Whether that will go on running.
    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// Whether the board takes updates.
    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Whether the board must restart now: to try an image, or because its own trial has run out.
    pub fn must_restart(&self, now: Instant) -> bool {
        self.restart_at.is_some_and(|at| at <= now)
    }

    /// How the update stands. While it is [`UpdateState::Busy`], call [`work`](Self::work).
    pub fn state(&self) -> UpdateState {
        match self.phase {
            Phase::Idle => UpdateState::Idle,
            Phase::Receiving(_, done) => UpdateState::Wants(done as u32),
            Phase::Ready => UpdateState::Ready,
            Phase::Refused(refusal) => UpdateState::Refused(refusal),
            _ => UpdateState::Busy,
        }
    }

    /// Takes a step that the manager asks for.
    pub fn step(&mut self, flash: &mut impl Flash, now: Instant, step: &UpdateStep) -> UpdateState {
        let is_on_trial = self.standing == Standing::OnTrial;
        // Without its key it could never be replaced.
        let has_passed = now >= Instant::ZERO + Self::LEAST_UPTIME && self.has_key();
        let next = match (step, self.phase) {
            (UpdateStep::Offer(_), _) if is_on_trial => Err(Refusal::OnTrial),
            (UpdateStep::Offer(offer), phase)
                if *offer != self.offer || matches!(phase, Phase::Idle | Phase::Refused(_)) =>
            {
                self.offer = *offer;
                Ok(Phase::Verifying)
            }
            (UpdateStep::Write(offset, block), Phase::Receiving(manifest, done))
                if *offset as usize == done =>
            {
                self.receive(flash, manifest, done, block)
            }
            (UpdateStep::Restart, Phase::Ready) => {
                self.restart_at.get_or_insert(now + RESTART_DELAY);
                Ok(Phase::Ready)
            }
            (UpdateStep::Confirm(build), _)
                if is_on_trial && has_passed && *build == self.build =>
            {
                self.confirm(flash)
            }
            (_, phase) => Ok(phase),
        };
        self.phase = next.unwrap_or_else(Phase::Refused);
        self.state()
    }

    /// Does the next piece of work, which may take as long as erasing a slot.
    pub fn work(&mut self, flash: &mut impl Flash) {
        let next = match self.phase {
            Phase::Verifying => self.verify(flash),
            Phase::Saving(manifest, done) => self.save(flash, manifest, done),
            Phase::Erasing(manifest) => self.erase(flash, manifest),
            Phase::Checking(manifest) => self.check(flash, manifest),
            phase => Ok(phase),
        };
        self.phase = next.unwrap_or_else(Phase::Refused);
    }

    fn spare(&self) -> Area {
        match self.own {
            Some(Slot {
                area: Area::SlotA, ..
            }) => Area::SlotB,
            _ => Area::SlotA,
        }
    }

    fn verify(&self, flash: &impl Flash) -> Result<Phase, Refusal> {
        let key = self.key.as_ref().ok_or(Refusal::NoKey)?;
        let manifest = manifest::verify(&self.offer, &self.target, key)?;
        match self.own {
            _ if !slot::fits(flash, manifest.len) => Err(Refusal::Length),
            None => Ok(Phase::Saving(manifest, 0)),
            Some(_) => Ok(Phase::Erasing(manifest)),
        }
    }

    fn save(
        &mut self,
        flash: &mut impl Flash,
        manifest: Manifest,
        done: usize,
    ) -> Result<Phase, Refusal> {
        let (area, len) = (self.spare(), self.image_len);
        if done == 0 {
            slot::erase(flash, area)?;
        }
        if done < len {
            let count = flash::copy(flash, (Area::Run, done..len), (area, IMAGE_AT + done))?;
            return Ok(Phase::Saving(manifest, done + count));
        }
        let newest = Slot::all(flash).next();
        slot::mark(flash, area, Mark::Confirmed)?;
        slot::seal(flash, area, newest.map_or(0, |slot| slot.sequence) + 1, len)?;
        self.own = Some(
            Slot::all(flash)
                .find(|slot| slot.area == area)
                .ok_or(Refusal::Flash)?,
        );
        Ok(Phase::Erasing(manifest))
    }

    fn erase(&mut self, flash: &mut impl Flash, manifest: Manifest) -> Result<Phase, Refusal> {
        // A mark that a power cut left weak must not fade once its slot is the only one.
        self.confirm(flash)?;
        slot::erase(flash, self.spare())?;
        Ok(Phase::Receiving(manifest, 0))
    }

    fn receive(
        &self,
        flash: &mut impl Flash,
        manifest: Manifest,
        done: usize,
        block: &Block,
    ) -> Result<Phase, Refusal> {
        let bytes = &block.as_bytes()[..Block::LEN.min(manifest.len - done)];
        flash::write(flash, self.spare(), IMAGE_AT + done, bytes)?;
        Ok(match done + bytes.len() {
            done if done < manifest.len => Phase::Receiving(manifest, done),
            _ => Phase::Checking(manifest),
        })
    }

    fn check(&self, flash: &mut impl Flash, manifest: Manifest) -> Result<Phase, Refusal> {
        if manifest::digest(&flash.read(self.spare())[IMAGE_AT..][..manifest.len])
            != manifest.digest
        {
            return Err(Refusal::Digest);
        }
        let sequence = self.own.map_or(0, |slot| slot.sequence) + 1;
        slot::seal(flash, self.spare(), sequence, manifest.len)?;
        Ok(Phase::Ready)
    }

    fn confirm(&mut self, flash: &mut impl Flash) -> Result<Phase, Refusal> {
        slot::mark(flash, self.own.ok_or(Refusal::Flash)?.area, Mark::Confirmed)?;
        (self.standing, self.restart_at) = (Standing::Settled, None);
        Ok(Phase::Idle)
    }
}
