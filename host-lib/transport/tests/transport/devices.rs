//! The endpoint on a NIC that it never steps, and that cannot reach its memory.

use pioneer::{Endpoint, Failure, HostId};

use crate::support::{Host, TestFabric, from, transfer};

fn stepped_by_fabric(rig: &TestFabric, number: u32) -> Host {
    Host::on(Endpoint::open_stepped_by_fabric(rig.fabric.socket(), HostId(number)).unwrap())
}

#[test]
fn endpoints_on_different_devices_exchange_messages_of_every_size() {
    let rig = TestFabric::new("ring:2", 1);
    let (mut a, mut b) = (rig.host(0), stepped_by_fabric(&rig, 1));
    let lengths = [0, 8, 41, 8192, 8193, 3_000_001];
    for length in lengths {
        transfer(&mut a, &mut b, length);
        transfer(&mut b, &mut a, length);
    }
    let sent = 2 * lengths.iter().sum::<usize>();
    assert_eq!(rig.fabric.stats().payload_bytes, sent as u64);
}

#[test]
fn buffer_that_the_device_cannot_address_fails_its_send_or_receive() {
    const TOO_LONG: usize = 65 << 20;
    for is_sender in [false, true] {
        let rig = TestFabric::new("ring:2", 1);
        let (mut other, mut limited) = (rig.host(0), stepped_by_fabric(&rig, 1));
        let context = if is_sender {
            other.receive(from(1, 0), TOO_LONG);
            limited.send(0, 0, vec![0; TOO_LONG])
        } else {
            other.send(1, 0, vec![0; TOO_LONG]);
            limited.receive(from(0, 0), TOO_LONG)
        };
        let (completion, _) = limited.take(context, &mut [&mut other]);
        assert_eq!(completion.error, Some(Failure::Unmappable));
    }
}
