//! Hands an endpoint that has been used to a new owner.

use super::receive::Filling;
use super::send::Queued;
use super::{CompletionKind, Endpoint};

impl Endpoint {
    /// Makes sure that nothing begun before this call completes with any context but `context`, so
    /// that a new owner can choose its own contexts freely.
    ///
    /// Receives that have no message yet are dropped, and so are completions that nobody has taken.
    /// No space stays announced, and messages that were only announced can be matched again.
    pub(crate) fn disown_operations(&mut self, context: u64) {
        let protocol = &mut self.protocol;
        for posted in protocol.matcher.contexts().collect::<Vec<_>>() {
            protocol.matcher.cancel(posted);
        }
        protocol.announced.clear();
        for completion in protocol.completions.drain(..) {
            if let CompletionKind::Arrived(claim) = completion.kind {
                protocol.matcher.hold(*claim.0);
            }
        }
        let unfinished = protocol.peers.iter_mut().flat_map(|peer| {
            let backlog = peer.backlog.iter_mut().filter_map(|queued| match queued {
                Queued::Eager(_, _, completion) => Some(completion),
                Queued::Control(_) => None,
            });
            let pending = peer
                .pending
                .iter_mut()
                .map(|transfer| &mut transfer.filling);
            let receives = pending
                .chain(&mut peer.filling)
                .filter_map(|filling| match filling {
                    Filling::Receive(completion) => Some(completion),
                    Filling::Landing(_) => None,
                });
            backlog
                .chain(peer.streaming.iter_mut().flatten())
                .chain(receives)
        });
        let unfinished = unfinished.chain(protocol.landings.receives_mut());
        for completion in unfinished.chain(protocol.offers.completions_mut()) {
            completion.context = context;
        }
    }
}
