//! Poll sets: queues and counters that are asked together whether they have news.

use super::{Resource, State};
use crate::abi::{FI_EINVAL, FI_ENOENT};
use crate::threads::Call;
use crate::{Errno, Outcome};

struct Member {
    resource: Resource,
    context: usize,
    /// A counter's successes and errors when it was last polled.
    seen: [u64; 2],
}

#[derive(Default)]
pub(crate) struct PollSet(Vec<Member>);

impl PollSet {
    pub(super) fn has(&self, resource: Resource) -> bool {
        self.0.iter().any(|member| member.resource == resource)
    }

    pub(crate) fn add(&mut self, resource: Resource, context: usize) -> Outcome {
        if self.has(resource) {
            return Err(Errno(FI_EINVAL));
        }
        self.0.push(Member {
            resource,
            context,
            seen: [0; 2],
        });
        Ok(())
    }

    pub(crate) fn remove(&mut self, resource: Resource) -> Outcome {
        let index = self.0.iter().position(|member| member.resource == resource);
        self.0.remove(index.ok_or(Errno(FI_ENOENT))?);
        Ok(())
    }
}

impl State {
    /// The contexts of up to `room` members that have entries, or have counted since the last poll.
    pub(crate) fn poll(&mut self, set: usize, room: usize) -> Vec<usize> {
        let is_busy = self.progress();
        let with_news = self.poll_sets[set].0.iter_mut().filter_map(|member| {
            let has_news = match member.resource {
                Resource::Queue(id) => !self.queues[id].is_empty(),
                Resource::Counter(id) => {
                    let now = [false, true].map(|errors| *self.counters[id].value(errors));
                    std::mem::replace(&mut member.seen, now) != now
                }
                _ => false,
            };
            has_news.then_some(member.context)
        });
        let contexts: Vec<_> = with_news.take(room).collect();
        if contexts.is_empty() && !is_busy {
            self.idle(Call::Poll);
        }
        contexts
    }
}
