//! What is signed, and how a board keeps the key. Both layouts are frozen.
//!
//! A manifest is one [`Block`], so a board checks the signature before it erases anything:
//!
//! | Offset | Size | Field |
//! |---|---|---|
//! | 0 | 8 | `PIONUP`, the version 1, and a zero |
//! | 8 | 16 | the kind of board, padded with zeros |
//! | 24 | 8 | the image's length, little-endian |
//! | 32 | 32 | the first half of the image's SHA-512 |
//! | 64 | 64 | the Ed25519 signature of the bytes before |
//!
//! A key block is `PIONKY`, the version 1, a zero, the public key, and the CRC-32 of those.

use ed25519_compact::{PublicKey, SecretKey, Signature, sha512};
use pioneer_protocol::service::{Block, Refusal};

use crate::checksum;

/// A kind of board, whose images no other kind takes.
pub type Target = [u8; 16];
/// The board in `boards/stm32f405`.
pub const STM32F405: Target = *b"stm32f405\0\0\0\0\0\0\0";

/// Where the key block lies, counted from the start of the configuration block.
pub const KEY_BLOCK_AT: usize = 64;
/// The length of a key block.
pub const KEY_BLOCK_LEN: usize = 44;

const MANIFEST_MAGIC: &[u8; 8] = b"PIONUP\x01\0";
const KEY_MAGIC: &[u8; 8] = b"PIONKY\x01\0";
const SIGNED_LEN: usize = 64;

/// What a manifest says of its image.
#[derive(Clone, Copy)]
pub(crate) struct Manifest {
    pub(crate) len: usize,
    pub(crate) digest: [u8; 32],
}

/// The manifest of `image`, whose length must be a multiple of 4 for a board to take it.
pub fn sign(image: &[u8], target: &Target, key: &SecretKey) -> Block {
    let mut bytes = [0; Block::LEN];
    bytes[..8].copy_from_slice(MANIFEST_MAGIC);
    bytes[8..24].copy_from_slice(target);
    bytes[24..32].copy_from_slice(&(image.len() as u64).to_le_bytes());
    bytes[32..SIGNED_LEN].copy_from_slice(&digest(image));
    let signature = key.sign(&bytes[..SIGNED_LEN], None);
    bytes[SIGNED_LEN..].copy_from_slice(&*signature);
    Block::new(&bytes)
}

pub(crate) fn verify(block: &Block, target: &Target, key: &PublicKey) -> Result<Manifest, Refusal> {
    let (signed, signature) = block.as_bytes().split_at(SIGNED_LEN);
    Signature::from_slice(signature)
        .and_then(|signature| key.verify(signed, &signature))
        .map_err(|_| Refusal::Signature)?;
    if signed[..8] != *MANIFEST_MAGIC || signed[8..24] != *target {
        return Err(Refusal::Foreign);
    }
    let len = u64::from_le_bytes(signed.as_chunks().0[3]);
    Ok(Manifest {
        len: len.try_into().map_err(|_| Refusal::Length)?,
        digest: signed.as_chunks().0[1],
    })
}

pub(crate) fn digest(image: &[u8]) -> [u8; 32] {
    sha512::Hash::hash(image).as_chunks().0[0]
}

/// The block in which a board keeps `key`.
pub fn key_block(key: &PublicKey) -> [u8; KEY_BLOCK_LEN] {
    let mut block = [0; KEY_BLOCK_LEN];
    block[..8].copy_from_slice(KEY_MAGIC);
    block[8..40].copy_from_slice(&**key);
    let crc = checksum(&block[..40]);
    block[40..].copy_from_slice(&crc.to_le_bytes());
    block
}

/// The key in a block, unless that is blank or damaged.
pub fn key_in(block: &[u8; KEY_BLOCK_LEN]) -> Option<PublicKey> {
    let key = PublicKey::new(*block[8..].first_chunk()?);
    (key_block(&key) == *block).then_some(key)
}
