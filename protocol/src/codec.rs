//! What every decoder shares: its errors, the CRC, and postcard with nothing left over.

use serde::{Deserialize, Serialize};

/// Why bytes could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum WireError {
    /// The buffer to write into is too small.
    #[error("the buffer is too small for the message")]
    NoRoom,
    /// The bytes are too few or too many.
    #[error("the message has an impossible length")]
    Length,
    /// A field holds a value that this version does not know.
    #[error("the message has a field with an unknown value")]
    Malformed,
    /// The check sum does not match.
    #[error("the CRC does not match")]
    Crc,
}

/// Writes `message` at the start of `buffer`, and returns its length.
pub(crate) fn encode(message: &impl Serialize, buffer: &mut [u8]) -> Result<usize, WireError> {
    postcard::to_slice(message, buffer)
        .map(|written| written.len())
        .map_err(|_| WireError::NoRoom)
}

/// Reads a message that fills `bytes` exactly.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, WireError> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        Ok(_) | Err(postcard::Error::DeserializeUnexpectedEnd) => Err(WireError::Length),
        Err(_) => Err(WireError::Malformed),
    }
}

/// The common reflected CRC-32 of `parts`, taken as one run of bytes.
#[cfg(not(target_os = "none"))]
pub(crate) fn crc32(parts: &[&[u8]]) -> u32 {
    let mut digest = crc32fast::Hasher::new();
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}

/// The common reflected CRC-32 of `parts`, taken as one run of bytes.
#[cfg(target_os = "none")]
pub(crate) fn crc32(parts: &[&[u8]]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    let mut digest = CRC.digest();
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}
