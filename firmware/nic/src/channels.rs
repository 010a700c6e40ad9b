//! A NIC's channels: which peer holds which lane, and who is next.
//!
//! [`pioneer_protocol::token`] gives the rules that this follows.

use core::time::Duration;

use pioneer_protocol::token::{ChannelId, Reason, Request};
use pioneer_protocol::{Epoch, Generation, HostId, Instant, LaneId, Token};

use crate::peers::PeerMap;
use crate::storage::{Full, List, Queue, Storage};
use crate::{Counters, Routing};

/// A refusal under the current epoch is retried after this long, doubling up to the maximum.
const MIN_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(100);

/// The most steps that a lane gives until the next token is taken: `AwaitFirstFrame`, its cancel
/// token and `Ended`. A token is taken only if this many for each lane still fit behind its own
/// step, so no other call can find `steps` full.
const STEPS_PER_LANE: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Peer {
    /// Only just entered in the table.
    #[default]
    New,
    /// In `queue` or `parked`.
    Waiting,
    OnLane(LaneId),
}

#[derive(Clone, Copy, Debug, Default)]
struct Lane {
    generation: Generation,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Free,
    Asked(HostId, Epoch),
    Open(Open),
    /// Cancelled, and not yet released.
    Closing,
}

#[derive(Clone, Copy, Debug)]
struct Open {
    peer: HostId,
    /// When it was granted or last carried a frame.
    active_at: Instant,
    frames: u32,
    /// It makes way for another peer at its first frame, or when its hold time is over.
    is_evicting: bool,
    /// The peer was asked for after the grant, perhaps by one who saw the gate close before we did.
    is_wanted_again: bool,
}

/// What [`Channels`] asks of its owner, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send this token to the switch.
    Send(Token),
    /// The channel to this peer is open.
    Granted(HostId, ChannelId),
    /// Another peer needs this lane: call [`Channels::used`] once it has carried a frame.
    AwaitFirstFrame(LaneId),
    /// A channel that was open is no more.
    Ended {
        /// Whom it led to.
        peer: HostId,
        /// Whether every frame sent on it is still on its way.
        is_clean: bool,
    },
}

/// The channels of one NIC. After any call, call [`serve`](Self::serve) and take the steps.
#[derive(Debug)]
pub struct Channels<S: Storage> {
    host: HostId,
    hold: Duration,
    lanes: S::PerLane<Lane>,
    free: S::PerLane<LaneId>,
    /// Lanes that are closing or being evicted.
    coming_free: usize,
    /// The lanes that are being evicted, and when each one's hold time ends.
    evicting: S::PerLane<(LaneId, Instant)>,
    /// One for each lane of the link, so empty while it is down.
    incoming: S::PerLane<Option<(Generation, HostId)>>,
    /// The peers that are wanted or have a lane. Each is in at most one of `queue` and `parked`.
    peers: PeerMap<S, Peer>,
    queue: S::PeerQueue,
    /// Wanted peers that were refused or have no route.
    parked: S::PerPeer<HostId>,
    retry_at: Option<Instant>,
    backoff: Duration,
    pub(super) epoch: Epoch,
    steps: S::Events<Step>,
    pub(super) counters: Counters,
}

impl<S: Storage> Channels<S> {
    /// The channels of `host`, whose link is down. One that has carried nothing is kept for `hold`.
    pub fn new(host: HostId, hold: Duration) -> Self {
        Self {
            host,
            hold,
            lanes: Default::default(),
            free: Default::default(),
            coming_free: 0,
            evicting: Default::default(),
            incoming: Default::default(),
            peers: PeerMap::new(),
            queue: Default::default(),
            parked: Default::default(),
            retry_at: None,
            backoff: MIN_BACKOFF,
            epoch: Epoch(0),
            steps: Default::default(),
            counters: Counters::default(),
        }
    }

    /// Forgets every channel, and starts again with `count` lanes: none if the link is down.
    /// It uses no more than [`Storage::LANES`].
    pub fn reset(&mut self, count: u8) {
        let count = count.min(S::LANES);
        for lane in 0..self.lanes.len() {
            match core::mem::take(&mut self.lanes[lane].stage) {
                Stage::Asked(peer, _) => self.park(peer),
                Stage::Open(open) => self.forget(open, false),
                Stage::Free | Stage::Closing => {}
            }
        }
        // Generations go on counting, so an engine never takes a new gate for its old one.
        let added = self.lanes.len()..count.into();
        self.lanes.extend(added.map(|_| Lane::default()));
        self.free = (0..count).rev().map(LaneId).collect();
        self.incoming = (0..count).map(|_| None).collect();
        self.coming_free = 0;
        self.evicting.truncate(0);
        self.steps.retain(|step| matches!(step, Step::Ended { .. }));
        self.unpark();
    }

    /// There are new routes, so peers that were refused or had none are tried again.
    pub fn set_epoch(&mut self, epoch: Epoch) {
        self.epoch = epoch;
        self.backoff = MIN_BACKOFF;
        self.unpark();
    }

