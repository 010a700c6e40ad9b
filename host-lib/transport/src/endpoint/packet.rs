//! What endpoints say to each other, in a NIC message's immediate words and payload.

use pioneer_protocol::nic::Kind;

use super::Envelope;

const EAGER: u8 = 0;
const OFFER: u8 = 1;
const ACCEPT: u8 = 2;
const ALLOWANCE: u8 = 3;
const PUSH: u8 = 4;
const RECEIPT: u8 = 5;
const MARK: u8 = 6;
const HAS_DATA: u64 = 1 << 56;

/// Names an offer among its sender's.
pub(super) type OfferId = u32;

/// A packet of the endpoints' own, which carries no payload of the application's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    /// The envelope of a message whose payload waits at the sender.
    Offer {
        envelope: Envelope,
        id: OfferId,
        length: usize,
    },
    /// Asks for the first `length` bytes of an offer. A transfer is posted for them.
    Accept { id: OfferId, length: usize },
    /// The envelope of a message whose payload follows as a transfer, against the allowance.
    Push { envelope: Envelope, length: usize },
    /// Gives back allowance for eager payloads that have been received.
    Allowance(usize),
    /// Says that the message with this number has been [delivered](super::receipt).
    Receipt(u64),
    /// Gives the true space of the next message, which wants a receipt.
    Mark(u16),
}

/// Any packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet<'a> {
    /// A whole message.
    Eager(Envelope, &'a [u8]),
    Control(Control),
}

impl Control {
    pub(super) const KIND: Kind = Kind::Control;

    /// The immediate words and the payload.
    pub(super) fn encode(self) -> ([u64; 2], [u8; 16]) {
        let (operation, envelope, id, length) = match self {
            Self::Offer {
                envelope,
                id,
                length,
            } => (OFFER, envelope, id, length),
            Self::Accept { id, length } => (ACCEPT, Envelope::default(), id, length),
            Self::Push { envelope, length } => (PUSH, envelope, 0, length),
            Self::Allowance(bytes) => (ALLOWANCE, Envelope::default(), 0, bytes),
            Self::Receipt(number) => (RECEIPT, Envelope::default(), 0, number as usize),
            Self::Mark(space) => (MARK, Envelope::default(), 0, space.into()),
        };
        let payload = u128::from(id) << 64 | length as u128;
        (immediate(operation, &envelope), payload.to_le_bytes())
    }
}

impl<'a> Packet<'a> {
    #[inline]
    pub(super) fn decode(immediate: [u64; 2], payload: &'a [u8]) -> Option<Self> {
        let (operation, envelope) = read_immediate(immediate);
        if operation == EAGER {
            return Some(Self::Eager(envelope, payload));
        }
        let payload = u128::from_le_bytes(payload.try_into().ok()?);
        let (id, length) = ((payload >> 64) as OfferId, payload as usize);
        Some(Self::Control(match operation {
            OFFER => Control::Offer {
                envelope,
                id,
                length,
            },
            ACCEPT => Control::Accept { id, length },
            PUSH => Control::Push { envelope, length },
            ALLOWANCE => Control::Allowance(length),
            RECEIPT => Control::Receipt(length as u64),
            MARK => Control::Mark(length as u16),
            _ => return None,
        }))
    }
}

/// The immediate words of an eager message.
#[inline]
pub(super) fn eager(envelope: &Envelope) -> [u64; 2] {
    immediate(EAGER, envelope)
}

/// The envelope in these immediate words, if they are an eager message's.
#[inline]
pub(super) fn eager_envelope(immediate: [u64; 2]) -> Option<Envelope> {
    let (operation, envelope) = read_immediate(immediate);
    (operation == EAGER).then_some(envelope)
}

#[inline]
fn read_immediate([tag, word]: [u64; 2]) -> (u8, Envelope) {
    let envelope = Envelope {
        space: (word >> 32) as u16,
        tag,
        data: (word & HAS_DATA != 0).then_some(word as u32),
    };
    ((word >> 48) as u8, envelope)
}

#[inline]
fn immediate(operation: u8, envelope: &Envelope) -> [u64; 2] {
    let data = envelope.data.map_or(0, |data| HAS_DATA | u64::from(data));
    let word = data | u64::from(envelope.space) << 32 | u64::from(operation) << 48;
    [envelope.tag, word]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offer_has_the_specified_words() {
        let offer = Control::Offer {
            envelope: Envelope {
                space: 0x1234,
                tag: 7,
                data: Some(0xaabb_ccdd),
            },
            id: 9,
            length: 1 << 32,
        };
        let (immediate, payload) = offer.encode();
        assert_eq!(immediate, [7, 0x0101_1234_aabb_ccdd]);
        assert_eq!(payload, [0, 0, 0, 0, 1, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(
            Packet::decode(immediate, &payload),
            Some(Packet::Control(offer))
        );
        assert_eq!(Packet::decode(immediate, &payload[1..]), None);
    }
}
