//! The tagged endpoint: matching, eager and rendezvous, for every library above it.

mod disown;
pub(crate) mod environment;
mod idle;
mod matching;
mod message;
mod packet;
mod pci;
mod protocol;
mod push;
mod queue;
mod receipt;
mod receive;
mod send;
#[cfg(test)]
mod tests;
mod traced;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::INLINE_BYTES;
use pioneer_soft_nic::HostChoice;
use pioneer_trace::Recorder;

use crate::device::boxed::DeviceBox;
use crate::device::fabric_stepped::FabricSteppedNic;
use crate::device::inline::InlineNic;
use crate::driver::Driver;
use crate::{Error, Failure, OpenError, Region};
use idle::{Backoff, Pause};
use matching::Posted;
pub use message::{Claim, Completion, CompletionKind, Envelope, Selector, Status};
use protocol::Protocol;
pub use receipt::{RECEIPT_SPACE, Receipt};
use traced::{addressed, note_completion, note_probe};

/// The longest message that [`Endpoint::inject`] takes.
pub const INJECT_LIMIT: usize = 512;

/// An MPI's loop around a poll takes several times as long as the poll, so `idle` polls a little too.
const POLLS_PER_IDLE: usize = 16;

/// Sends and receives tagged messages through one host's NIC.
///
/// Messages between two hosts are matched in the order they were sent. Operations advance, and
/// complete, in [`Endpoint::poll`]. Threads share an endpoint behind a lock of their own.
pub struct Endpoint {
    driver: Driver,
    protocol: Protocol,
    backoff: Backoff,
    /// Present under `pioneer run --trace`.
    recorder: Option<Box<Recorder>>,
    /// [`Endpoint::step_nic`], or the same with the recorder. A test would cost every message more.
    step: fn(&mut Self) -> bool,
}

/// Ends another thread's sleep in [`Endpoint::idle`] or
/// [`Communicator::park_timeout`](crate::communicator::Communicator::park_timeout).
#[derive(Clone)]
pub struct Waker(std::task::Waker);

impl Waker {
    /// Ends the thread's sleep, or else its next one.
    pub fn wake(&self) {
        self.0.wake_by_ref();
    }
}

impl Endpoint {
    /// Opens this process's NIC in the fabric that `pioneer run` started. A job opens each NIC once.
    ///
    /// Fails if the process was not started by `pioneer run`, if its launcher's rank variable is
    /// not a number, or if the fabric cannot be reached or refuses. Where `PIONEER_PCI` lists PCI
    /// functions, it opens this rank's through `vfio-pci` instead.
    pub fn open() -> Result<Self, OpenError> {
        Self::open_with(HostChoice::Exact)
    }

    /// As [`Endpoint::open`], for a library whose processes learn each other's hosts by themselves.
    /// If another process has had this rank's host, the fabric gives this one a free host.
    #[doc(hidden)]
    pub fn open_on_any_host() -> Result<Self, OpenError> {
        Self::open_with(environment::host_choice())
    }

    fn open_with(choice: HostChoice) -> Result<Self, OpenError> {
        if let Some(functions) = environment::pci_functions() {
            return Self::open_pci(&functions, environment::host()?, choice);
        }
        let (socket, host) = (environment::fabric()?, environment::host()?);
        let device = InlineNic::open_near(&socket, host, environment::ranks(), choice);
        Self::on_device(device.map(DeviceBox::inline), &socket, host)
    }

    /// Opens `host`'s NIC in the fabric that listens at `socket`.
    #[doc(hidden)]
    pub fn open_at(socket: &Path, host: HostId) -> Result<Self, OpenError> {
        let device = InlineNic::open(socket, host, environment::ranks());
        Self::on_device(device.map(DeviceBox::inline), socket, host)
    }

    /// As [`Endpoint::open_at`], with a NIC that only the fabric's process steps. For tests.
    #[doc(hidden)]
    pub fn open_stepped_by_fabric(socket: &Path, host: HostId) -> Result<Self, OpenError> {
        let device = FabricSteppedNic::open(socket, host, environment::ranks());
        Self::on_device(device.map(DeviceBox::new), socket, host)
    }

    fn on_device(
        device: io::Result<DeviceBox>,
        socket: &Path,
        host: HostId,
    ) -> Result<Self, OpenError> {
        let failed = |cause| OpenError::Attach {
            host,
            socket: socket.to_owned(),
            cause,
        };
        let mut endpoint = Self::with_device(device.map_err(failed)?);
        let folder = socket.parent().unwrap_or(socket);
        if let Some(recorder) = Recorder::open(folder, endpoint.host().0).map_err(failed)? {
            endpoint.record_to(recorder);
        }
        Ok(endpoint)
    }

