//! Tells the recorder of `pioneer run --trace` what the endpoint's caller does.
//!
//! A traced endpoint takes no fast path, so only the general functions come here.

use pioneer_protocol::HostId;
use pioneer_trace::Recorder;

use super::{Completion, CompletionKind, Endpoint, Envelope, RECEIPT_SPACE, Status};
use crate::Failure;

/// The envelope of a message to `peer`, as a trace has it.
pub(super) fn addressed(peer: HostId, envelope: Envelope) -> pioneer_trace::Envelope {
    pioneer_trace::Envelope {
        peer: peer.0,
        space: envelope.space,
        tag: envelope.tag,
    }
}

fn envelope_of(status: &Status) -> pioneer_trace::Envelope {
    pioneer_trace::Envelope {
        peer: status.source.0,
        space: status.space,
        tag: status.tag,
    }
}

pub(super) fn note_probe(recorder: &mut Recorder, found: Option<Status>) {
    found.inspect(|status| recorder.probed(envelope_of(status)));
}

pub(super) fn note_completion(recorder: &mut Recorder, completion: Option<&Completion>) {
    let Some(completion) = completion else { return };
    let (context, envelope) = (completion.context, envelope_of(&completion.status));
    // No call sent a receipt, so a trace has no message for it.
    let has_message = matches!(completion.error, None | Some(Failure::Truncated))
        && envelope.space != RECEIPT_SPACE;
    match completion.kind {
        CompletionKind::Sent => recorder.sent(context, has_message),
        CompletionKind::Received => recorder.received(context, has_message.then_some(envelope)),
        CompletionKind::Arrived(_) if has_message => recorder.probed(envelope),
        CompletionKind::Arrived(_) => {}
    }
}

impl Endpoint {
    /// Has `recorder` told of every call from now on.
    pub(super) fn record_to(&mut self, recorder: Recorder) {
        self.recorder = Some(Box::new(recorder));
        self.step = |this| this.traced(Self::step_nic, |_, _| {});
        (self.protocol.peers.iter_mut()).for_each(|peer| peer.takes_fast_path = false);
    }

    /// Makes a `call`. If there is a recorder, it times the call and has `note` say what it did.
    #[inline(always)]
    pub(super) fn traced<T>(
        &mut self,
        call: impl FnOnce(&mut Self) -> T,
        note: impl FnOnce(&mut Recorder, &T),
    ) -> T {
        if let Some(recorder) = &mut self.recorder {
            std::hint::cold_path();
            recorder.enter();
        }
        let result = call(self);
        if let Some(recorder) = &mut self.recorder {
            std::hint::cold_path();
            note(recorder, &result);
            recorder.leave();
        }
        result
    }
}
