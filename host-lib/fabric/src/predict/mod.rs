//! Predicts how long a traced job takes on a fabric, with a core for each rank.
//!
//! `replay` plays the ranks and their endpoints, and `nic` feeds what they send to the simulator.

mod nic;
mod replay;

use std::time::Duration;

use pioneer_protocol::{Frame, HostId, Instant};
use pioneer_trace::{Span, Trace};

use self::nic::NicQueue;
pub use self::replay::Protocol;
use self::replay::Replay;
use crate::sim::{self, Hardware, Routing, Simulation};
use crate::{Progress, Rates, Topology};

/// Every frame is simulated, and this many bytes of them take about half an hour.
const MOST_BYTES: u64 = 1 << 42;
const STEPS_PER_PROGRESS: u64 = 1 << 14;

/// The network to replay on.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its lanes, delay, faults and seed. The rest describes a pattern of traffic, and is not used.
    pub sim: sim::Options,
    /// How fast its links are.
    pub rates: Rates,
    /// How the ranks send long messages.
    pub protocol: Protocol,
    /// Whether to fill in [`Replayed::calls`].
    pub keeps_calls: bool,
}

/// How the ranks fared. Times are in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Replayed {
    /// From the first message to the last.
    pub span: Span,
    /// How long the job computes before that and after it.
    pub outside: u64,
    /// How much of the span each rank spent waiting for messages.
    pub waited: Vec<u64>,
    /// When each rank made the call of each of its steps, if that was asked for.
    pub calls: Vec<Vec<Span>>,
    /// The ranks that wait for ever.
    pub stuck: Vec<usize>,
    /// Long sends that were let go on without their receivers, since otherwise no rank could.
    pub released: u64,
}

/// A replay on a fabric.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// The ranks' side.
    pub replayed: Replayed,
    /// The bytes of each link's frames and tokens, and how long they took it. Cable `c` has the
    /// links `2c` and `2c + 1`.
    pub links: Vec<(u64, Duration)>,
    /// The fabric's counters, unless no message left its rank.
    pub fabric: Option<sim::Outcome>,
}

/// Replays `trace` on a network that delivers every message at once.
pub fn on_ideal_network(
    trace: &Trace,
    protocol: Protocol,
    progress: &mut dyn FnMut(Progress),
) -> Replayed {
    without_fabric(Replay::new(trace, protocol, false), progress)
}

fn without_fabric(mut replay: Replay<'_>, progress: &mut dyn FnMut(Progress)) -> Replayed {
    let mut steps = 0;
    while replay.run_next() || replay.release_senders() {
        while let Some(sent) = replay.next_transmission() {
            replay.arrive(replay.now(), sent.id);
        }
        report(&mut steps, "ideal network", replay.progress(), progress);
    }
    replay.finish()
}

/// Replays `trace` on `topology`, with rank r on host r. The same input gives the same result.
///
/// # Errors
///
/// If the topology has too few hosts, the trace carries too much, or the options do not fit as
/// [`simulate`](sim::simulate) says.
pub fn predict(
    trace: &Trace,
    topology: &Topology,
    routing: &mut dyn Routing,
    options: &Options,
    progress: &mut dyn FnMut(Progress),
) -> Result<Prediction, sim::Error> {
    check_size(trace, topology).map_err(sim::Error)?;
    let mut replay = Replay::new(trace, options.protocol, options.keeps_calls);
    if topology.hosts().len() < 2 {
        return Ok(Prediction {
            replayed: without_fabric(replay, progress),
            links: vec![Default::default(); 2 * topology.cables().len()],
            fabric: None,
        });
    }
    let hardware = Hardware {
        rates: options.rates,
        cuts_through: true,
        hold: hold_time(topology, options),
    };
    let ranks = topology.host_ids().take(trace.ranks.len());
    let queues = || ranks.map(NicQueue::new).collect();
    let mut fabric = Simulation::new(topology, routing, (&options.sim, &hardware), queues)?;
    let frames_of = |bytes: u64| bytes.div_ceil(Frame::MAX_PAYLOAD as u64).max(1);
    let frames: u64 = trace.messages.iter().map(|it| frames_of(it.bytes)).sum();
    let mut steps = 0;
    loop {
        let (rank_due, is_sending) = (replay.next_due(), replay.in_flight() > 0);
        let fabric_due = fabric.next_deadline().map(Instant::as_nanos);
        let goes_on = match fabric_due.filter(|&due| rank_due.map_or(is_sending, |it| due <= it)) {
            Some(now) => {
                let has_stepped = fabric.step();
                (fabric.context.arrived.drain(..)).for_each(|id| replay.arrive(now, id));
                has_stepped
            }
            None => replay.run_next() || (!is_sending && replay.release_senders()),
        };
        if !goes_on {
            break;
        }
        while let Some(sent) = replay.next_transmission() {
            let (now, source) = (replay.now(), HostId(sent.source.into()));
            match sent.source == sent.destination {
                true => replay.arrive(now, sent.id),
                false => fabric.post(Instant::from_nanos(now), source, |queue| queue.push(sent)),
            }
        }
        // Steps and frames are what takes the time.
        let (done, total) = replay.progress();
        let work = (done + fabric.frames_delivered().min(frames), total + frames);
        report(&mut steps, "predicting", work, progress);
    }
    Ok(Prediction {
        links: fabric.link_loads().collect(),
        fabric: Some(fabric.outcome(replay.in_flight())),
        replayed: replay.finish(),
    })
}

fn check_size(trace: &Trace, topology: &Topology) -> Result<(), String> {
    let (ranks, hosts) = (trace.ranks.len(), topology.hosts().len());
    let sizes = trace.messages.iter().map(|message| message.bytes);
    if ranks > hosts {
        Err(format!(
            "the trace has {ranks} ranks, and the topology has room for {hosts}"
        ))
    } else if sizes.fold(0, u64::saturating_add) > MOST_BYTES {
        Err(format!(
            "the trace's messages hold more than the {} TiB that can be simulated; record a \
             shorter run",
            MOST_BYTES >> 40
        ))
    } else {
        Ok(())
    }
}

/// A job's hold time, or on slow links long enough for a grant's first frame to get its turns.
/// With less, a crowded fabric would open channels that carry nothing.
fn hold_time(topology: &Topology, options: &Options) -> Duration {
    let frame = sim::longest_frame(topology, options.rates);
    let turns = 2 * (u32::from(options.sim.lanes) + 2) * frame + 4 * options.sim.link_delay;
    turns.max(Duration::from_millis(1))
}

fn report(
    steps: &mut u64,
    stage: &'static str,
    (done, total): (u64, u64),
    progress: &mut dyn FnMut(Progress),
) {
    *steps += 1;
    if steps.is_multiple_of(STEPS_PER_PROGRESS) {
        progress(Progress { stage, done, total });
    }
}
