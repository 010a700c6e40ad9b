//! Mapping with management datagrams alone.

use pioneer_hil::{Rig, topology};
use pioneer_protocol::management::Release;

use crate::support::cabling;

#[test]
fn ring_is_mapped_without_opening_a_channel() {
    let mut rig = Rig::start(topology("ring:3"));
    let map = rig.discover();
    assert_eq!(cabling(map.topology()), cabling(rig.topology()));
    for (switch, name) in map.switches().iter().zip(["s0", "s1", "s2"]) {
        assert_eq!(switch.identity.name.as_str(), name);
        assert_eq!(switch.identity.firmware, Release::CURRENT);
        assert_eq!((switch.identity.ports, switch.identity.lanes), (6, 4));
        assert!(switch.ports[1].link.bytes_received > 0);
    }
    assert_eq!(rig.stats().channels_opened, 0);
}
