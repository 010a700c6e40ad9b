//! The ring with its hosts, as a model: every order of their steps, and what must hold throughout.
//!
//! The hosts keep the NIC's rules in [`pioneer_protocol::token`], and use all the freedom that those
//! leave them.

use std::marker::PhantomData;

use pioneer_protocol::frame::Header;
use pioneer_protocol::token::{ChannelId, Reason};
use pioneer_protocol::{Frame, Generation, HostId, LaneId, PortId, Token};
use stateright::{Model, Property};

use super::ring::{Arrival, Fault, Item, Ring};
use super::scenario::Scenario;

pub(super) const NO_DEADLOCK: &str = "no deadlock";
pub(super) const NO_LEAK: &str = "no leaked lane";
pub(super) const NO_MISDELIVERY: &str = "no misdelivery";
pub(super) const NO_LOSS: &str = "no frame lost without a fault";
const NO_STRAY_TOKEN: &str = "no token out of turn";

/// Situations that a scenario is meant to reach, which shows that the search is not empty.
pub(super) const ALL_DELIVERED: &str = "every frame is delivered";
pub(super) const CANCEL_CROSSES_GRANT: &str = "a cancel crosses a grant";
pub(super) const REVOCATION_CROSSES_DATA: &str = "a revocation crosses a frame";
pub(super) const FAULT_BREAKS_CHANNEL: &str = "a fault breaks an open channel";
pub(super) const EPOCH_FLUSHES: &str = "an epoch flushes a waiting token";
pub(super) const TIMES_OUT: &str = "a hold time and a set-up time-out run out";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Stage {
    #[default]
    Wanted,
    Asked(ChannelId),
    Open(ChannelId),
    Cancelled(ChannelId),
    Over,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Progress {
    stage: Stage,
    /// The frames that the host has sent, less those that it was told were dropped at the gate.
    sent: u8,
    delivered: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct World<R> {
    ring: R,
    jobs: Vec<Progress>,
    /// For each host and incoming lane, the channel and its source.
    incoming: [[Option<(ChannelId, HostId)>; 2]; 3],
    has_suffered: bool,
    /// The property that the last step broke, or the situation that it was.
    last_step: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Move<S> {
    Fabric(S),
    Ask(usize),
    SendFrame(usize),
    Cancel(usize),
    Fault(Fault),
}

impl Stage {
    fn channel(self) -> Option<ChannelId> {
        match self {
            Self::Asked(channel) | Self::Open(channel) | Self::Cancelled(channel) => Some(channel),
            Self::Wanted | Self::Over => None,
        }
    }
}

impl<R: Ring> World<R> {
    fn job_on(&self, scenario: &Scenario, host: usize, lane: LaneId) -> Option<usize> {
        (0..self.jobs.len()).find(|&job| {
            let channel = self.jobs[job].stage.channel();
            scenario.jobs[job].source == host && channel.is_some_and(|channel| channel.lane == lane)
        })
    }

    fn free_lane(&self, scenario: &Scenario, host: usize) -> Option<LaneId> {
        let mut lanes = (0..scenario.lanes).map(LaneId);
        lanes.find(|&lane| self.ring.is_up(host) && self.job_on(scenario, host, lane).is_none())
    }

    /// The moves that are bound to come. The others are choices, which may never be made.
    fn due_moves(&self, scenario: &Scenario) -> Vec<Move<R::Step>> {
        let senders =
            self.jobs
                .iter()
                .zip(&scenario.jobs)
                .enumerate()
                .filter(|(_, (progress, job))| {
                    matches!(progress.stage, Stage::Open(channel)
                if progress.sent < job.frames && self.ring.can_send_frame(job.source, channel.lane))
                });
        let steps = self.ring.steps().into_iter().map(Move::Fabric);
        steps
            .chain(senders.map(|(job, _)| Move::SendFrame(job)))
            .collect()
    }

    /// Whether `holds` is true, or the world is still in motion.
    fn at_rest(&self, scenario: &Scenario, holds: bool) -> bool {
        holds || !self.due_moves(scenario).is_empty()
    }

    fn is_anyone_waiting(&self, scenario: &Scenario) -> bool {
        self.jobs
            .iter()
            .zip(&scenario.jobs)
            .any(|(progress, job)| match progress.stage {
                Stage::Asked(_) | Stage::Cancelled(_) => true,
                Stage::Open(_) => progress.sent < job.frames,
                Stage::Wanted | Stage::Over => false,
            })
    }

    /// Whether the lanes that are taken are just those of the channels that hosts have open.
    fn are_lanes_accounted_for(&self, scenario: &Scenario) -> bool {
        let jobs = self.jobs.iter().zip(&scenario.jobs);
        let open = jobs.filter(|(progress, _)| matches!(progress.stage, Stage::Open(_)));
        let hops: usize = open.clone().map(|(_, job)| job.switches()).sum();

        let mut taken = [0; 3];
        for (switch, port) in (0..9).map(|n| (n / 3, PortId(n as u8 % 3))) {
            let status = self.ring.router(switch).port_status(port);
            taken[0] += usize::from(status.incoming);
            taken[1] += usize::from(status.outgoing);
            taken[2] += usize::from(status.waiting);
        }
        taken == [hops, hops, 0] && self.incoming.iter().flatten().flatten().count() == open.count()
    }

    fn ask(&mut self, scenario: &Scenario, job: usize) -> Option<()> {
        let host = scenario.jobs[job].source;
        let (lane, generation) = (self.free_lane(scenario, host)?, Generation(job as u16));
        let channel = ChannelId { lane, generation };
        let request = scenario.jobs[job].request(scenario.classes);
        self.ring
            .send(host, Item::Token(Token::Pioneer(channel, request)));
        self.jobs[job].stage = Stage::Asked(channel);
        Some(())
    }

    fn send_frame(&mut self, scenario: &Scenario, job: usize) -> Option<()> {
        let (plan, progress) = (&scenario.jobs[job], &mut self.jobs[job]);
        let header = Header {
            source: HostId(plan.source as u32),
            destination: HostId(plan.destination() as u32),
            offset: progress.sent.into(),
            is_first: progress.sent == 0,
        };
        let mut frame = vec![0; Frame::len_for(1)];
        Frame::write(&mut frame, header, &[job as u8]).unwrap();
        self.ring.send(
            plan.source,
            Item::Frame(progress.stage.channel()?.lane, frame),
        );
        progress.sent += 1;
        Some(())
    }

    fn cancel(&mut self, scenario: &Scenario, job: usize) {
        if let Stage::Asked(channel) | Stage::Open(channel) = self.jobs[job].stage {
            self.ring.send(
                scenario.jobs[job].source,
                Item::Token(Token::Cancel(channel)),
            );
            self.jobs[job].stage = Stage::Cancelled(channel);
        }
    }

    fn arrive(&mut self, scenario: &Scenario, host: usize, arrival: Arrival) {
        match arrival {
            Arrival::Item(Item::Frame(lane, frame)) => self.receive_frame(host, lane, &frame),
            Arrival::Item(Item::Token(token)) => {
                if self.receive_token(scenario, host, token).is_none() {
                    self.last_step = Some(NO_STRAY_TOKEN);
                }
            }
            Arrival::LinkDown => {
                self.incoming[host] = [None; 2];
                for lane in (0..scenario.lanes).map(LaneId) {
                    if let Some(job) = self.job_on(scenario, host, lane) {
                        self.jobs[job].stage = Stage::Over;
                    }
                }
            }
        }
    }

    /// A frame must come to its host, on its sender's channel, once and with none missing before it.
    fn receive_frame(&mut self, host: usize, lane: LaneId, frame: &[u8]) {
        let frame = Frame::parse(frame).unwrap();
        let (header, progress) = (
            frame.header(),
            &mut self.jobs[usize::from(frame.payload()[0])],
        );
        let source = self.incoming[host][lane.index()].map(|(_, source)| source);
        if (source, header.destination.index(), header.offset)
            != (Some(header.source), host, progress.delivered.into())
        {
            self.last_step = Some(NO_MISDELIVERY);
        }
        progress.delivered += 1;
    }

    /// Gives `None` for a token that the protocol does not allow now.
    fn receive_token(&mut self, scenario: &Scenario, host: usize, token: Token) -> Option<()> {
        let channel = token.channel();
        let incoming = &mut self.incoming[host][channel.lane.index()];
        match token {
            Token::Pioneer(_, request) if request.destination.index() == host => {
                return incoming
                    .replace((channel, request.source))
                    .is_none()
                    .then_some(());
            }
            Token::Cancel(_) => {
                incoming.take().filter(|(known, _)| *known == channel)?;
                self.ring.send(host, Item::Token(Token::Released(channel)));
                return Some(());
            }
            _ => {}
        }

        let job = self.job_on(scenario, host, channel.lane)?;
        let progress = &mut self.jobs[job];
        progress.stage.channel().filter(|known| *known == channel)?;
        match (token, progress.stage) {
            (Token::Grant(_), Stage::Asked(_)) => progress.stage = Stage::Open(channel),
            (Token::Grant(_), Stage::Cancelled(_)) => self.last_step = Some(CANCEL_CROSSES_GRANT),
            (Token::Released(_), Stage::Cancelled(_)) => progress.stage = Stage::Over,
            (Token::Refuse(..), Stage::Asked(_) | Stage::Cancelled(_)) => {
                self.cancel(scenario, job)
            }
            (Token::Closed { reason, frames, .. }, Stage::Open(_) | Stage::Cancelled(_)) => {
                let dropped = progress.sent.checked_sub(frames as u8)?;
                progress.sent -= dropped;
                self.last_step = match reason {
                    Reason::Revoked if frames == 0 && !scenario.has_timeouts => return None,
                    Reason::Revoked => (dropped > 0).then_some(REVOCATION_CROSSES_DATA),
                    _ => Some(FAULT_BREAKS_CHANNEL),
                };
                self.cancel(scenario, job);
            }
            _ => return None,
        }
        Some(())
    }

    fn total(&self, counter: fn(&pioneer_firmware::router::Counters) -> u64) -> u64 {
        (0..3)
            .map(|switch| counter(self.ring.router(switch).counters()))
            .sum()
    }
}

pub(super) struct RingModel<R>(pub(super) Scenario, pub(super) PhantomData<R>);

impl<R: Ring> Model for RingModel<R> {
    type State = World<R>;
    type Action = Move<R::Step>;

    fn init_states(&self) -> Vec<World<R>> {
        vec![World {
            ring: R::new(&self.0),
            jobs: vec![Progress::default(); self.0.jobs.len()],
            incoming: Default::default(),
            has_suffered: false,
            last_step: None,
        }]
    }

    fn actions(&self, world: &World<R>, moves: &mut Vec<Self::Action>) {
        moves.extend(world.due_moves(&self.0));
        for (job, plan) in self.0.jobs.iter().enumerate() {
            match world.jobs[job].stage {
                Stage::Wanted => moves.push(Move::Ask(job)),
                Stage::Asked(_) | Stage::Open(_) if plan.may_cancel => {
                    moves.push(Move::Cancel(job))
                }
                _ => {}
            }
        }
        if !world.has_suffered {
            let faults = self
                .0
                .faults
                .iter()
                .filter(|&&fault| world.ring.can_suffer(fault));
            moves.extend(faults.copied().map(Move::Fault));
        }
    }

    fn next_state(&self, world: &World<R>, action: Self::Action) -> Option<World<R>> {
        let (scenario, mut world) = (&self.0, world.clone());
        world.last_step = None;
        let mut arrivals = Vec::new();
        match action {
            Move::Fabric(step) => arrivals = world.ring.take(scenario, step),
            Move::Ask(job) => world.ask(scenario, job)?,
            Move::SendFrame(job) => world.send_frame(scenario, job)?,
            Move::Cancel(job) => world.cancel(scenario, job),
            Move::Fault(fault) => {
                world.has_suffered = true;
                arrivals = world.ring.suffer(scenario, fault);
            }
        }
        for (host, arrival) in arrivals {
            world.arrive(scenario, host, arrival);
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(NO_DEADLOCK, |Self(scenario, _), world| {
                world.at_rest(scenario, !world.is_anyone_waiting(scenario))
            }),
            Property::<Self>::always(NO_LEAK, |Self(scenario, _), world| {
                world.is_anyone_waiting(scenario)
                    || world.at_rest(scenario, world.are_lanes_accounted_for(scenario))
            }),
            Property::<Self>::always(NO_LOSS, |Self(scenario, _), world| {
                let is_whole = world.jobs.iter().all(|job| job.delivered == job.sent);
                let may_lose = world.has_suffered
                    && scenario
                        .faults
                        .iter()
                        .any(|fault| !matches!(fault, Fault::Loss(_)));
                world.at_rest(scenario, is_whole || may_lose)
            }),
            Property::<Self>::always(NO_MISDELIVERY, |_, world| {
                world.last_step != Some(NO_MISDELIVERY)
            }),
            Property::<Self>::always(NO_STRAY_TOKEN, |_, world| {
                world.last_step != Some(NO_STRAY_TOKEN)
            }),
            Property::<Self>::sometimes(ALL_DELIVERED, |Self(scenario, _), world| {
                world
                    .jobs
                    .iter()
                    .zip(&scenario.jobs)
                    .all(|(job, plan)| job.delivered == plan.frames)
            }),
            Property::<Self>::sometimes(CANCEL_CROSSES_GRANT, |_, world| {
                world.last_step == Some(CANCEL_CROSSES_GRANT)
            }),
            Property::<Self>::sometimes(REVOCATION_CROSSES_DATA, |_, world| {
                world.last_step == Some(REVOCATION_CROSSES_DATA)
            }),
            Property::<Self>::sometimes(FAULT_BREAKS_CHANNEL, |_, world| {
                world.last_step == Some(FAULT_BREAKS_CHANNEL)
            }),
            Property::<Self>::sometimes(EPOCH_FLUSHES, |_, world| {
                world.total(|counters| counters.flushed) > 0
            }),
            Property::<Self>::sometimes(TIMES_OUT, |_, world| {
                world.total(|counters| counters.holds_expired) > 0
                    && world.total(|counters| counters.setup_timeouts) > 0
            }),
        ]
    }
}
