//! What an end sends, and in which order.

use super::credit::Credits;
use super::packet::{self, Header, Hello, Kind};
use super::{Parts, SendError, State, sound};
use crate::{Datagram, Instant, LaneId, Token, WireError};

impl State {
    pub(super) fn send_token(&mut self, parts: Parts<'_>, token: &Token) {
        let mut bytes = [0; Token::MAX_LEN];
        let encoded = token.encode(&mut bytes).map(|len| &bytes[..len]);
        let outcome = self.send_message(parts, Kind::Token, encoded);
        if let Some(session) = &mut self.session {
            session.is_broken |= outcome.is_err();
        }
    }

    pub(super) fn send_datagram(
        &mut self,
        parts: Parts<'_>,
        datagram: &Datagram,
    ) -> Result<(), SendError> {
        let mut bytes = [0; Datagram::MAX_LEN];
        let encoded = datagram.encode(&mut bytes).map(|len| &bytes[..len]);
        self.send_message(parts, Kind::Datagram, encoded)
    }

    fn send_message(
        &mut self,
        parts: Parts<'_>,
        kind: Kind,
        encoded: Result<&[u8], WireError>,
    ) -> Result<(), SendError> {
        let session = self.session.as_mut().ok_or(SendError::Down)?;
        let body = encoded.map_err(|_| SendError::Length)?;
        if session.is_broken
            || !session
                .queue
                .has_room(kind, body.len(), self.config.quota(kind))
        {
            return Err(SendError::Full);
        }
        session
            .queue
            .push(parts.queue, kind, body.len())
            .copy_from_slice(body);
        Ok(())
    }

    /// Queues a frame of `len` bytes, and gives them to fill: if `is_sound`, as [`sound`] needs.
    pub(super) fn push_frame<'a>(
        &mut self,
        parts: Parts<'a>,
        lane: LaneId,
        len: usize,
        is_sound: bool,
    ) -> Result<&'a mut [u8], SendError> {
        let has_room = self.can_send_frame(parts.credits, lane);
        let session = self.session.as_mut().ok_or(SendError::Down)?;
        if !session.terms.suits(len) {
            return Err(SendError::Length);
        }
        if !has_room {
            return Err(SendError::Full);
        }
        Credits::new(parts.credits, session.terms.lanes).spend(lane);
        let is_sound = is_sound && len == sound::FRAME_LEN;
        let body = session.queue.push_frame(parts.queue, 1 + len, is_sound);
        body[0] = lane.0;
        self.counters.frames_sent += 1;
        Ok(&mut body[1..])
    }

    pub(super) fn output<'a>(&mut self, mut parts: Parts<'a>, now: Instant) -> &'a [u8] {
        if self.outbox.is_empty() {
            let encoded = if core::mem::take(&mut self.hello_due) {
                self.encode_hello(parts.outbox, now)
            } else {
                self.queue_credit(&mut parts);
                self.encode_next(&mut parts, now)
            };
            // The outbox is sized for the longest packet.
            debug_assert!(encoded.is_ok());
            self.outbox = 0..encoded.unwrap_or(0);
        }
        &parts.outbox[self.outbox.clone()]
    }

    fn encode_hello(&mut self, outbox: &mut [u8], now: Instant) -> Result<usize, WireError> {
        let is_up = self.session.is_some();
        if !is_up {
            self.timer.start(now, &self.config);
        }
        let hello = Hello {
            nonce: self.nonce,
            echo: self.echo,
            is_up,
            role: self.config.role,
            lanes: self.config.lanes,
            payload: self.config.payload,
            buffers: self.config.buffers,
        };
        packet::encode_hello(&hello, outbox)
    }

    /// Credit joins the sequence as late as it can, so that one packet repays many frames.
    fn queue_credit(&mut self, parts: &mut Parts<'_>) {
        let Some(session) = self.session.as_mut().filter(|session| session.credit_due) else {
            return;
        };
        let mut credits = Credits::new(parts.credits, session.terms.lanes);
        let owed = 2 * credits.unannounced();
        let len = owed.min(self.config.frame_len());
        if session
            .queue
            .has_room(Kind::Credit, len, self.config.quota(Kind::Credit))
        {
            credits.announce(session.queue.push(parts.queue, Kind::Credit, len));
            session.credit_due = len < owed;
        }
    }

    /// Encodes the next packet of the sequence, or else a status packet if one is due.
    fn encode_next(&mut self, parts: &mut Parts<'_>, now: Instant) -> Result<usize, WireError> {
        let Some(session) = &mut self.session else {
            return Ok(0);
        };
        let sequence = session.queue.next_sequence();
        let record = session.queue.send_next(parts.queue);
        if let Some(record) = &record {
            self.counters.retransmits += u64::from(record.is_resent);
            self.timer.sent(now, sequence);
        } else if !session.ack_due && !session.poll_due {
            return Ok(0);
        }
        if session.queue.awaits_ack() {
            self.timer.start(now, &self.config);
        }

        session.ack_due = false;
        let header = Header {
            kind: record.as_ref().map(|record| record.kind),
            session: self.echo as u16,
            sequence,
            ack: session.expected,
            poll: core::mem::take(&mut session.poll_due),
            round: session.round,
            gap: session.gap,
        };
        // Were the frame damaged in this memory, it would otherwise be resent for ever.
        let is_sound = (record.as_ref()).is_some_and(|record| record.is_sound && !record.is_resent);
        let body = record.map_or(&[][..], |record| record.body);
        packet::encode(header, body, is_sound, parts.outbox)
    }
}
