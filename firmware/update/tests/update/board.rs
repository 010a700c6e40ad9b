//! A board that is only its flash, and a manager that updates it.

use std::sync::LazyLock;

use ed25519_compact::{KeyPair, Seed};
use pioneer_protocol::Instant;
use pioneer_protocol::service::{Block, UpdateState, UpdateStep};
use pioneer_update::manifest::{self, STM32F405};
use pioneer_update::{Area, Flash, FlashError, Updater, boot};

pub(crate) const RUN_LEN: usize = 1024;

/// What is left of the erase or write during which the power fails.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tear {
    Nothing,
    /// Each bit has changed or not, by chance.
    AnyBits,
    /// An erase has reached only the marks of a slot, and a write all but one bit.
    Worst,
    Everything,
}

pub(crate) const TEARS: [Tear; 4] = [Tear::Nothing, Tear::AnyBits, Tear::Worst, Tear::Everything];

#[derive(Clone)]
pub(crate) struct Board {
    pub(crate) areas: [Vec<u8>; 3],
    /// So many erases and words go well before the power fails.
    pub(crate) cut: Option<(usize, Tear)>,
    pub(crate) has_power: bool,
    random: fastrand::Rng,
}

/// Boards have key 1, and not key 2.
pub(crate) fn keys(seed: u8) -> KeyPair {
    static PAIRS: LazyLock<[KeyPair; 2]> =
        LazyLock::new(|| [1, 2].map(|seed| KeyPair::from_seed(Seed::new([seed; 32]))));
    PAIRS[usize::from(seed) - 1].clone()
}

/// Its first word is its length, as the linker tells real firmware.
pub(crate) fn image(seed: u64, len: usize) -> Vec<u8> {
    let mut image = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut image);
    image[..4].copy_from_slice(&(len as u32).to_le_bytes());
    image
}

pub(crate) fn signed(image: &[u8]) -> Block {
    manifest::sign(image, &STM32F405, &keys(1).sk)
}

impl Board {
    /// As a probe leaves it.
    pub(crate) fn flashed(image: &[u8]) -> Self {
        let mut areas = [RUN_LEN, RUN_LEN + 32, RUN_LEN + 32].map(|len| vec![0xFF; len]);
        areas[0][..image.len()].copy_from_slice(image);
        Self {
            areas,
            cut: None,
            has_power: true,
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// Runs the boot loader, and then the firmware unless the power has failed.
    pub(crate) fn start(&mut self) -> Option<Updater> {
        self.has_power = true;
        let outcome = boot(self);
        assert!(outcome.is_ok() || !self.has_power);
        let key = Some(keys(1).pk);
        (self.has_power).then(|| Updater::new(self, STM32F405, key, self.running().len()))
    }

    pub(crate) fn running(&self) -> &[u8] {
        let len = u32::from_le_bytes(*self.areas[0].first_chunk().unwrap());
        self.areas[0]
            .get(..len as usize)
            .expect("what runs is no image")
    }

    /// Takes a step, and lets the board finish the work that follows from it.
    pub(crate) fn ask(&mut self, updater: &mut Updater, step: UpdateStep) -> UpdateState {
        updater.step(self, Instant::ZERO + Updater::LEAST_UPTIME, &step);
        while updater.state() == UpdateState::Busy {
            updater.work(self);
        }
        updater.state()
    }

    pub(crate) fn send(
        &mut self,
        updater: &mut Updater,
        offer: Block,
        image: &[u8],
    ) -> UpdateState {
        let mut state = self.ask(updater, UpdateStep::Offer(offer));
        while let UpdateState::Wants(offset) = state {
            let block = Block::new(&image[offset as usize..]);
            state = self.ask(updater, UpdateStep::Write(offset, block));
        }
        state
    }

    /// A whole update, as far as the power lasts. An image that does not work is never confirmed.
    pub(crate) fn update(&mut self, image: &[u8], works: bool) -> Option<()> {
        let mut updater = self.start()?;
        let state = self.send(&mut updater, signed(image), image);
        self.has_power
            .then(|| assert_eq!(state, UpdateState::Ready))?;
        let mut updater = self.start()?;
        assert_eq!(self.running(), image);
        if works {
            let confirm = UpdateStep::Confirm(updater.build());
            self.ask(&mut updater, confirm);
        }
        self.has_power.then(|| self.start().map(drop))?
    }

    /// Moves bytes of an area toward `wanted`, as far as the power lasts.
    fn change(&mut self, area: Area, offset: usize, wanted: &[u8]) -> Result<(), FlashError> {
        if !self.has_power {
            return Err(FlashError);
        }
        let cut = self.cut.take_if(|(steps, _)| *steps == 0);
        self.cut = self.cut.map(|(steps, tear)| (steps - 1, tear));
        self.has_power = cut.is_none();
        let cells = self.areas[area as usize][offset..].iter_mut();
        for (at, (cell, &new)) in cells.zip(wanted).enumerate() {
            let changed = match cut.map_or(Tear::Everything, |(_, tear)| tear) {
                Tear::Nothing => 0,
                Tear::AnyBits => self.random.u8(..),
                Tear::Worst if wanted.len() == 4 => !u8::from(at == 0),
                Tear::Worst => 0xFF * u8::from((16..32).contains(&at)),
                Tear::Everything => 0xFF,
            };
            *cell = *cell & !changed | new & changed;
        }
        self.has_power.then_some(()).ok_or(FlashError)
    }
}

impl Flash for Board {
    fn read(&self, area: Area) -> &[u8] {
        &self.areas[area as usize]
    }

    fn erase(&mut self, area: Area) -> Result<(), FlashError> {
        self.change(area, 0, &vec![0xFF; self.read(area).len()])
    }

    fn write(&mut self, area: Area, offset: usize, bytes: &[u8]) -> Result<(), FlashError> {
        assert!(offset.is_multiple_of(4) && bytes.len().is_multiple_of(4));
        for (at, word) in (offset..).step_by(4).zip(bytes.chunks(4)) {
            let cleared: [u8; 4] = std::array::from_fn(|n| self.read(area)[at + n] & word[n]);
            self.change(area, at, &cleared)?;
        }
        Ok(())
    }
}
