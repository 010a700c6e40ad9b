//! Which message goes to which receive, at every size.

use std::sync::Mutex;

use pioneer::{CompletionKind, Envelope, Error, Failure, HostId, INJECT_LIMIT, Region, Selector};
use pioneer_runtime::Boards;

use crate::support::{TestFabric, from, pattern, tagged, transfer, wait_until};

const SIZES: [usize; 14] = [
    0,
    1,
    7,
    8,
    39,
    40,
    41,
    64,
    8192,
    8193,
    32768,
    32769,
    32809,
    3 << 20,
];

fn anything() -> Selector {
    Selector {
        ignore: u64::MAX,
        ..Selector::default()
    }
}

#[test]
fn every_size_arrives_and_is_counted_once() {
    for boards in [Boards::Crosspoint, Boards::Relay] {
        let rig = TestFabric::with("ring:2", 1, |config| config.boards = boards);
        let (mut a, mut b) = (rig.host(0), rig.host(1));
        for size in SIZES {
            transfer(&mut a, &mut b, size);
        }
        let stats = rig.fabric.stats();
        assert_eq!(stats.payload_bytes, SIZES.iter().sum::<usize>() as u64);
        assert_eq!((stats.channels_opened, stats.setup_timeouts), (2, 0));
    }
}

#[test]
fn messages_that_come_before_their_receives_keep_their_order() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    for size in SIZES {
        a.send(1, 5, pattern(1, size));
    }
    a.send(1, 6, Vec::new());
    let last = b.receive(from(0, 6), 0);
    b.finish(last, &mut [&mut a]);
    for size in SIZES {
        let receive = b.receive(anything(), 4 << 20);
        assert!(b.finish(receive, &mut [&mut a]) == pattern(1, size));
    }
}

#[test]
fn host_can_send_to_itself() {
    let rig = TestFabric::new("switch:2", 2);
    let mut a = rig.host(0);
    for size in SIZES {
        a.send(0, 1, pattern(2, size));
        let receive = a.receive(from(0, 1), size);
        assert!(a.finish(receive, &mut []) == pattern(2, size));
    }
    assert_eq!(rig.fabric.stats().channels_opened, 0);
}

#[test]
fn oldest_matching_receive_wins_whether_or_not_it_names_the_source() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let other_space = b.receive(
        Selector {
            space: 9,
            ..anything()
        },
        1,
    );
    let other_tag = b.receive(from(0, 4), 1);
    let receives = [anything(), from(0, 3), anything(), from(0, 3)].map(|s| b.receive(s, 1));
    for number in 0..4 {
        a.send(1, 3, vec![number]);
    }
    for (number, receive) in (0..).zip(receives) {
        assert_eq!(b.finish(receive, &mut [&mut a]), [number]);
    }
    assert!(!b.is_done(other_space) && !b.is_done(other_tag));
}

#[test]
fn wildcard_takes_the_oldest_message_of_any_source() {
    let rig = TestFabric::new("switch:3", 3);
    let mut receiver = rig.host(0);
    for source in [2, 1] {
        let envelope = Envelope {
            data: Some(source),
            ..tagged(0xab00)
        };
        let mut sender = rig.host(source);
        sender.endpoint.inject(HostId(0), envelope, b"hi").unwrap();
        wait_until("the message", || {
            receiver.endpoint.probe(from(source, 0xab00)).is_some()
        });
    }
    for source in [2, 1] {
        let receive = receiver.receive(
            Selector {
                tag: 0xabff,
                ignore: 0xff,
                ..anything()
            },
            8,
        );
        let status = receiver.take(receive, &mut []).0.status;
        assert_eq!((status.source, status.tag), (HostId(source), 0xab00));
        assert_eq!((status.data, status.length), (Some(source), 2));
    }
}

#[test]
fn claimed_message_is_hidden_from_other_receives() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    for size in [10, 100_000, 200_000] {
        a.send(1, 1, pattern(3, size));
        wait_until("the message", || b.endpoint.probe(anything()).is_some());
        let (status, claim) = b.endpoint.claim(anything()).unwrap();
        assert_eq!(status.message_length, size);
        assert_eq!(b.endpoint.probe(anything()), None);
        let (region, context) = b.lend(vec![0; size]);
        b.endpoint.receive_claimed(claim, region, context);
        assert!(b.finish(context, &mut [&mut a]) == pattern(3, size));
    }
}

#[test]
fn announced_message_can_be_discarded() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    b.endpoint.announce(0);
    let send = a.send(1, 1, pattern(0, 200_000));
    let (completion, _) = b.take(0, &mut []);
    let CompletionKind::Arrived(claim) = completion.kind else {
        panic!("{completion:?}");
    };
    b.endpoint.receive_claimed(claim, Region::empty(), 1);
    a.finish(send, &mut [&mut b]);
    assert_eq!(rig.fabric.stats().payload_bytes, 0);
}

#[test]
fn cancelled_receive_leaves_the_message_for_the_next() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let cancelled = b.receive(anything(), 8);
    assert!(b.endpoint.cancel(cancelled));
    assert!(!b.endpoint.cancel(cancelled));
    assert_eq!(b.take(cancelled, &mut []).0.error, Some(Failure::Cancelled));
    transfer(&mut a, &mut b, 8);
}

