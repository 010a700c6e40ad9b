//! A NIC's channels: which peer holds which lane, and who is next.
//!
//! [`pioneer_protocol::token`] gives the rules that this follows.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pioneer_protocol::token::{ChannelId, Reason, Request};
use pioneer_protocol::{Epoch, Generation, HostId, Instant, LaneId, Token};

use super::{Counters, Routing};

/// A refusal under the current epoch is retried after this long, doubling up to the most.
const LEAST_BACKOFF: Duration = Duration::from_millis(1);
const MOST_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Peer {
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
    is_doomed: bool,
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
pub struct Channels {
    host: HostId,
    hold: Duration,
    lanes: Vec<Lane>,
    free: Vec<LaneId>,
    /// Lanes that are closing or doomed.
    coming_free: usize,
    doomed: Vec<(LaneId, Instant)>,
    /// One for each lane of the link, so empty while it is down.
    incoming: Vec<Option<(Generation, HostId)>>,
    /// The peers that are wanted or have a lane: a few of what may be thousands.
    peers: BTreeMap<HostId, Peer>,
    queue: VecDeque<HostId>,
    /// Wanted peers that were refused or have no route.
    parked: Vec<HostId>,
    retry_at: Option<Instant>,
    backoff: Duration,
    pub(super) epoch: Epoch,
    steps: VecDeque<Step>,
    pub(super) counters: Counters,
}

impl Channels {
    /// The channels of `host`, whose link is down. One that has carried nothing is kept for `hold`.
    pub fn new(host: HostId, hold: Duration) -> Self {
        Self {
            host,
            hold,
            lanes: Vec::new(),
            free: Vec::new(),
            coming_free: 0,
            doomed: Vec::new(),
            incoming: Vec::new(),
            peers: BTreeMap::new(),
            queue: VecDeque::new(),
            parked: Vec::new(),
            retry_at: None,
            backoff: LEAST_BACKOFF,
            epoch: Epoch(0),
            steps: VecDeque::new(),
            counters: Counters::default(),
        }
    }

    /// Forgets every channel, and starts again with `count` lanes: none if the link is down.
    pub fn reset(&mut self, count: u8) {
        for lane in 0..self.lanes.len() {
            match std::mem::take(&mut self.lanes[lane].stage) {
                Stage::Asked(peer, _) => self.park(peer),
                Stage::Open(open) => self.forget(open, false),
                Stage::Free | Stage::Closing => {}
            }
        }
        // Generations go on counting, so an engine never takes a new gate for its old one.
        self.lanes
            .resize(self.lanes.len().max(count.into()), Lane::default());
        self.free = (0..count).rev().map(LaneId).collect();
        self.incoming = vec![None; count.into()];
        self.coming_free = 0;
        self.doomed.clear();
        self.steps.retain(|step| matches!(step, Step::Ended { .. }));
        self.unpark();
    }

    /// There are new routes, so peers that were refused or had none are tried again.
    pub fn set_epoch(&mut self, epoch: Epoch) {
        self.epoch = epoch;
        self.backoff = LEAST_BACKOFF;
        self.unpark();
    }

    /// Asks for a channel to `peer`, who stays wanted until it is granted.
    pub fn want(&mut self, peer: HostId) {
        match self.peers.get(&peer) {
            None => {
                self.peers.insert(peer, Peer::Waiting);
                self.queue.push_back(peer);
            }
            Some(Peer::Waiting) => {}
            Some(Peer::OnLane(lane)) => {
                if let Stage::Open(open) = &mut self.lanes[lane.index()].stage {
                    open.is_wanted_again = true;
                }
            }
        }
    }

    /// The next thing to do.
    pub fn next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// What the NIC has done so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The lane of the open channel to `peer`, and whether it has yet to carry a frame.
    pub(super) fn open_to(&self, peer: HostId) -> Option<(LaneId, bool)> {
        let Peer::OnLane(lane) = *self.peers.get(&peer)? else {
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
        self.queue.len() + self.parked.len() + asked.count()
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
            if open.is_doomed {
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

    /// A token has come from the switch.
    pub fn handle_token(&mut self, now: Instant, token: Token) {
        let channel @ ChannelId { lane, generation } = token.channel();
        if lane.index() >= self.incoming.len() {
            return;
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
            (Token::Closed { reason, frames, .. }, Stage::Open(open)) => {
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
    }

    /// When [`serve`](Self::serve) next has work of its own.
    pub fn next_timeout(&self) -> Option<Instant> {
        self.doomed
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
        while let Some(&(lane, _)) = self.doomed.iter().find(|&&(_, at)| at <= now) {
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
        while self.queue.len() > self.coming_free
            && let Some((lane, open)) = self.least_useful()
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
        self.peers.insert(peer, Peer::OnLane(lane));
        self.steps
            .push_back(Step::Send(Token::Pioneer(self.channel(lane), request)));
    }

    fn granted(&mut self, now: Instant, peer: HostId, channel: ChannelId) {
        let open = Open {
            peer,
            active_at: now,
            frames: 0,
            is_doomed: false,
            is_wanted_again: false,
        };
        self.lanes[channel.lane.index()].stage = Stage::Open(open);
        self.counters.channels_opened += 1;
        self.backoff = LEAST_BACKOFF;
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
            self.backoff = MOST_BACKOFF.min(2 * self.backoff);
        }
    }

    fn least_useful(&self) -> Option<(LaneId, Open)> {
        let open = (0..=u8::MAX)
            .zip(&self.lanes)
            .filter_map(|(number, lane)| match lane.stage {
                Stage::Open(open) if !open.is_doomed => Some((LaneId(number), open)),
                _ => None,
            });
        open.min_by_key(|(_, open)| open.active_at)
    }

    /// Closing a channel before it has carried anything could starve its peer for ever.
    fn evict(&mut self, now: Instant, lane: LaneId, open: Open) {
        let held_until = open.active_at + self.hold;
        if open.frames > 0 || held_until <= now {
            return self.cancel(lane, true);
        }
        self.lanes[lane.index()].stage = Stage::Open(Open {
            is_doomed: true,
            ..open
        });
        self.coming_free += 1;
        self.doomed.push((lane, held_until));
        self.steps.push_back(Step::AwaitFirstFrame(lane));
    }

    fn cancel(&mut self, lane: LaneId, is_clean: bool) {
        self.coming_free += 1;
        self.steps
            .push_back(Step::Send(Token::Cancel(self.channel(lane))));
        let stage = std::mem::replace(&mut self.lanes[lane.index()].stage, Stage::Closing);
        if let Stage::Open(open) = stage {
            if open.is_doomed {
                self.coming_free -= 1;
                self.doomed.retain(|&(doomed, _)| doomed != lane);
            }
            self.forget(open, is_clean);
        }
    }

    fn forget(
        &mut self,
        Open {
            peer,
            is_wanted_again,
            ..
        }: Open,
        is_clean: bool,
    ) {
        self.peers.remove(&peer);
        self.steps.push_back(Step::Ended { peer, is_clean });
        if is_wanted_again {
            self.want(peer);
        }
    }

    fn park(&mut self, peer: HostId) {
        self.peers.insert(peer, Peer::Waiting);
        self.parked.push(peer);
    }

    /// Parked peers have waited longer than any in the queue, so they go to its front.
    fn unpark(&mut self) {
        self.retry_at = None;
        for peer in self.parked.drain(..).rev() {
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
