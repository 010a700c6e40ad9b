//! Pushed messages, whose payload follows their envelope without being asked for.
//!
//! The round trip of a rendezvous would cost a message of middle size a good part of its
//! time. A pushed payload streams straight into its receive if that is posted. Otherwise it lands in
//! memory of the endpoint's, against the sender's allowance, as an eager one would.

use slab::Slab;

use super::Completion;
use crate::{Failure, Region};

/// How many steps a payload that has no receive is left with the NIC. In an exchange its receive is
/// often posted just after the polls that end the last turn.
pub(super) const LANDING_DELAY: u8 = 6;

/// Names a landing among an endpoint's.
pub(super) type LandingId = usize;

struct Landing {
    length: usize,
    /// Set once its transfer has ended.
    payload: Option<Result<Vec<u8>, Failure>>,
    /// The receive that has been given the message.
    receive: Option<(Region, Completion)>,
}

/// The pushed payloads that no receive could take when their envelopes came.
#[derive(Default)]
pub(super) struct Landings(Slab<Landing>);

/// A receive that has ended, with the length of the payload whose memory it has freed.
pub(super) type Received = (Completion, usize);

impl Landings {
    pub(super) fn add(&mut self, length: usize) -> LandingId {
        self.0.insert(Landing {
            length,
            payload: None,
            receive: None,
        })
    }

    /// Its payload goes straight to a receive after all.
    pub(super) fn cancel(&mut self, id: LandingId) {
        self.0.remove(id);
    }

    /// The transfer has ended.
    pub(super) fn end(
        &mut self,
        id: LandingId,
        payload: Result<Vec<u8>, Failure>,
    ) -> Option<Received> {
        self.0[id].payload = Some(payload);
        self.finish(id)
    }

    /// Gives the payload to a receive, now or when it has come.
    pub(super) fn receive(
        &mut self,
        id: LandingId,
        buffer: Region,
        completion: Completion,
    ) -> Option<Received> {
        self.0[id].receive = Some((buffer, completion));
        self.finish(id)
    }

    /// The receives that wait for a payload.
    pub(super) fn receives(&self) -> impl Iterator<Item = &Completion> {
        (self.0.iter()).filter_map(|(_, landing)| Some(&landing.receive.as_ref()?.1))
    }

    pub(super) fn receives_mut(&mut self) -> impl Iterator<Item = &mut Completion> {
        (self.0.iter_mut()).filter_map(|(_, landing)| Some(&mut landing.receive.as_mut()?.1))
    }

    fn finish(&mut self, id: LandingId) -> Option<Received> {
        let landing = &mut self.0[id];
        let (mut buffer, completion) = landing.receive.take_if(|_| landing.payload.is_some())?;
        let Landing {
            length, payload, ..
        } = self.0.remove(id);
        let filled = payload?.map(|bytes| buffer.fill(&bytes));
        Some(match filled {
            Ok(()) => (completion, length),
            Err(failure) => (completion.failed(failure), length),
        })
    }
}
