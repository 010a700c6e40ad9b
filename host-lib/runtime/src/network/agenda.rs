//! Which nodes have work, now and later. Idle nodes cost nothing.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use pioneer_fabric::SwitchId;
use pioneer_protocol::{HostId, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    Switch(SwitchId),
    Host(HostId),
}

#[derive(Clone, Copy, Default)]
struct Entry {
    is_ready: bool,
    /// Its earliest time in `timers`.
    wakes_at: Option<Instant>,
}

pub(super) struct Agenda {
    switches: Vec<Entry>,
    hosts: Vec<Entry>,
    ready: VecDeque<Node>,
    timers: BinaryHeap<Reverse<(Instant, Node)>>,
}

impl Agenda {
    pub(super) fn new(switches: usize, hosts: usize) -> Self {
        Self {
            switches: vec![Entry::default(); switches],
            hosts: vec![Entry::default(); hosts],
            ready: VecDeque::new(),
            timers: BinaryHeap::new(),
        }
    }

    pub(super) fn wake(&mut self, node: Node) {
        if !std::mem::replace(&mut self.entry(node).is_ready, true) {
            self.ready.push_back(node);
        }
    }

    /// Timers are never taken back: waking a node for nothing is harmless.
    pub(super) fn wake_at(&mut self, node: Node, at: Option<Instant>) {
        let Some(at) = at else { return };
        let entry = self.entry(node);
        if entry.wakes_at.is_none_or(|earliest| at < earliest) {
            entry.wakes_at = Some(at);
            self.timers.push(Reverse((at, node)));
        }
    }

    pub(super) fn wake_due(&mut self, now: Instant) {
        while let Some(&Reverse((at, node))) = self.timers.peek().filter(|timer| timer.0.0 <= now) {
            self.timers.pop();
            if self
                .entry(node)
                .wakes_at
                .take_if(|earliest| *earliest == at)
                .is_some()
            {
                self.wake(node);
            }
        }
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn next_ready(&mut self) -> Option<Node> {
        let node = self.ready.pop_front()?;
        self.entry(node).is_ready = false;
        Some(node)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if self.ready.is_empty() {
            self.timers.peek().map(|timer| timer.0.0)
        } else {
            Some(Instant::ZERO)
        }
    }

    fn entry(&mut self, node: Node) -> &mut Entry {
        match node {
            Node::Switch(switch) => &mut self.switches[switch.index()],
            Node::Host(host) => &mut self.hosts[host.index()],
        }
    }
}
