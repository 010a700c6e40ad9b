//! Mutual challenge and response, which opens every TCP connection.
//!
//! ```text
//! listener   MAGIC, label, whether its job is complete, nonce
//! dialler    purpose, introduction, nonce, proof
//! listener   purpose, introduction, nonce, proof
//! ```
//!
//! A proof is the HMAC-SHA-256, under the job's key, of the speaker's role and of everything said
//! before it. The dialler goes first, so a stranger who connects learns nothing about the key.
//!
//! Either side may decline instead: the dialler if the label is another job's, and the listener if
//! the proof is wrong. So a connection that merely drops is never taken for a wrong key.

use std::{fmt, io};

use hmac::{Hmac, Mac};
use pioneer_fabric::CableId;
use pioneer_protocol::HostId;
use sha2::Sha256;

use super::list::Key;
use super::settings::Settings;

/// Its last byte is the version of the handshake and of the records that follow.
const MAGIC: &[u8; 8] = b"PIONEER\x02";
const NONCE: usize = 16;
const PROOF: usize = 32;
const LABEL: usize = 8;
pub(super) const CHALLENGE: usize = MAGIC.len() + LABEL + 1 + NONCE;
const CLAIM: usize = size_of::<u32>() + size_of::<u64>() + size_of::<Settings>() + NONCE;
const DECLINE: [u8; CLAIM + PROOF] = [b'-'; CLAIM + PROOF];

/// Why a handshake has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    OtherVersion,
    OtherJob,
    /// The listener has declined our proof.
    OtherKey {
        /// It awaits no more machines.
        is_complete: bool,
    },
    NoProof,
}

impl Refusal {
    /// The refusal that `error` holds, if any.
    pub(super) fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherVersion => "it is not a Pioneer fabric of this version",
            Self::OtherJob => "it belongs to another job, or has another list of machines",
            Self::OtherKey { .. } => "it has another key",
            Self::NoProof => "it did not prove the job's key",
        })
    }
}

/// What a connection is to carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Nothing: the dialler only looks for its job's port.
    Search,
    Cable(CableId),
    /// The data of a host of the listener's and one of the dialler's.
    Pair([HostId; 2]),
}

impl Purpose {
    const PAIR: u32 = 1 << 31;
    const SEARCH: u32 = Self::PAIR - 1;

    fn encode(self) -> u32 {
        match self {
            Self::Search => Self::SEARCH,
            Self::Cable(cable) => cable.0,
            Self::Pair([listener, dialler]) => Self::PAIR | listener.0 << 16 | dialler.0,
        }
    }

    fn decode(word: u32) -> Self {
        match word.checked_sub(Self::PAIR) {
            Some(hosts) => Self::Pair([hosts >> 16, hosts & 0xffff].map(HostId)),
            None if word == Self::SEARCH => Self::Search,
            None => Self::Cable(CableId(word)),
        }
    }
}

/// What a fabric process says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Introduction {
    pub(super) settings: Settings,
    /// Random for each process: one that restarted has lost its streams and cannot rejoin.
    pub(super) process: u64,
}

/// What one side brings to a handshake.
pub(super) struct Identity {
    pub(super) key: Key,
    pub(super) own: Introduction,
    /// The listening machine's label.
    pub(super) label: [u8; LABEL],
    /// Whether the listener has all the machines that it waits for. A dialler learns it.
    pub(super) is_complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Listener,
    Dialler,
}

pub(super) struct Handshake {
    identity: Identity,
    nonce: [u8; NONCE],
    /// What we dialled for, if we did.
    dialled: Option<Purpose>,
    transcript: Vec<u8>,
}

