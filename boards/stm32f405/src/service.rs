//! Answers the manager's queries about the board itself, and carries out its updates.

use pioneer_protocol::Instant;
use pioneer_protocol::service::{
    Block, BoardQuery, BoardReply, ResetCause, Standing, Status, UpdateState,
};
use pioneer_update::{Updater, WatchdogResets, manifest};

use crate::chip::{self, ChipFlash};
use crate::crash;
use crate::log::Log;

pub(crate) struct Service {
    updater: Updater,
    flash: ChipFlash,
    log: Log,
    reset: ResetCause,
    starts: u32,
    start_id: u32,
    was_busy: bool,
}

impl Service {
    pub(crate) fn start(flash: ChipFlash, reset: ResetCause, start_id: u32) -> Self {
        let key = manifest::key_in(chip::key_block());
        let updater = Updater::new(&flash, chip::TARGET, key, chip::image().len());
        let starts = crash::note_start(reset, updater.build());
        defmt::info!("build {=u32:08x}", updater.build().0);
        if reset == ResetCause::Watchdog {
            defmt::warn!("restarted by the watchdog");
        }
        if let Some(crash) = crash::last().filter(|crash| crash.start.wrapping_add(1) == starts) {
            let (kind, build) = (crash.kind, crash.build.0);
            if crash.file.is_empty() {
                defmt::warn!(
                    "before that: {} at {=u32:#010x} of build {=u32:08x}",
                    kind,
                    crash.address,
                    build
                );
            } else {
                defmt::warn!(
                    "before that: {} at {=str}:{=u32} of build {=u32:08x}",
                    kind,
                    crash.file,
                    crash.line,
                    build
                );
            }
        }
        match updater.standing() {
            Standing::OnTrial => defmt::info!("this image is on trial"),
            Standing::RolledBack(failed) => {
                defmt::warn!("build {=u32:08x} failed, and was rolled back", failed.0)
            }
            _ => {}
        }
        Self {
            updater,
            flash,
            log: Log::default(),
            reset,
            starts,
            start_id,
            was_busy: false,
        }
    }

    pub(crate) fn answer(&mut self, now: Instant, query: &BoardQuery) -> Option<BoardReply> {
        Some(match query {
            BoardQuery::Status => BoardReply::Status(Status {
                build: self.updater.build(),
                standing: self.updater.standing(),
                has_key: self.updater.has_key(),
                reset: self.reset,
                starts: self.starts,
                start_id: self.start_id,
                uptime: (now - Instant::ZERO).as_secs() as u32,
            }),
            BoardQuery::Crash => BoardReply::Crash(crash::last()),
            BoardQuery::Log(offset) => {
                let (offset, bytes) = self.log.read(*offset);
                BoardReply::Log {
                    start_id: self.start_id,
                    offset,
                    bytes: bytes.take(Block::LEN).collect(),
                }
            }
            BoardQuery::Uart(port) => BoardReply::Uart(chip::uart_counters(*port)?),
            BoardQuery::Update(step) => {
                BoardReply::Update(self.updater.step(&mut self.flash, now, step))
            }
            _ => return None,
        })
    }

    /// Does a piece of what is left over from the answers, and says whether there was any.
    pub(crate) fn work(&mut self, now: Instant) -> bool {
        self.log.follow();
        if self.updater.must_restart(now) {
            crash::note_restart();
            chip::restart();
        }
        if now >= Instant::ZERO + WatchdogResets::FORGOTTEN_AFTER {
            chip::forget_watchdog_resets();
        }
        let is_busy = self.updater.state() == UpdateState::Busy;
        if core::mem::replace(&mut self.was_busy, is_busy) != is_busy {
            chip::allow_erasing(is_busy);
        }
        if is_busy {
            self.updater.work(&mut self.flash);
            if let UpdateState::Refused(refusal) = self.updater.state() {
                defmt::warn!("an update is refused: {}", refusal);
            }
        }
        is_busy
    }
}
