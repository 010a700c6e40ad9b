//! Tokens, and datagrams with their management messages.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pioneer_protocol::{Datagram, PortId, Token};

fuzz_target!(|bytes: &[u8]| {
    if let Ok(token) = Token::decode(bytes) {
        let mut again = [0; Token::MAX_LEN];
        let len = token.encode(&mut again).unwrap();
        assert_eq!(Token::decode(&again[..len]), Ok(token));
    }
    if let Ok(mut datagram) = Datagram::decode(bytes) {
        datagram.path.advance(PortId(1));
        for datagram in [datagram.reply(datagram.message.clone()), datagram] {
            let mut again = [0; Datagram::MAX_LEN];
            let len = datagram.encode(&mut again).unwrap();
            assert_eq!(Datagram::decode(&again[..len]), Ok(datagram));
        }
    }
});