    /// Asks for a channel to `peer`, who stays wanted until it is granted.
    ///
    /// # Errors
    ///
    /// If the table of peers is full. A peer leaves it when its channel ends.
    pub fn try_want(&mut self, peer: HostId) -> Result<(), Full> {
        match self.peers.get_or_default(peer)? {
            state @ Peer::New => {
                *state = Peer::Waiting;
                self.queue.push_back(peer);
            }
            Peer::Waiting => {}
            Peer::OnLane(lane) => {
                if let Stage::Open(open) = &mut self.lanes[lane.index()].stage {
                    open.is_wanted_again = true;
                }
            }
        }
        Ok(())
    }

    /// The next thing to do.
    pub fn next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// The steps that wait. A simulator's NICs share one queue, which then stays in the cache.
    #[doc(hidden)]
    pub fn steps_mut(&mut self) -> &mut S::Events<Step> {
        &mut self.steps
    }

    /// The peer of the open channel on `lane`.
    #[doc(hidden)]
    pub fn peer_on(&self, lane: LaneId) -> Option<HostId> {
        match self.lanes.get(lane.index())?.stage {
            Stage::Open(open) => Some(open.peer),
            _ => None,
        }
    }

    /// What the NIC has done so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The lane of the open channel to `peer`, and whether it has yet to carry a frame.
    pub(super) fn open_to(&self, peer: HostId) -> Option<(LaneId, bool)> {
        let Peer::OnLane(lane) = *self.peers.get(peer)? else {
            return None;
        };
        let Stage::Open(open) = self.lanes[lane.index()].stage else {
            return None;
        };
        Some((lane, open.frames == 0))
    }

    /// Whether `channel` is open, as far as the NIC has heard.
    pub fn is_open(&self, channel: ChannelId) -> bool {
        self.lanes.get(channel.lane.index()).is_some_and(|lane| {
            lane.generation == channel.generation && matches!(lane.stage, Stage::Open(_))
        })
    }

    /// Whose frames arrive on `lane`.
    pub(super) fn source_on(&self, lane: LaneId) -> Option<HostId> {
        self.incoming.get(lane.index())?.map(|(_, source)| source)
    }

    /// Outgoing and incoming lanes that are not free.
    pub fn lanes_held(&self) -> (usize, usize) {
        (
            self.incoming.len() - self.free.len(),
            self.incoming.iter().flatten().count(),
        )
    }

    /// Peers that are wanted and not granted.
    pub fn waiting(&self) -> usize {
        let asked = self
            .lanes
            .iter()
            .filter(|lane| matches!(lane.stage, Stage::Asked(..)));
        self.queue.count() + self.parked.len() + asked.count()
    }

    /// A frame has left on `lane`.
    pub fn used(&mut self, now: Instant, lane: LaneId) {
        if let Some(Lane {
            stage: Stage::Open(open),
            ..
        }) = self.lanes.get_mut(lane.index())
        {
            open.frames = open.frames.wrapping_add(1);
            open.active_at = now;
            if open.is_evicting {
                self.cancel(lane, true);
            }
        }
    }

    /// Cancels the open channel to `peer`, if there is one.
    pub fn close(&mut self, peer: HostId) {
        if let Some((lane, _)) = self.open_to(peer) {
            self.cancel(lane, true);
        }
    }

    /// Whether [`try_handle_token`](Self::try_handle_token) would take a token now.
    pub(super) fn can_take_token(&self) -> bool {
        self.steps.room() > STEPS_PER_LANE * usize::from(S::LANES)
    }

    /// A token has come from the switch.
    ///
    /// # Errors
    ///
    /// If too many steps wait. Take them, and offer the token again.
    pub fn try_handle_token(&mut self, now: Instant, token: &Token) -> Result<(), Full> {
        if !self.can_take_token() {
            return Err(Full);
        }
        let channel @ ChannelId { lane, generation } = token.channel();
        if lane.index() >= self.incoming.len() {
            return Ok(());
        }
        let Lane {
            generation: current,
            stage,
        } = self.lanes[lane.index()];
        match (token, stage) {
            (Token::Pioneer(_, request), _) => {
                self.incoming[lane.index()] = Some((generation, request.source));
            }
            (Token::Cancel(_), _) => {
                self.incoming[lane.index()].take_if(|(held, _)| *held == generation);
                self.steps.push_back(Step::Send(Token::Released(channel)));
            }
            _ if generation != current => {}
            (Token::Grant(_), Stage::Asked(peer, _)) => self.granted(now, peer, channel),
            (Token::Refuse(..), Stage::Asked(peer, epoch)) => self.refused(now, peer, epoch, lane),
            (&Token::Closed { reason, frames, .. }, Stage::Open(open)) => {
                let is_revoked = reason == Reason::Revoked;
                self.counters.channels_revoked += u64::from(is_revoked);
                self.cancel(lane, is_revoked && frames == open.frames);
            }
            (Token::Released(_), Stage::Closing) => {
                self.lanes[lane.index()].stage = Stage::Free;
                self.coming_free -= 1;
                self.free.push(lane);
            }
            // It crossed our cancel token.
            _ => {}
        }
        Ok(())
    }