impl Handshake {
    /// Starts a handshake for what we `dialled`, or else as the listener.
    pub(super) fn new(
        identity: Identity,
        dialled: Option<Purpose>,
        output: &mut Vec<u8>,
    ) -> io::Result<Self> {
        let mut nonce = [0; NONCE];
        getrandom::fill(&mut nonce).map_err(|cause| io::Error::other(cause.to_string()))?;
        let transcript = if dialled.is_none() {
            let is_complete = [identity.is_complete.into()];
            [&MAGIC[..], &identity.label, &is_complete, &nonce].concat()
        } else {
            Vec::new()
        };
        output.extend_from_slice(&transcript);
        Ok(Self {
            identity,
            nonce,
            dialled,
            transcript,
        })
    }

    /// Takes its own messages from the front of `input`. Once the peer has proved the key, it
    /// returns the purpose and the peer's introduction.
    pub(super) fn advance(
        &mut self,
        input: &mut Vec<u8>,
        output: &mut Vec<u8>,
    ) -> Result<Option<(Purpose, Introduction)>, Refusal> {
        if let Some(purpose) = self.dialled.filter(|_| self.transcript.is_empty()) {
            if input.len() < CHALLENGE {
                return Ok(None);
            }
            let rest = input.strip_prefix(MAGIC).ok_or(Refusal::OtherVersion)?;
            if !rest.starts_with(&self.identity.label) {
                output.extend(DECLINE);
                return Err(Refusal::OtherJob);
            }
            self.identity.is_complete = rest[LABEL] != 0;
            self.transcript.extend(input.drain(..CHALLENGE));
            self.prove(Role::Dialler, purpose, output);
        }
        let Some(message) = input.get(..CLAIM + PROOF) else {
            return Ok(None);
        };
        let (claim, proof) = message.split_at(CLAIM);
        let speaker = if self.dialled.is_some() {
            Role::Listener
        } else {
            Role::Dialler
        };
        if message == DECLINE {
            let is_complete = self.identity.is_complete;
            return Err(match speaker {
                Role::Listener => Refusal::OtherKey { is_complete },
                Role::Dialler => Refusal::OtherJob,
            });
        }
        self.transcript.extend_from_slice(claim);
        if self.mac(speaker).verify_slice(proof).is_err() {
            output.extend(DECLINE);
            return Err(Refusal::NoProof);
        }

        let number = |bytes: &[u8]| bytes.iter().fold(0, |n, &byte| n << 8 | u64::from(byte));
        let purpose = Purpose::decode(number(&claim[..4]) as u32);
        let digests = claim[12..].as_chunks().0;
        let peer = Introduction {
            process: number(&claim[4..12]),
            settings: Settings(std::array::from_fn(|at| digests[at])),
        };
        input.drain(..CLAIM + PROOF);
        if self.dialled.is_none() {
            self.prove(Role::Listener, purpose, output);
        }
        Ok(Some((purpose, peer)))
    }

    /// How long the peer's next message is. What follows it may be for a rank to read.
    pub(super) fn next_length(&self) -> usize {
        match self.transcript.is_empty() {
            true => CHALLENGE,
            false => CLAIM + PROOF,
        }
    }

    fn prove(&mut self, role: Role, purpose: Purpose, output: &mut Vec<u8>) {
        let Introduction { settings, process } = self.identity.own;
        let claim = [
            &purpose.encode().to_be_bytes()[..],
            &process.to_be_bytes(),
            settings.0.as_flattened(),
            &self.nonce,
        ]
        .concat();
        self.transcript.extend_from_slice(&claim);
        output.extend_from_slice(&claim);
        output.extend_from_slice(&self.mac(role).finalize().into_bytes());
    }