    pub(crate) fn with_device(device: DeviceBox) -> Self {
        let driver = Driver::new(device);
        Self {
            protocol: Protocol::new(&driver),
            backoff: Backoff::new(Instant::now()),
            driver,
            recorder: None,
            step: Self::step_nic,
        }
    }

    /// The host that this endpoint sits on.
    #[inline]
    pub fn host(&self) -> HostId {
        self.driver.host()
    }

    /// How many hosts the fabric has NICs for. They are numbered from zero.
    #[inline]
    pub fn hosts(&self) -> usize {
        self.protocol.peers.len()
    }

    /// The data rate of this host's cable.
    pub fn link_bits_per_second(&self) -> u64 {
        self.driver.link_bits_per_second()
    }

    /// Sends a copy of `bytes`, at most [`INJECT_LIMIT`] of them, with no completion.
    ///
    /// While the receiver already holds its limit of unreceived payloads, the copy waits here and
    /// leaves only during a poll.
    ///
    /// Fails with [`Error::Busy`] when the queues are full, and otherwise if there is no such host,
    /// the message is too long, or the host is lost.
    #[inline(always)]
    pub fn inject(&mut self, to: HostId, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        if self.protocol.try_short(&self.driver, to, &envelope, bytes) {
            self.backoff.reset();
            return Ok(());
        }
        self.inject_long(to, envelope, bytes)
    }

    #[inline(never)]
    fn inject_long(&mut self, to: HostId, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() <= INJECT_LIMIT
            && self
                .protocol
                .try_long(&self.driver, to, packet::eager(&envelope), bytes)
        {
            self.backoff.reset();
            return Ok(());
        }
        out_of_line(move || {
            self.check(to)?;
            if bytes.len() > INJECT_LIMIT {
                return Err(Error::TooLong(bytes.len()));
            }
            let inject = |this: &mut Self| {
                // A caller that only injects would otherwise never hear that its peer is lost.
                this.protocol.take_events(&this.driver);
                this.protocol.inject(&this.driver, to, envelope, bytes)
            };
            self.traced(inject, |recorder, outcome| {
                if outcome.is_ok() {
                    recorder.inject(addressed(to, envelope), bytes.len());
                }
            })?;
            self.backoff.reset();
            Ok(())
        })
    }

