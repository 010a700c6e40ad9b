//! The framing of a trace: a signature, and then chunks that each carry their checksums.

/// Starts each machine's part. Like PNG's, it does not survive being treated as text.
pub(super) const SIGNATURE: &[u8; 12] = b"\x89PIONEER\r\n\x1a\n";
/// Follows the signature, in four bytes. It changes only when older releases would misread a file.
pub(super) const VERSION: u32 = 1;

/// The kinds of chunk. A reader skips those that it does not know.
pub(super) const HEADER: u16 = 1;
pub(super) const EVENTS: u16 = 2;
pub(super) const ENDING: u16 = 3;

/// What comes before a chunk's payload.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) kind: u16,
    pub(super) rank: u16,
    pub(super) length: u32,
    /// Of every payload of the part so far, so that a missing or repeated chunk shows.
    pub(super) checksum: u32,
}

impl Head {
    /// As long as the signature and the version together.
    pub(super) const LEN: usize = 16;

    /// The head has a checksum of its own, so that a damaged length is not taken for a short file.
    pub(super) fn encode(self) -> [u8; Self::LEN] {
        let fields = u128::from(self.kind)
            | u128::from(self.rank) << 16
            | u128::from(self.length) << 32
            | u128::from(self.checksum) << 64;
        let own = crc32fast::hash(&fields.to_le_bytes()[..12]);
        (fields | u128::from(own) << 96).to_le_bytes()
    }

    pub(super) fn decode(bytes: [u8; Self::LEN]) -> Option<Self> {
        let fields = u128::from_le_bytes(bytes);
        let head = Self {
            kind: fields as u16,
            rank: (fields >> 16) as u16,
            length: (fields >> 32) as u32,
            checksum: (fields >> 64) as u32,
        };
        (head.encode() == bytes).then_some(head)
    }
}

/// The checksum of what `before` is the checksum of, followed by `payload`.
pub(super) fn extend_checksum(before: u32, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before);
    hasher.update(payload);
    hasher.finalize()
}
