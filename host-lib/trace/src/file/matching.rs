//! Builds a [`Trace`] from events, and joins each receive to its send.
//!
//! Of the messages with one envelope, the first goes to the first-posted receive that got that
//! envelope, and so on. That is the endpoint's own rule, so a rank need record no message's identity.

use std::mem::take;

use pioneer_protocol::nic::MAX_HOSTS;
use rustc_hash::FxHashMap;

use super::model::{Message, MessageId, Operation, Rank, Span, Step, Trace};
use crate::{Action, Envelope, Event};

/// These bounds keep every later sum far from overflow: 52 days, and 64 GiB.
const LONGEST_RUN: u64 = 1 << 52;
const LONGEST_MESSAGE: u64 = 1 << 36;
const NO_MESSAGE: MessageId = MessageId::MAX;

/// A posted receive, or a probe that found something.
struct Receive {
    /// Its own step, and that of its completion. For a probe they are the same.
    steps: [u32; 2],
    envelope: Option<Envelope>,
}

/// A process of a rank. Each job under one `pioneer run` has its own.
struct Process {
    /// When it started, and when the rank's previous process was last heard of.
    unix_start: u64,
    previous_unix_end: u64,
    /// Its messages and its receives are those from these on.
    first_message: MessageId,
    first_receive: usize,
}

#[derive(Default)]
struct RankEvents {
    rank: Rank,
    /// When its first process started, and how far its events have come since.
    unix_start: Option<u64>,
    elapsed: u64,
    /// Each of its processes.
    processes: Vec<Process>,
    sends: Vec<MessageId>,
    receives: Vec<Receive>,
    /// The places in `receives` of those that are no probes.
    posts: Vec<u32>,
}

/// The first and the last of the unreceived messages that have one envelope.
type Queue = (MessageId, MessageId);

#[derive(Default)]
pub(super) struct Builder {
    ranks: Vec<RankEvents>,
    messages: Vec<Message>,
    /// For each message, the next in its queue.
    next: Vec<MessageId>,
    /// By destination, and by the envelope as that sees it.
    queues: Vec<FxHashMap<Envelope, Queue>>,
}