    /// The fast path of [`Endpoint::send`], with no completion: says whether the whole message has
    /// gone. Otherwise it changes nothing.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_at_once(&mut self, to: HostId, envelope: Envelope, bytes: &[u8]) -> bool {
        let (protocol, driver) = (&mut self.protocol, &self.driver);
        let is_sent = match bytes.len() {
            0..=INLINE_BYTES => protocol.try_short(driver, to, &envelope, bytes),
            _ => protocol.try_long(driver, to, packet::eager(&envelope), bytes),
        };
        if is_sent {
            self.backoff.reset();
        }
        is_sent
    }

    /// Starts to send `buffer`. Its completion carries `context`.
    ///
    /// Fails only if there is no such host. Any other failure is in the completion.
    #[inline]
    pub fn send(
        &mut self,
        to: HostId,
        envelope: Envelope,
        buffer: Region,
        context: u64,
    ) -> Result<(), Error> {
        self.start_send(to, envelope, buffer, context, true)
    }

    /// As [`Endpoint::send`]. Unless it `may_push`, a long message waits here for its receive, and
    /// so can be [detached](Endpoint::detach).
    #[inline]
    pub(crate) fn start_send(
        &mut self,
        to: HostId,
        envelope: Envelope,
        buffer: Region,
        context: u64,
        may_push: bool,
    ) -> Result<(), Error> {
        self.check(to)?;
        let length = buffer.len();
        self.traced(
            #[inline(always)]
            |this| (this.protocol).send(&this.driver, to, envelope, buffer, context, may_push),
            |recorder, ()| recorder.send(context, addressed(to, envelope), length),
        );
        self.backoff.reset();
        Ok(())
    }

    /// Starts to receive the oldest message that `selector` accepts. Its completion carries `context`.
    ///
    /// Fails only if the source is no host of the fabric. Any other failure is in the completion.
    #[inline(always)]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: Region,
        context: u64,
    ) -> Result<(), Error> {
        if (selector.source).is_some_and(|source| self.protocol.must_wait_for(source)) {
            let receive = Posted::new(selector, buffer, context);
            self.protocol.matcher.post(selector.source, receive);
            return Ok(());
        }
        out_of_line(move || {
            (selector.source).map_or(Ok(()), |source| self.check(source))?;
            self.traced(
                |this| (this.protocol).receive(&this.driver, selector, buffer, context),
                |recorder, ()| recorder.post(context),
            );
            Ok(())
        })
    }

    /// Cancels the receive with this context, unless it has its message. It then completes with
    /// [`Failure::Cancelled`].
    pub fn cancel(&mut self, context: u64) -> bool {
        let cancelled = self.protocol.matcher.cancel(context).is_some();
        if cancelled {
            let completion = Completion::received(context, Status::default(), 0);
            let completions = &mut self.protocol.completions;
            completions.push_back(completion.failed(Failure::Cancelled));
        }
        cancelled
    }

    /// The contexts of the receives that have not ended, in no order.
    #[doc(hidden)]
    pub fn unfinished_receives(&self) -> impl Iterator<Item = u64> {
        self.protocol.unfinished_receives()
    }

    /// Completes the send with this context if it still waits for its receive: a copy waits instead.
    #[doc(hidden)]
    pub fn detach(&mut self, context: u64) {
        let completion = self.traced(
            |this| this.protocol.offers.detach(context),
            |recorder, detached| detached.iter().for_each(|_| recorder.detached(context)),
        );
        self.protocol.completions.extend(completion);
    }

    /// Describes the message that a receive with `selector` would take now.
    pub fn probe(&mut self, selector: Selector) -> Option<Status> {
        let probe = |this: &mut Self| {
            this.progress();
            Some(this.protocol.matcher.peek_unexpected(&selector)?.status())
        };
        self.traced(probe, |recorder, found| note_probe(recorder, *found))
    }

    /// Reserves the message that [`Endpoint::probe`] would describe.
    pub fn claim(&mut self, selector: Selector) -> Option<(Status, Claim)> {
        let status = self.probe(selector)?;
        let message = self.protocol.matcher.take_unexpected(&selector)?;
        Some((status, Claim(Box::new(message))))
    }

    /// Starts to receive a message that this endpoint has claimed. Its completion carries `context`.
    pub fn receive_claimed(&mut self, Claim(message): Claim, buffer: Region, context: u64) {
        self.traced(
            |this| (this.protocol).deliver(&this.driver, *message, buffer, context),
            |recorder, ()| recorder.post(context),
        );
    }

    /// Has each message in `space` that no receive matches complete as [`CompletionKind::Arrived`].
    pub fn announce(&mut self, space: u16) {
        self.protocol.announced.push(space);
        let everything = Selector {
            space,
            ignore: u64::MAX,
            ..Selector::default()
        };
        while let Some(message) = self.protocol.matcher.take_unexpected(&everything) {
            let completions = &mut self.protocol.completions;
            completions.push_back(Completion::arrived(message));
        }
    }

    /// Advances every operation, and gives the next completion.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        self.advance();
        self.completed()
    }

    /// The next completion, if one is ready without a step of the NIC.
    #[inline]
    pub fn completed(&mut self) -> Option<Completion> {
        if !self.has_news() {
            return None;
        }
        let completion = self.traced(
            #[inline(always)]
            |this| {
                if this.protocol.completions.is_empty() {
                    this.protocol.take_events(&this.driver);
                }
                this.protocol.completions.pop_front()
            },
            |recorder, completion| note_completion(recorder, completion.as_ref()),
        )?;
        // A completion ends the idle period even if it needed no step, as for a waiting message.
        self.backoff.reset();
        Some(completion)
    }

    /// The first half of a poll: steps the NIC unless [`Endpoint::has_news`], and says whether that
    /// holds afterwards.
    #[doc(hidden)]
    #[inline(always)]
    pub fn advance(&mut self) -> bool {
        if !self.has_news() {
            self.step();
        }
        self.has_news()
    }

    /// Whether a completion is ready, or an event of the NIC that may lead to one.
    #[doc(hidden)]
    #[inline]
    pub fn has_news(&self) -> bool {
        !self.protocol.completions.is_empty() || self.driver.has_events()
    }

    /// The fast path of [`Endpoint::completed`]: the context and status of the next completion, if
    /// that is the whole receipt of an eager message and its context is `wanted`. After `None`,
    /// `completed` may still have one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn received(&mut self, wanted: impl FnOnce(u64) -> bool) -> Option<(u64, Status)> {
        match self.protocol.completions.is_empty() && self.recorder.is_none() {
            true => self.protocol.take_expected(&self.driver, wanted),
            false => None,
        }
    }

    /// Passes the time after a poll that found nothing. Operations may complete meanwhile.
    ///
    /// A caller that does nothing but poll is put to sleep until the NIC has news, or for at most
    /// 10 ms. One that computes between polls is not.
    #[inline]
    pub fn idle(&mut self) {
        self.idle_and_sleep_if(|| true);
    }

    /// As [`Endpoint::idle`], but it asks before each sleep.
    #[doc(hidden)]
    #[inline]
    pub fn idle_and_sleep_if(&mut self, may_sleep: impl Fn() -> bool) {
        self.traced(|this| this.pass_time(may_sleep), |it, ()| it.idled());
    }

    #[inline]
    fn pass_time(&mut self, may_sleep: impl Fn() -> bool) {
        let should_yield = self.driver.should_yield();
        // The first empty poll may only be Open MPI making sure that it has every completion.
        let waiting = self.backoff.is_waiting();
        let at_once = waiting
            && should_yield
            && (self.backoff.core_is_wanted() || self.driver.awaits_relay());
        let mut spin_began = None;
        if waiting && !at_once {
            spin_began = self.backoff.decides_next().then(Instant::now);
            if (0..POLLS_PER_IDLE).any(|_| self.step()) {
                return;
            }
        }
        if self.backoff.count(at_once) {
            self.pause(should_yield, spin_began, &may_sleep);
        }
    }

    /// Sleeps without spinning first, unless anything has moved since this last returned.
    pub(crate) fn sleep(&mut self, timeout: Duration) {
        let wait = |this: &mut Self| this.driver.wait(timeout);
        if self.backoff.may_park(Instant::now()) && !self.traced(wait, |it, _| it.idled()) {
            self.check_fabric();
        }
    }

    /// A handle with which another thread ends a sleep in [`Endpoint::idle`].
    pub fn waker(&self) -> Waker {
        Waker(self.driver.waker())
    }

    /// Whether everything that was sent will arrive with no further poll.
    pub fn is_flushed(&self) -> bool {
        self.protocol.is_flushed() && self.driver.is_flushed()
    }

    /// Why nothing more can come from `peer`, if that is so.
    pub fn failure(&self, peer: HostId) -> Option<Failure> {
        self.protocol.peers.get(peer.index())?.lost
    }

    #[inline]
    fn check(&self, host: HostId) -> Result<(), Error> {
        match host.index() < self.hosts() {
            true => Ok(()),
            false => Err(Error::NoSuchHost(host)),
        }
    }

    /// Steps the NIC, and leaves its events for later. Says whether anything moved.
    #[inline(always)]
    fn step(&mut self) -> bool {
        (self.step)(self)
    }

    #[inline(never)]
    fn step_nic(&mut self) -> bool {
        let moved = self.protocol.step(&self.driver);
        if moved {
            self.backoff.reset();
        }
        moved
    }

    fn progress(&mut self) {
        self.step();
        self.protocol.take_events(&self.driver);
    }

    #[inline(never)]
    fn pause(
        &mut self,
        should_yield: bool,
        spin_began: Option<Instant>,
        may_sleep: &dyn Fn() -> bool,
    ) {
        let now = Instant::now();
        let spin_time = spin_began.map_or(Duration::ZERO, |began| now - began);
        let sharing = should_yield.then(|| self.driver.ranks_per_core().max(1));
        let is_long = should_yield && self.driver.awaits_relay();
        match self.backoff.decide(now, sharing, spin_time, is_long) {
            Pause::Spin => {}
            Pause::Yield => {
                std::thread::yield_now();
                self.backoff.yielded(now, Instant::now());
                // The caches are cold now, so this step is slow. That is not the caller's computing.
                if !self.step() {
                    self.backoff.resume(Instant::now(), false);
                }
            }
            Pause::Sleep(_) if !self.protocol.completions.is_empty() => {}
            Pause::Sleep(_) if !may_sleep() => self.backoff.stay_awake(),
            Pause::Sleep(timeout) => match self.driver.wait(timeout) {
                true => self.backoff.woken(self.driver.shares_core_with_waker()),
                false => self.backoff.resume(Instant::now(), true),
            },
            Pause::CheckFabric => self.check_fabric(),
        }
    }

    fn check_fabric(&mut self) {
        if !self.driver.is_present() {
            self.progress();
            self.protocol.stop(&self.driver, Failure::FabricGone);
        }
    }
}

/// Runs `work` in a function of its own. What it captures is gathered only then, so the fast path
/// beside it keeps everything in registers.
#[doc(hidden)]
#[cold]
#[inline(never)]
pub fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}