#[test]
fn truncated_receive_overruns_nothing_and_the_next_message_arrives() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    for (size, capacity) in [(16, 5), (5000, 100), (1 << 20, 40_000), (1 << 20, 0)] {
        let mut buffer = vec![0xee; size];
        // SAFETY: the buffer is not touched before the completion below.
        let region = unsafe { Region::from_raw(buffer.as_mut_ptr(), capacity) };
        b.endpoint.receive(anything(), region, u64::MAX).unwrap();
        a.send(1, 1, pattern(4, size));
        let (completion, _) = b.take(u64::MAX, &mut [&mut a]);
        assert_eq!(completion.error, Some(Failure::Truncated));
        let status = completion.status;
        assert_eq!((status.length, status.message_length), (capacity, size));
        assert!(buffer[..capacity] == pattern(4, capacity));
        assert!(buffer[capacity..].iter().all(|&byte| byte == 0xee));
        transfer(&mut a, &mut b, size);
    }
}

#[test]
fn flood_of_unexpected_messages_stays_at_the_sender_and_still_arrives() {
    const COUNT: u64 = 100_000;
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let awaited = b.receive(from(0, COUNT), 0);
    for tag in 0..COUNT {
        let bytes = [tag as u8; INJECT_LIMIT];
        while a.endpoint.inject(HostId(1), tagged(tag), &bytes) == Err(Error::Busy) {
            b.poll();
        }
    }
    a.send(1, COUNT, Vec::new());
    b.finish(awaited, &mut [&mut a]);
    assert_eq!(
        rig.fabric.stats().payload_bytes,
        4 << 20,
        "one sender's allowance"
    );
    assert!(!a.endpoint.is_flushed());

    let receives: Vec<u64> = (0..COUNT)
        .map(|_| b.receive(anything(), INJECT_LIMIT))
        .collect();
    for (tag, receive) in (0..COUNT).zip(receives) {
        assert_eq!(b.finish(receive, &mut [&mut a]), [tag as u8; INJECT_LIMIT]);
    }
    assert!(a.endpoint.is_flushed());
}

#[test]
fn sends_beyond_the_nics_queue_wait_in_order() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let count = 40_000_u64;
    let sends: Vec<u64> = (0..count)
        .map(|n| a.send(1, 0, n.to_le_bytes().into()))
        .collect();
    a.poll();
    assert!(a.is_done(sends[0]) && !a.is_done(sends[count as usize - 1]));
    assert_eq!(
        a.endpoint.inject(HostId(1), tagged(0), b"x"),
        Err(Error::Busy)
    );
    for number in 0..count {
        let receive = b.receive(from(0, 0), 8);
        assert_eq!(b.finish(receive, &mut [&mut a]), number.to_le_bytes());
    }
}

#[test]
fn small_messages_still_flow_after_a_long_burst_of_large_ones() {
    let rig = TestFabric::new("ring:2", 1);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let receives: Vec<u64> = (0..300)
        .map(|tag| b.receive(from(0, tag), 300_000))
        .collect();
    for tag in 0..300 {
        a.send(1, tag, pattern(tag, 300_000));
    }
    for (tag, receive) in (0..).zip(receives) {
        assert!(b.finish(receive, &mut [&mut a]) == pattern(tag, 300_000));
    }
    for size in 0..600 {
        transfer(&mut a, &mut b, size);
        transfer(&mut b, &mut a, size);
    }
}

#[test]
fn threads_share_an_endpoint_behind_a_lock() {
    let rig = TestFabric::new("switch:2", 2);
    let hosts = [0, 1].map(|number| Mutex::new(rig.host(number)));
    std::thread::scope(|scope| {
        for tag in 0..4 {
            let [a, b] = &hosts;
            scope.spawn(move || {
                for size in SIZES {
                    let receive = b.lock().unwrap().receive(from(0, tag), size);
                    a.lock().unwrap().send(1, tag, pattern(tag, size));
                    wait_until("the message", || {
                        a.lock().unwrap().poll();
                        let mut b = b.lock().unwrap();
                        b.poll();
                        b.is_done(receive)
                    });
                    assert!(b.lock().unwrap().finish(receive, &mut []) == pattern(tag, size));
                }
            });
        }
    });
}

#[test]
fn bad_arguments_are_refused() {
    let rig = TestFabric::new("switch:2", 2);
    let endpoint = &mut rig.host(0).endpoint;
    let no_host = Err(Error::NoSuchHost(HostId(2)));
    assert_eq!(endpoint.inject(HostId(2), tagged(0), b""), no_host);
    assert_eq!(
        endpoint.send(HostId(2), tagged(0), Region::empty(), 0),
        no_host
    );
    assert_eq!(endpoint.receive(from(2, 0), Region::empty(), 0), no_host);
    assert_eq!(endpoint.probe(from(2, 0)), None);
    let too_long = endpoint.inject(HostId(1), tagged(0), &[0; INJECT_LIMIT + 1]);
    assert_eq!(too_long, Err(Error::TooLong(INJECT_LIMIT + 1)));
}