    fn mac(&self, speaker: Role) -> Hmac<Sha256> {
        (self.identity.key.mac().chain_update([speaker as u8])).chain_update(&self.transcript)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CABLE: Purpose = Purpose::Cable(CableId(7));
    const LISTENER: Introduction = Introduction {
        settings: Settings([[1; 8]; 6]),
        process: 2,
    };
    const DIALLER: Introduction = Introduction {
        settings: Settings([[3; 8]; 6]),
        process: u64::MAX,
    };

    fn start(secret: u8, dialled: Option<Purpose>) -> (Handshake, Vec<u8>) {
        let (key, mut output) = (Key::new([secret; 16]).unwrap(), Vec::new());
        let own = if dialled.is_some() { DIALLER } else { LISTENER };
        let identity = Identity {
            key,
            own,
            label: [5; LABEL],
            is_complete: false,
        };
        (
            Handshake::new(identity, dialled, &mut output).unwrap(),
            output,
        )
    }

    #[test]
    fn two_holders_of_the_key_learn_who_the_other_is() {
        let (mut listener, mut down) = start(1, None);
        let (mut dialler, mut up) = start(1, Some(CABLE));
        assert_eq!(dialler.advance(&mut down, &mut up), Ok(None));
        assert_eq!(
            listener.advance(&mut up, &mut down),
            Ok(Some((CABLE, DIALLER)))
        );
        down.extend(b"frame");
        assert_eq!(
            dialler.advance(&mut down, &mut up),
            Ok(Some((CABLE, LISTENER)))
        );
        assert_eq!(down, b"frame");
    }

    #[test]
    fn a_wrong_key_gets_no_proof_in_return() {
        let (mut listener, mut down) = start(1, None);
        let (mut dialler, mut up) = start(2, Some(CABLE));
        dialler.advance(&mut down, &mut up).unwrap();
        assert!(listener.advance(&mut up, &mut down).is_err());
        assert_eq!(down, DECLINE);
        let refusal = Refusal::OtherKey { is_complete: false };
        assert_eq!(dialler.advance(&mut down, &mut up), Err(refusal));
    }

    #[test]
    fn a_proof_is_good_neither_twice_nor_for_the_other_role() {
        let (_, mut down) = start(1, None);
        let (mut dialler, mut proof) = start(1, Some(CABLE));
        dialler.advance(&mut down, &mut proof).unwrap();

        let (mut later_listener, _) = start(1, None);
        assert!(
            later_listener
                .advance(&mut proof.clone(), &mut Vec::new())
                .is_err()
        );
        assert!(dialler.advance(&mut proof, &mut Vec::new()).is_err());
    }

    /// Passes the messages on in random pieces, with a bit flipped in the byte at `damaged` of the
    /// whole conversation. It returns what the dialler learns, or the first refusal.
    fn converse(
        rng: &mut fastrand::Rng,
        damaged: usize,
    ) -> Result<(Purpose, Introduction), Refusal> {
        let ((listener, mut said), (dialler, _)) = (start(1, None), start(1, Some(CABLE)));
        let (mut sides, mut position) = ([dialler, listener], 0);
        let mut learnt = None;
        for hearer in [0, 1, 0] {
            let mut message = std::mem::take(&mut said);
            if let Some(byte) = damaged
                .checked_sub(position)
                .and_then(|at| message.get_mut(at))
            {
                *byte ^= 1 << rng.u8(..8);
            }
            position += message.len();
            let mut input = Vec::new();
            for piece in message.chunks(rng.usize(1..=message.len())) {
                input.extend_from_slice(piece);
                learnt = sides[hearer].advance(&mut input, &mut said)?;
            }
        }
        Ok(learnt.expect("three whole messages end a handshake"))
    }

    #[test]
    fn any_split_is_understood_and_any_damaged_byte_is_refused_with_its_cause() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for damaged in 0..CHALLENGE + 2 * (CLAIM + PROOF) {
            let cause = match damaged.checked_sub(MAGIC.len()) {
                None => Refusal::OtherVersion,
                Some(..LABEL) => Refusal::OtherJob,
                Some(_) => Refusal::NoProof,
            };
            assert_eq!(converse(rng, damaged), Err(cause), "byte {damaged}");
            assert_eq!(converse(rng, usize::MAX), Ok((CABLE, LISTENER)));
        }
    }
}
