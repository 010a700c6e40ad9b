//! Credit for the peer's frame buffers, lane by lane.
//!
//! A frame enters the sequence only when the far end has a buffer for it. The sequence thus always
//! drains, and a blocked channel holds up neither another channel nor a token.

use crate::LaneId;

/// Frames that this end has sent, and those of them that the peer has said it is done with.
const SENT: usize = 0;
const REPAID: usize = 1;
/// Frames that this end has received, is done with, and has told the peer that it is done with.
const RECEIVED: usize = 2;
const FREED: usize = 3;
const ANNOUNCED: usize = 4;

/// A view of each lane's counts. All are totals for the session, modulo 256.
pub(super) struct Credits<'a>(&'a mut [[u8; Credits::BYTES_PER_LANE]]);

impl<'a> Credits<'a> {
    pub(super) const BYTES_PER_LANE: usize = 5;

    pub(super) fn new(bytes: &'a mut [u8], lanes: u8) -> Self {
        Self(&mut bytes.as_chunks_mut().0[..lanes.into()])
    }

    /// How many of the peer's buffers for `lane` are taken.
    pub(super) fn outstanding(bytes: &[u8], lane: LaneId) -> u8 {
        let counts = &bytes[lane.index() * Self::BYTES_PER_LANE..];
        counts[SENT].wrapping_sub(counts[REPAID])
    }

    pub(super) fn spend(&mut self, lane: LaneId) {
        let counts = &mut self.0[lane.index()];
        counts[SENT] = counts[SENT].wrapping_add(1);
    }

    /// Counts a frame in; `None` if the peer had no credit for it.
    pub(super) fn receive(&mut self, lane: LaneId, buffers: u8) -> Option<()> {
        let counts = self.0.get_mut(lane.index())?;
        (counts[RECEIVED].wrapping_sub(counts[ANNOUNCED]) < buffers)
            .then(|| counts[RECEIVED] = counts[RECEIVED].wrapping_add(1))
    }

    /// Counts a buffer as free again; `None` if the lane holds no frame.
    pub(super) fn free(&mut self, lane: LaneId) -> Option<()> {
        let counts = self.0.get_mut(lane.index())?;
        (counts[FREED] != counts[RECEIVED]).then(|| counts[FREED] = counts[FREED].wrapping_add(1))
    }

    /// How many lanes have credit that the peer has not been told of.
    pub(super) fn unannounced(&self) -> usize {
        let lanes = self.0.iter();
        lanes
            .filter(|counts| counts[FREED] != counts[ANNOUNCED])
            .count()
    }

    /// Fills a credit packet with as many (lane, total) pairs as fit.
    pub(super) fn announce(&mut self, body: &mut [u8]) {
        let lanes = self.0.iter_mut().enumerate();
        let owed = lanes.filter(|(_, counts)| counts[FREED] != counts[ANNOUNCED]);
        for (pair, (lane, counts)) in body.as_chunks_mut().0.iter_mut().zip(owed) {
            counts[ANNOUNCED] = counts[FREED];
            *pair = [lane as u8, counts[FREED]];
        }
    }

    /// Takes in a credit packet; `None` if it repays frames that were never sent.
    pub(super) fn repay(&mut self, body: &[u8]) -> Option<()> {
        let (pairs, []) = body.as_chunks() else {
            return None;
        };
        pairs.iter().try_for_each(|&[lane, total]| {
            let counts = self.0.get_mut(usize::from(lane))?;
            let repaid = counts[REPAID];
            (total.wrapping_sub(repaid) <= counts[SENT].wrapping_sub(repaid))
                .then(|| counts[REPAID] = total)
        })
    }
}
