//! A board's identity in flash, and replacing it so that no interruption loses it.
//!
//! Its sector must be erased before it is written. So a copy goes to the sector before it first,
//! and is cleared last. A copy that is still there shows a flash that was interrupted.

use anyhow::{Context, Result, bail};
use pioneer_protocol::{BoardConfig, ConfigError};
use pioneer_rig::{Image, Memory, Segment};
use pioneer_update::manifest::{KEY_BLOCK_LEN, key_in};

pub(super) type KeyBlock = [u8; KEY_BLOCK_LEN];

/// The addresses of a configuration block and of its key.
type Place = [u32; 2];

const HOME: Place = [Image::CONFIG_ADDRESS, Image::KEY_ADDRESS];
/// Flash is written upward, so here a configuration that is whole vouches for the key.
const COPY: Place = [0x080C_0040, 0x080C_0000];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) config: BoardConfig,
    pub(super) key: Option<KeyBlock>,
}

impl Identity {
    fn read(board: &mut impl Memory, place: Place) -> Result<Result<Self, ConfigError>> {
        let (mut block, mut key) = ([0; BoardConfig::LEN], [0; _]);
        let read = (board.read(place[0], &mut block)).and_then(|()| board.read(place[1], &mut key));
        read.context("cannot read the board's identity; is its flash protected against reading?")?;
        let key = key_in(&key).map(|_| key);
        Ok(BoardConfig::decode(&block).map(|config| Self { config, key }))
    }

    fn segments(&self, place: Place) -> Vec<Segment> {
        let mut segments = vec![segment(place[0], &self.config.encode())];
        segments.extend(self.key.map(|key| segment(place[1], &key)));
        segments.sort_by_key(|segment| segment.address);
        segments
    }
}

/// What a board holds before it is flashed.
pub(super) struct Stored {
    home: Result<Identity, ConfigError>,
    copy: Option<Identity>,
}

impl Stored {
    pub(super) const BLANK: Self = Self {
        home: Err(ConfigError::Blank),
        copy: None,
    };

    pub(super) fn read(board: &mut impl Memory) -> Result<Self> {
        Ok(Self {
            home: Identity::read(board, HOME)?,
            copy: Identity::read(board, COPY)?.ok(),
        })
    }

    /// The identity to keep. Fails if a later release wrote it.
    pub(super) fn identity(&self) -> Result<Option<&Identity>> {
        match (&self.copy, &self.home) {
            (Some(identity), _) | (None, Ok(identity)) => Ok(Some(identity)),
            (None, Err(ConfigError::Blank)) => Ok(None),
            (None, Err(error @ ConfigError::Version(_))) => {
                bail!("{error}; --new-identity replaces it")
            }
            (None, Err(error)) => {
                note!("warning: {error}, so the board gets a new identity");
                Ok(None)
            }
        }
    }

    /// The writes that give the board `new`. Each erases its sector, and ends before the next begins.
    pub(super) fn steps_to(&self, new: &Identity) -> Vec<Vec<Segment>> {
        let changes = self.home.as_ref() != Ok(new);
        // A copy that is there may be all that is left, so it is not replaced.
        let makes_copy = changes && self.home.is_ok() && self.copy.is_none();
        let steps = [
            makes_copy.then(|| new.segments(COPY)),
            changes.then(|| new.segments(HOME)),
            (makes_copy || self.copy.is_some()).then(|| vec![segment(COPY[1], &[0; 4])]),
        ];
        steps.into_iter().flatten().collect()
    }
}

fn segment(address: u32, bytes: &[u8]) -> Segment {
    let bytes = bytes.to_vec();
    Segment { address, bytes }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io;

    use pioneer_rig::UpdateKey;

    use super::*;

    /// The bytes that are not erased.
    #[derive(Clone, Default, PartialEq)]
    struct Flash(BTreeMap<u32, u8>);

    impl Memory for Flash {
        fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
            for (at, byte) in (address..).zip(bytes) {
                *byte = self.0.get(&at).copied().unwrap_or(0xFF);
            }
            Ok(())
        }
    }

    impl Flash {
        fn identity(&mut self) -> Identity {
            let stored = Stored::read(self).unwrap();
            stored.identity().unwrap().unwrap().clone()
        }

        /// The flash after each erase and each word of giving it `new`.
        fn states_on_the_way_to(&self, new: &Identity) -> Vec<Self> {
            let (mut flash, mut states) = (self.clone(), Vec::new());
            for step in Stored::read(&mut flash).unwrap().steps_to(new) {
                flash
                    .0
                    .retain(|address, _| address >> 17 != step[0].address >> 17);
                states.push(flash.clone());
                for Segment { address, bytes } in step {
                    for (at, word) in (address..).step_by(4).zip(bytes.chunks(4)) {
                        flash.0.extend((at..).zip(word.iter().copied()));
                        states.push(flash.clone());
                    }
                }
            }
            states
        }
    }

    #[test]
    fn two_interruptions_at_any_steps_lose_neither_the_identity_nor_the_key() {
        let folder = tempfile::tempdir().unwrap();
        let key = UpdateKey::create(&folder.path().join("key")).unwrap();
        let [old, new, last] = ["old", "new", "last"].map(|name| Identity {
            config: BoardConfig::new(name).unwrap(),
            key: key.as_ref().map(UpdateKey::block),
        });
        let flashed = Flash::default().states_on_the_way_to(&old).pop().unwrap();
        assert!(flashed.states_on_the_way_to(&old).is_empty());

        for mut cut in flashed.states_on_the_way_to(&new) {
            assert!([&old, &new].contains(&&cut.identity()));
            let mut states = cut.states_on_the_way_to(&last);
            for cut_again in &mut states {
                assert!([&old, &new, &last].contains(&&cut_again.identity()));
            }
            let done = Stored::read(&mut states.pop().unwrap()).unwrap();
            assert_eq!((done.home, done.copy), (Ok(last.clone()), None));
        }
    }
}
