//! Turns an endpoint's calls into events.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, thread};

use super::clock::SystemClock;
use super::outstanding::Outstanding;
use super::ring::MappedRing;
use super::stopwatch::{Lap, Stopwatch};
use crate::{Action, Envelope, Event};

/// An empty poll is recorded if this much computing has gone before it, since it lets long
/// messages advance; or this much waiting, so that a job which hangs shows it.
const COMPUTED_BEFORE_POLL: u64 = 100_000;
const WAITED_BEFORE_POLL: u64 = 100_000_000;
/// After so many empty calls in a row the caller is in a loop of polls. One poll makes two, and
/// Open MPI follows each completion with an empty one.
const EMPTY_CALLS: u32 = 3;
/// How often a rank looks for room in a full ring, and how long it does so. A collector that is
/// silent for so long has been killed, and the job is about to be.
const FULL_RETRY: Duration = Duration::from_micros(200);
const FULL_TIMEOUT: Duration = Duration::from_secs(60);

/// Records one rank. Each call of the library lies between [`enter`](Self::enter) and
/// [`leave`](Self::leave), which may nest, and there it tells what it has done.
pub struct Recorder {
    /// `None` once the collector is gone.
    ring: Option<MappedRing>,
    stopwatch: Stopwatch<SystemClock>,
    depth: u32,
    empty_calls: u32,
    has_idled: bool,
    /// What the current call has done. It is written out once the call's time is known.
    actions: Vec<Action>,
    sends: Outstanding,
    receives: Outstanding,
}

impl Recorder {
    /// The recorder of `rank`, if the fabric whose socket is in `folder` keeps a trace.
    ///
    /// Fails if it does, but its ring cannot be mapped.
    pub fn open(folder: &Path, rank: u32) -> io::Result<Option<Self>> {
        let opened = (File::options().read(true).write(true)).open(MappedRing::path(folder));
        let file = match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut recorder = Self {
            ring: Some(MappedRing::new(&file, rank)?.populated()),
            stopwatch: Stopwatch::new(SystemClock::new()),
            depth: 0,
            empty_calls: 0,
            has_idled: false,
            actions: Vec::new(),
            sends: Outstanding::default(),
            receives: Outstanding::default(),
        };
        let unix_nanos = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        recorder.write(Action::Start { unix_nanos });
        Ok(Some(recorder))
    }

    /// A call begins.
    #[inline]
    pub fn enter(&mut self) {
        if self.depth == 0 {
            self.stopwatch.enter();
        }
        self.depth += 1;
    }

    /// A call ends.
    pub fn leave(&mut self) {
        self.depth -= 1;
        if self.depth > 0 {
            return;
        }
        let is_empty = self.actions.is_empty();
        self.empty_calls = u32::from(is_empty) * EMPTY_CALLS.min(self.empty_calls + 1);
        let has_idled = std::mem::take(&mut self.has_idled);
        (self.stopwatch).leave(self.empty_calls == EMPTY_CALLS, has_idled);
        let lap = self.stopwatch.lap;
        if is_empty && (lap.computed >= COMPUTED_BEFORE_POLL || lap.waited >= WAITED_BEFORE_POLL) {
            self.write(Action::Polled);
        }
        for index in 0..self.actions.len() {
            self.write(self.actions[index]);
        }
        self.actions.clear();
    }

    /// The call has moved nothing, and may have yielded or slept.
    pub fn idled(&mut self) {
        self.has_idled = true;
    }

    /// A message has been injected.
    pub fn inject(&mut self, envelope: Envelope, bytes: usize) {
        let bytes = bytes as u64;
        self.sends.start(None);
        self.actions.push(Action::Inject { envelope, bytes });
    }

    /// A send has started.
    pub fn send(&mut self, context: u64, envelope: Envelope, bytes: usize) {
        let bytes = bytes as u64;
        self.sends.start(Some(context));
        self.actions.push(Action::Send { envelope, bytes });
    }

    /// A receive has been posted.
    pub fn post(&mut self, context: u64) {
        self.receives.start(Some(context));
        self.actions.push(Action::Post);
    }

    /// The caller has been given a send's completion.
    pub fn sent(&mut self, context: u64, has_succeeded: bool) {
        let back = self.sends.end(context).filter(|_| has_succeeded);
        self.actions.extend(back.map(|back| Action::Sent { back }));
    }

    /// A send no longer waits for its receiver.
    pub fn detached(&mut self, context: u64) {
        let back = self.sends.end(context);
        (self.actions).extend(back.map(|back| Action::Detached { back }));
    }

    /// The caller has been given a receive's completion, with a message unless it has failed.
    pub fn received(&mut self, context: u64, message: Option<Envelope>) {
        let back = self.receives.end(context);
        let Some(envelope) = message else { return };
        // An endpoint's new owner changes the contexts of the old one's receives.
        let back = back.unwrap_or_else(|| {
            self.receives.start(None);
            self.actions.push(Action::Post);
            0
        });
        self.actions.push(Action::Received { back, envelope });
    }

    /// The caller has been told of a message that it has not received yet.
    pub fn probed(&mut self, envelope: Envelope) {
        self.actions.push(Action::Probed { envelope });
    }

    fn write(&mut self, action: Action) {
        let Lap {
            computed,
            paused,
            waited,
        } = std::mem::take(&mut self.stopwatch.lap);
        let event = Event {
            computed,
            paused,
            waited,
            action,
        };
        if (self.ring.as_ref()).is_some_and(|mapped| !mapped.ring().try_push(&event)) {
            self.wait_for_room(&event);
        }
    }

    #[cold]
    fn wait_for_room(&mut self, event: &Event) {
        let deadline = Instant::now() + FULL_TIMEOUT;
        self.ring = self.ring.take().filter(|mapped| {
            while !mapped.ring().is_closed() && Instant::now() < deadline {
                thread::sleep(FULL_RETRY);
                if mapped.ring().try_push(event) {
                    return true;
                }
            }
            mapped.ring().close();
            false
        });
        self.stopwatch.leave(false, false);
    }
}
