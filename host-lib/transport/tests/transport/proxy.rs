//! A TCP proxy on loopback that stands for the network between two machines.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// What has crossed it, and how it is to treat the connections of pairs.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) cable_bytes: AtomicUsize,
    pub(crate) pair_bytes: AtomicUsize,
    pub(crate) pair_connections: AtomicUsize,
    /// Unless this is zero, each direction breaks off after a random number of bytes below it.
    pub(crate) break_within: AtomicUsize,
    pairs: Mutex<Vec<TcpStream>>,
    is_closed: AtomicBool,
}

impl Traffic {
    /// Breaks every pair's connection now.
    pub(crate) fn break_pairs(&self) {
        for connection in self.pairs.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    pub(crate) traffic: Arc<Traffic>,
}

/// A listener on a loopback address that no other test is likely to use.
pub(crate) fn listen() -> TcpListener {
    let host = Ipv4Addr::new(
        127,
        fastrand::u8(1..),
        fastrand::u8(..),
        fastrand::u8(1..255),
    );
    TcpListener::bind((host, 0)).unwrap()
}

impl Proxy {
    pub(crate) fn to(target: SocketAddr) -> Self {
        let (listener, traffic) = (listen(), Arc::<Traffic>::default());
        let (address, shared) = (listener.local_addr().unwrap(), Arc::clone(&traffic));
        thread::spawn(move || {
            let dialled = listener.incoming().flatten();
            for (seed, near) in (0..).zip(dialled.take_while(|_| !shared.is_closed.load(Relaxed))) {
                let traffic = Arc::clone(&shared);
                thread::spawn(move || {
                    join(&near, &TcpStream::connect(target).ok()?, &traffic, seed)
                });
            }
        });
        Self { address, traffic }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.traffic.is_closed.store(true, Relaxed);
        let _ = TcpStream::connect(self.address);
    }
}

fn join(mut near: &TcpStream, mut far: &TcpStream, traffic: &Traffic, seed: u64) -> Option<()> {
    [near, far]
        .iter()
        .try_for_each(|end| end.set_nodelay(true))
        .ok()?;
    // The dialler's answer to the challenge starts with the connection's purpose.
    let (mut challenge, mut purpose) = ([0; 33], [0]);
    far.read_exact(&mut challenge).ok()?;
    near.write_all(&challenge).ok()?;
    near.peek(&mut purpose).ok()?;
    let is_pair = purpose[0] >= 0x80;
    traffic.pair_connections.fetch_add(is_pair.into(), Relaxed);
    if is_pair && traffic.break_within.load(Relaxed) == 0 {
        traffic
            .pairs
            .lock()
            .unwrap()
            .extend([near, far].into_iter().flat_map(TcpStream::try_clone));
    }
    let mut random = fastrand::Rng::with_seed(seed);
    thread::scope(|scope| {
        for (from, to) in [(near, far), (far, near)] {
            let (counter, limit) = match (is_pair, traffic.break_within.load(Relaxed)) {
                (false, _) => (&traffic.cable_bytes, usize::MAX),
                (true, 0) => (&traffic.pair_bytes, usize::MAX),
                (true, most) => (&traffic.pair_bytes, random.usize(..most)),
            };
            // If every break came at once, a receiver that is slower than its sender could go on
            // losing the same burst for minutes.
            let delay = Duration::from_millis(5 * random.u64(..2));
            scope.spawn(move || copy(from, to, counter, limit, delay));
        }
    });
    Some(())
}

fn copy(
    from: &TcpStream,
    mut to: &TcpStream,
    counter: &AtomicUsize,
    limit: usize,
    delay: Duration,
) {
    let (mut source, mut buffer) = (from.take(limit as u64), vec![0; 1 << 16]);
    while let Ok(count @ 1..) = source.read(&mut buffer)
        && to.write_all(&buffer[..count]).is_ok()
    {
        counter.fetch_add(count, Relaxed);
    }
    thread::sleep(delay);
    for end in [from, to] {
        let _ = end.shutdown(Shutdown::Both);
    }
}