    /// When [`serve`](Self::serve) next has work of its own.
    pub fn next_timeout(&self) -> Option<Instant> {
        self.evicting
            .iter()
            .map(|&(_, at)| at)
            .chain(self.retry_at)
            .min()
    }

    /// Gives free lanes to the peers that have waited longest, and frees lanes for the rest.
    pub fn serve(&mut self, now: Instant, routing: &dyn Routing) {
        if self.retry_at.is_some_and(|at| at <= now) {
            self.unpark();
        }
        while let Some(&(lane, _)) = self.evicting.iter().find(|&&(_, at)| at <= now) {
            self.cancel(lane, true);
        }
        while let Some(&lane) = self.free.last()
            && let Some(peer) = self.queue.pop_front()
        {
            match routing.request(self.host, peer) {
                Some(request) => self.ask(peer, lane, request),
                None => self.park(peer),
            }
        }
        while self.queue.count() > self.coming_free
            && let Some((lane, open)) = self.least_recently_used()
        {
            self.evict(now, lane, open);
        }
    }

    fn ask(&mut self, peer: HostId, lane: LaneId, request: Request) {
        self.free.pop();
        let generation = Generation(self.lanes[lane.index()].generation.0.wrapping_add(1));
        self.lanes[lane.index()] = Lane {
            generation,
            stage: Stage::Asked(peer, request.epoch),
        };
        self.set_state(peer, Peer::OnLane(lane));
        self.steps
            .push_back(Step::Send(Token::Pioneer(self.channel(lane), request)));
    }

    fn granted(&mut self, now: Instant, peer: HostId, channel: ChannelId) {
        let open = Open {
            peer,
            active_at: now,
            frames: 0,
            is_evicting: false,
            is_wanted_again: false,
        };
        self.lanes[channel.lane.index()].stage = Stage::Open(open);
        self.counters.channels_opened += 1;
        self.backoff = MIN_BACKOFF;
        self.steps.push_back(Step::Granted(peer, channel));
    }

    fn refused(&mut self, now: Instant, peer: HostId, epoch: Epoch, lane: LaneId) {
        self.counters.refusals += 1;
        self.cancel(lane, false);
        self.park(peer);
        if epoch < self.epoch {
            self.unpark();
        } else if self.retry_at.is_none() {
            // Hosts that timed out together would only deadlock again if they retried together.
            let stagger = self.backoff * (self.host.0 % 16) / 16;
            self.retry_at = Some(now + self.backoff + stagger);
            self.backoff = MAX_BACKOFF.min(2 * self.backoff);
        }
    }

    fn least_recently_used(&self) -> Option<(LaneId, Open)> {
        let open_on = |lane: LaneId| match &self.lanes[lane.index()].stage {
            Stage::Open(open) if !open.is_evicting => Some((lane, open)),
            _ => None,
        };
        let open = (0..self.lanes.len() as u8).map(LaneId).filter_map(open_on);
        let (lane, open) = open.min_by_key(|(_, open)| open.active_at)?;
        Some((lane, *open))
    }

    /// Closing a channel before it has carried anything could starve its peer for ever.
    fn evict(&mut self, now: Instant, lane: LaneId, open: Open) {
        let held_until = open.active_at + self.hold;
        if open.frames > 0 || held_until <= now {
            return self.cancel(lane, true);
        }
        self.lanes[lane.index()].stage = Stage::Open(Open {
            is_evicting: true,
            ..open
        });
        self.coming_free += 1;
        self.evicting.push((lane, held_until));
        self.steps.push_back(Step::AwaitFirstFrame(lane));
    }

    fn cancel(&mut self, lane: LaneId, is_clean: bool) {
        self.coming_free += 1;
        self.steps
            .push_back(Step::Send(Token::Cancel(self.channel(lane))));
        let stage = core::mem::replace(&mut self.lanes[lane.index()].stage, Stage::Closing);
        if let Stage::Open(open) = stage {
            if open.is_evicting {
                self.coming_free -= 1;
                self.evicting.retain(|&(other, _)| other != lane);
            }
            self.forget(open, is_clean);
        }
    }

    fn forget(&mut self, open: Open, is_clean: bool) {
        let peer = open.peer;
        self.steps.push_back(Step::Ended { peer, is_clean });
        if open.is_wanted_again {
            self.set_state(peer, Peer::Waiting);
            self.queue.push_back(peer);
        } else {
            self.peers.remove(peer);
        }
    }

    /// `peer` is in the table, since it is wanted or has a lane.
    fn set_state(&mut self, peer: HostId, state: Peer) {
        if let Some(entry) = self.peers.get_mut(peer) {
            *entry = state;
        }
    }

    fn park(&mut self, peer: HostId) {
        self.set_state(peer, Peer::Waiting);
        self.parked.push(peer);
    }

    /// Parked peers have waited longer than any in the queue, so they go to its front.
    fn unpark(&mut self) {
        self.retry_at = None;
        while let Some(peer) = self.parked.pop() {
            self.queue.push_front(peer);
        }
    }

    fn channel(&self, lane: LaneId) -> ChannelId {
        ChannelId {
            lane,
            generation: self.lanes[lane.index()].generation,
        }
    }
}
