//! What the public interface cannot show or bring about. The rest is in the crate's `tests` folder.

use pioneer_fabric::Builtin;
use pioneer_protocol::nic::{Kind, TRANSFER_SLOTS};
use pioneer_runtime::Config;
use pioneer_runtime::Fabric;

use super::*;

/// It sends to itself, which takes no channel and so no waiting.
const HOST: HostId = HostId(0);

fn with_endpoint(test: impl FnOnce(&mut Endpoint)) {
    let folder = tempfile::tempdir().unwrap();
    let topology = "switch:1".parse::<Builtin>().unwrap().build(None).unwrap();
    let fabric = Fabric::start(Config::new(topology), folder.path()).unwrap();
    test(&mut Endpoint::open_at(fabric.socket(), HOST).unwrap());
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    let looks = std::iter::from_fn(|| (Instant::now() < deadline).then(&mut look));
    looks.flatten().next().expect("nothing came")
}

#[test]
fn taking_a_message_that_was_waiting_ends_an_idle_period() {
    with_endpoint(|endpoint| {
        endpoint.inject(HOST, Envelope::default(), &[]).unwrap();
        eventually(|| endpoint.probe(Selector::default()));
        endpoint.idle();
        assert!(endpoint.backoff.is_waiting());
        (endpoint.receive(Selector::default(), Region::empty(), 7)).unwrap();
        assert_eq!(endpoint.poll().unwrap().context, 7);
        assert!(!endpoint.backoff.is_waiting());
    });
}

#[test]
fn unreadable_packet_stops_the_nic_and_fails_what_waits() {
    with_endpoint(|endpoint| {
        (endpoint.receive(Selector::default(), Region::empty(), 7)).unwrap();
        (endpoint
            .driver
            .send_message(HOST, Kind::Control, [u64::MAX; 2], b"?"))
        .unwrap();
        let failed = eventually(|| endpoint.poll());
        assert_eq!(failed.error, Some(Failure::Misdelivered(HOST)));

        (endpoint
            .driver
            .send_message(HOST, Kind::Message, [0; 2], &[]))
        .unwrap();
        assert!(!endpoint.driver.poll() && !endpoint.driver.has_events());
    });
}

#[test]
#[expect(unsafe_code, reason = "a send borrows its buffer")]
fn offer_that_is_accepted_before_its_slot_is_free_waits_for_it() {
    const LENGTH: usize = 9000;
    with_endpoint(|endpoint| {
        for context in 0..=TRANSFER_SLOTS as u64 {
            let bytes = vec![context as u8; LENGTH].leak();
            // SAFETY: nothing else can reach the bytes.
            let buffer = unsafe { Region::from_raw(bytes.as_mut_ptr(), LENGTH) };
            (endpoint.send(HOST, Envelope::default(), buffer, context)).unwrap();
        }
        // No receive transfer is posted, so few of these can go.
        for id in 0..=TRANSFER_SLOTS as u32 {
            (endpoint.protocol).stream_offer(&endpoint.driver, HOST, id, LENGTH);
        }
        let mut sent = Vec::new();
        for _ in 0..=TRANSFER_SLOTS {
            endpoint.driver.receive_owned(HOST, LENGTH).unwrap();
            sent.push(eventually(|| endpoint.poll()));
        }
        assert!(sent.iter().all(|send| send.error.is_none()));
        assert!(sent.iter().map(|send| send.context).eq(0..=64));
    });
}
