//! FC frames, as they come and with the CRC put right.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pioneer_protocol::Frame;

fn check(bytes: &[u8]) {
    if let Ok(frame) = Frame::parse(bytes) {
        let mut buffer = [0; Frame::MAX_LEN];
        let written = Frame::write(&mut buffer, frame.header(), frame.payload()).unwrap();
        let again = Frame::parse(written.as_bytes()).unwrap();
        assert_eq!(
            (again.header(), again.payload()),
            (frame.header(), frame.payload())
        );
    }
}

fuzz_target!(|bytes: &[u8]| {
    check(bytes);
    if let Some(end @ 4..) = bytes.len().checked_sub(8) {
        let crc = crc32fast::hash(&bytes[4..end]).to_le_bytes();
        check(&[&bytes[..end], &crc, &bytes[end + 4..]].concat());
    }
});