impl Builder {
    /// Adds the next event of `rank`. Fails with what is impossible about it.
    pub(super) fn add(&mut self, hosts: u32, rank: u16, event: Event) -> Result<(), &'static str> {
        self.include(rank.into(), hosts)?;
        let own = &mut self.ranks[usize::from(rank)];
        let start = (own.elapsed.saturating_add(event.computed)).saturating_add(event.paused);
        let mut call = Span {
            start,
            end: start.saturating_add(event.waited),
        };
        if let Action::Start { unix_nanos } = event.action {
            own.processes.push(Process {
                unix_start: unix_nanos,
                previous_unix_end: (own.unix_start).map_or(0, |it| it.saturating_add(own.elapsed)),
                first_message: self.messages.len() as MessageId,
                first_receive: own.receives.len(),
            });
            // A later process of the same rank goes on after the earlier one.
            let first = *own.unix_start.get_or_insert(unix_nanos);
            call.end = call.end.max(unix_nanos.saturating_sub(first));
            call.start = call.end;
        }
        if call.end > LONGEST_RUN {
            return Err("runs for longer than 52 days");
        }
        own.elapsed = call.end;
        let operation = self.operation(hosts, rank, event.action)?;
        let (own, computed) = (&mut self.ranks[usize::from(rank)].rank, event.computed);
        own.calls.push(call);
        own.steps.push(Step {
            computed,
            operation,
        });
        Ok(())
    }

    fn include(&mut self, rank: u32, hosts: u32) -> Result<(), &'static str> {
        if rank >= hosts.min(MAX_HOSTS as u32) {
            return Err("names a rank that the job did not have");
        } else if rank as usize >= self.ranks.len() {
            self.ranks.resize_with(rank as usize + 1, Default::default);
            self.queues.resize_with(rank as usize + 1, Default::default);
        }
        Ok(())
    }

    /// A receive's operations stay [`Operation::Other`] until its message is known.
    fn operation(
        &mut self,
        hosts: u32,
        rank: u16,
        action: Action,
    ) -> Result<Operation, &'static str> {
        let own = &mut self.ranks[usize::from(rank)];
        let steps = [own.rank.steps.len() as u32; 2];
        Ok(match action {
            Action::Inject { envelope, bytes } | Action::Send { envelope, bytes } => {
                self.include(envelope.peer, hosts)?;
                let is_buffered = matches!(action, Action::Inject { .. });
                Operation::Send(self.send(rank, envelope, bytes, is_buffered)?)
            }
            Action::Sent { back } => Operation::AwaitSend(earlier(&own.sends, back)?),
            Action::Detached { back } => {
                self.messages[earlier(&own.sends, back)? as usize].is_buffered = true;
                Operation::Poll
            }
            Action::Post => {
                let envelope = None;
                own.posts.push(own.receives.len() as u32);
                own.receives.push(Receive { steps, envelope });
                Operation::Other
            }
            Action::Received { back, envelope } => {
                let receive = &mut own.receives[earlier(&own.posts, back)? as usize];
                if receive.envelope.replace(envelope).is_some() {
                    return Err("completes one receive twice");
                }
                receive.steps[1] = steps[1];
                Operation::Other
            }
            Action::Probed { envelope } => {
                let envelope = Some(envelope);
                own.receives.push(Receive { steps, envelope });
                Operation::Other
            }
            Action::Polled => Operation::Poll,
            Action::Start { .. } => Operation::Other,
        })
    }

    fn send(
        &mut self,
        source: u16,
        envelope: Envelope,
        bytes: u64,
        is_buffered: bool,
    ) -> Result<MessageId, &'static str> {
        if bytes > LONGEST_MESSAGE {
            return Err("sends a message of more than 64 GiB");
        }
        let id = self.messages.len() as MessageId;
        self.messages.push(Message {
            source,
            destination: envelope.peer as u16,
            bytes,
            is_buffered,
        });
        self.next.push(NO_MESSAGE);
        self.ranks[usize::from(source)].sends.push(id);
        let (queues, peer) = (&mut self.queues[envelope.peer as usize], source.into());
        (queues.entry(Envelope { peer, ..envelope }))
            .and_modify(|(_, last)| self.next[std::mem::replace(last, id) as usize] = id)
            .or_insert((id, id));
        Ok(id)
    }

    /// Fills in the ranks and the messages of `trace`.
    pub(super) fn finish(mut self, trace: &mut Trace) {
        let mut is_received = vec![false; self.messages.len()];
        let mut unsent = 0;
        let processes = self.ranks.iter_mut().map(|own| take(&mut own.processes));
        let processes: Vec<_> = processes.collect();
        let sender_started = |id: MessageId| {
            let own = &processes[usize::from(self.messages[id as usize].source)];
            let started = own.partition_point(|it| it.first_message <= id);
            own[..started].last().map_or(u64::MAX, |it| it.unix_start)
        };
        for ((own, queues), processes) in
            (self.ranks.iter_mut().zip(&mut self.queues)).zip(&processes)
        {
            let steps = &mut own.rank.steps;
            for (place, receive) in take(&mut own.receives).into_iter().enumerate() {
                let Some(envelope) = receive.envelope else {
                    continue;
                };
                // What an earlier job left unreceived was dropped with that job.
                let started = processes.partition_point(|it| it.first_receive <= place);
                let since = processes[..started]
                    .last()
                    .map_or(0, |it| it.previous_unix_end);
                while let Some((first, _)) = queues.get_mut(&envelope)
                    && *first != NO_MESSAGE
                    && sender_started(*first) < since
                {
                    *first = self.next[*first as usize];
                }
                let [posted, completed] = receive.steps.map(|step| step as usize);
                match queues.get_mut(&envelope) {
                    None | Some((NO_MESSAGE, _)) => unsent += u64::from(posted != completed),
                    Some((first, _)) if posted == completed => {
                        steps[posted].operation = Operation::AwaitEnvelope(*first);
                    }
                    Some((first, _)) => {
                        steps[posted].operation = Operation::Post(*first);
                        steps[completed].operation = Operation::AwaitReceive(*first);
                        is_received[*first as usize] = true;
                        *first = self.next[*first as usize];
                    }
                }
            }
        }
        if unsent > 0 {
            let gap = format!("the trace lacks the sends of {unsent} messages that were received");
            trace.gaps.push(gap);
        }
        let origin = self.ranks.iter().filter_map(|own| own.unix_start).min();
        for own in &mut self.ranks {
            let late = own.unix_start.zip(origin).map_or(0, |(own, all)| own - all);
            for call in &mut own.rank.calls {
                call.start += late.min(LONGEST_RUN);
                call.end += late.min(LONGEST_RUN);
            }
            for step in &own.rank.steps {
                if let Operation::AwaitSend(id) = step.operation {
                    self.messages[id as usize].is_buffered |= !is_received[id as usize];
                }
            }
        }
        trace.ranks = self.ranks.into_iter().map(|own| own.rank).collect();
        trace.messages = self.messages;
    }
}

/// The entry that `back` others have followed.
fn earlier(list: &[u32], back: u64) -> Result<u32, &'static str> {
    let entry = list.iter().nth_back(back.try_into().unwrap_or(usize::MAX));
    (entry.copied()).ok_or("completes an operation that it never started")
}
