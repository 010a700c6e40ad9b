//! Passes messages between two endpoints in one thread, for callgrind to count.
//!
//! They have 8 bytes, or as many as the argument says. Nothing waits, so the counts repeat.
//! `docs/performance.md` has the commands and the figures.

use std::env;
use std::error::Error;
use std::hint::black_box;
use std::path::PathBuf;

use pioneer::{Endpoint, Envelope, HostId, INJECT_LIMIT, Region, Selector};

const MESSAGES: u64 = 100_000;

struct Pair {
    sender: Endpoint,
    receiver: Endpoint,
    to: HostId,
    envelope: Envelope,
    selector: Selector,
    source: Vec<u8>,
    target: Vec<u8>,
}

impl Pair {
    /// `send` and `poll` on one side, `receive` and `poll` on the other.
    #[inline(never)]
    fn by_send(&mut self) {
        // SAFETY: both buffers are left alone until their completions below.
        let (source, target) = unsafe { (lend(&mut self.source), lend(&mut self.target)) };
        self.receiver.receive(self.selector, target, 0).unwrap();
        self.sender.send(self.to, self.envelope, source, 0).unwrap();
        while self.sender.poll().is_none() {}
        while self.receiver.poll().is_none() {}
    }

    /// The calls that the libfabric provider makes for `MPI_Send` and `MPI_Recv`.
    #[inline(never)]
    fn by_inject(&mut self) {
        // SAFETY: the buffer is left alone until its completion below.
        let target = unsafe { lend(&mut self.target) };
        self.receiver.receive(self.selector, target, 0).unwrap();
        (self.sender.inject(self.to, self.envelope, &self.source)).unwrap();
        while !self.receiver.advance() {}
        self.receiver.received(|_| true).unwrap();
    }

    /// Opens the channel, which takes a varying number of polls.
    fn warm_up(&mut self) {
        (self.receiver.receive(self.selector, Region::empty(), 0)).unwrap();
        self.sender.inject(self.to, self.envelope, &[]).unwrap();
        while self.receiver.poll().is_none() {
            self.receiver.idle();
        }
    }
}

/// # Safety
/// As for [`Region::from_raw`].
unsafe fn lend(bytes: &mut [u8]) -> Region {
    // SAFETY: the caller's promise.
    unsafe { Region::from_raw(bytes.as_mut_ptr(), bytes.len()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    let socket = env::var_os("PIONEER_FABRIC").ok_or("run it under `pioneer run`")?;
    let length = env::args().nth(1).map_or(Some(8), |text| text.parse().ok());
    let length = (length.filter(|&length| length <= INJECT_LIMIT))
        .ok_or(format!("give a length of at most {INJECT_LIMIT} bytes"))?;
    let open = |host| Endpoint::open_at(&PathBuf::from(&socket), HostId(host));
    let mut pair = black_box(Pair {
        sender: open(0)?,
        receiver: open(1)?,
        to: HostId(1),
        envelope: Envelope::default(),
        selector: Selector {
            source: Some(HostId(0)),
            ..Selector::default()
        },
        source: vec![0; length],
        target: vec![0; length],
    });
    pair.warm_up();
    for pass in [Pair::by_inject, Pair::by_send] {
        for number in 0..MESSAGES {
            pair.source.fill(number as u8);
            pass(&mut pair);
            assert_eq!(pair.source, pair.target);
            // The sender has to step now and then, to get its allowance back.
            assert!(number % 1024 > 0 || pair.sender.poll().is_none());
        }
    }
    Ok(())
}
