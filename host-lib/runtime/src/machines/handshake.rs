//! Mutual challenge and response, which opens every TCP connection.
//!
//! ```text
//! listener   MAGIC, nonce
//! dialler    cable, introduction, nonce, proof
//! listener   cable, introduction, nonce, proof
//! ```
//!
//! A proof is the HMAC-SHA-256, under the job's key, of the speaker's role and of everything said
//! before it. The dialler goes first, so a stranger who connects learns nothing about the key.

use hmac::{Hmac, Mac};
use pioneer_fabric::CableId;
use pioneer_protocol::HostId;
use sha2::Sha256;

use super::list::Key;

/// Its last byte is the version of the handshake and of the records that follow.
const MAGIC: &[u8; 8] = b"PIONEER\x02";
const NONCE: usize = 16;
const PROOF: usize = 32;
const CHALLENGE: usize = MAGIC.len() + NONCE;
const CLAIM: usize = size_of::<u32>() + 2 * size_of::<u64>() + NONCE;

/// What a connection is to carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Cable(CableId),
    /// The data of a host of the listener's and one of the dialler's.
    Pair([HostId; 2]),
}

impl Purpose {
    const PAIR: u32 = 1 << 31;

    fn encode(self) -> u32 {
        match self {
            Self::Cable(cable) => cable.0,
            Self::Pair([listener, dialler]) => Self::PAIR | listener.0 << 16 | dialler.0,
        }
    }

    fn decode(word: u32) -> Self {
        match word.checked_sub(Self::PAIR) {
            Some(hosts) => Self::Pair([hosts >> 16, hosts & 0xffff].map(HostId)),
            None => Self::Cable(CableId(word)),
        }
    }
}

/// What a fabric process says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Introduction {
    /// A digest of the settings that all machines must share.
    pub(super) fabric: u64,
    /// Random for each process: one that restarted has lost its streams and cannot rejoin.
    pub(super) process: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Listener,
    Dialler,
}

pub(super) struct Handshake {
    key: Key,
    own: Introduction,
    nonce: [u8; NONCE],
    /// What we dialled for, if we did.
    dialled: Option<Purpose>,
    transcript: Vec<u8>,
}

impl Handshake {
    /// Starts a handshake for what we `dialled`, or else as the listener.
    pub(super) fn new(
        key: &Key,
        own: Introduction,
        dialled: Option<Purpose>,
        output: &mut Vec<u8>,
    ) -> std::io::Result<Self> {
        let mut nonce = [0; NONCE];
        getrandom::fill(&mut nonce).map_err(|cause| std::io::Error::other(cause.to_string()))?;
        let transcript = if dialled.is_none() {
            [&MAGIC[..], &nonce].concat()
        } else {
            Vec::new()
        };
        output.extend_from_slice(&transcript);
        Ok(Self {
            key: key.clone(),
            own,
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
    ) -> Result<Option<(Purpose, Introduction)>, &'static str> {
        if let Some(purpose) = self.dialled.filter(|_| self.transcript.is_empty()) {
            if input.len() < CHALLENGE {
                return Ok(None);
            }
            if !input.starts_with(MAGIC) {
                return Err("it is not a Pioneer fabric of this version");
            }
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
        self.transcript.extend_from_slice(claim);
        self.mac(speaker)
            .verify_slice(proof)
            .map_err(|_| "it did not prove the job's key")?;

        let number = |bytes: &[u8]| bytes.iter().fold(0, |n, &byte| n << 8 | u64::from(byte));
        let purpose = Purpose::decode(number(&claim[..4]) as u32);
        let peer = Introduction {
            fabric: number(&claim[4..12]),
            process: number(&claim[12..20]),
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

    /// Whether we have sent our proof and wait for the listener's.
    pub(super) fn awaits_verdict(&self) -> bool {
        self.dialled.is_some() && !self.transcript.is_empty()
    }

    fn prove(&mut self, role: Role, purpose: Purpose, output: &mut Vec<u8>) {
        let Introduction { fabric, process } = self.own;
        let claim = [
            &purpose.encode().to_be_bytes()[..],
            &fabric.to_be_bytes(),
            &process.to_be_bytes(),
            &self.nonce,
        ]
        .concat();
        self.transcript.extend_from_slice(&claim);
        output.extend_from_slice(&claim);
        output.extend_from_slice(&self.mac(role).finalize().into_bytes());
    }

    fn mac(&self, speaker: Role) -> Hmac<Sha256> {
        let mac =
            Hmac::<Sha256>::new_from_slice(&self.key.0).expect("HMAC takes a key of any size");
        mac.chain_update([speaker as u8])
            .chain_update(&self.transcript)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CABLE: Purpose = Purpose::Cable(CableId(7));
    const LISTENER: Introduction = Introduction {
        fabric: 1,
        process: 2,
    };
    const DIALLER: Introduction = Introduction {
        fabric: 1,
        process: u64::MAX,
    };

    fn start(secret: u8, dialled: Option<Purpose>) -> (Handshake, Vec<u8>) {
        let (key, mut output) = (Key::new([secret; 16]).unwrap(), Vec::new());
        let own = if dialled.is_some() { DIALLER } else { LISTENER };
        (
            Handshake::new(&key, own, dialled, &mut output).unwrap(),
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
        assert!(down.is_empty());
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
    ) -> Result<(Purpose, Introduction), &'static str> {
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
            let cause = if damaged < MAGIC.len() {
                "it is not a Pioneer fabric of this version"
            } else {
                "it did not prove the job's key"
            };
            assert_eq!(converse(rng, damaged), Err(cause), "byte {damaged}");
            assert_eq!(converse(rng, usize::MAX), Ok((CABLE, LISTENER)));
        }
    }
}
