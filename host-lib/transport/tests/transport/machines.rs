//! Pairs on two machines, whose data takes a TCP connection of their own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use pioneer::communicator::Communicator;
use pioneer::{Failure, HostId};
use pioneer_fabric::managed::{Boards, ManagedNetwork, Stats};
use pioneer_fabric::{Builtin, SwitchId};
use pioneer_protocol::Frame;
use pioneer_runtime::{Config, Fabric, Key, Machine, Machines};
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::TempDir;

use crate::proxy::{Proxy, listen};
use crate::support::{
    Host, TIMEOUT, from, helper_socket, pattern, spawn_helper, tagged, transfer, wait_until,
};

/// Either side of each limit: inline, one read, eager, a burst, and pushed.
const SIZES: [usize; 12] = [
    0,
    1,
    40,
    41,
    5_000,
    65_536,
    65_537,
    262_145,
    524_288,
    524_289,
    1_500_001,
    9 << 20,
];
/// More than the kernel's buffers and the proxy hold.
const HUGE: usize = 96 << 20;

/// Hosts 0 to 2 are on the first machine, and 3 to 5 on the second.
struct TwoMachines {
    fabrics: [Fabric; 2],
    proxy: Proxy,
    _folders: [TempDir; 2],
}

impl TwoMachines {
    fn new(lanes: u8) -> Self {
        Self::with(|config| config.lanes = Some(lanes))
    }

    fn with(adjust: impl Fn(&mut Config)) -> Self {
        let first = listen().local_addr().unwrap();
        let (proxy, folders) = (Proxy::to(first), [(); 2].map(|()| TempDir::new().unwrap()));
        let fabrics = [(0, first), (1, proxy.address)].map(|(this, address)| {
            let ring = "ring:2".parse::<Builtin>().unwrap();
            let mut config = Config::new(ring.build(Some(3)).unwrap());
            adjust(&mut config);
            let all = [0, 1].map(|switch| Machine::new(address, vec![SwitchId(switch)]));
            let machines = Machines::new(all.into(), this, Key::new([7; 16]).unwrap()).unwrap();
            Fabric::start_part(config, Some(machines), folders[this].path()).unwrap()
        });
        Self {
            fabrics,
            proxy,
            _folders: folders,
        }
    }

    fn host(&self, number: u32) -> Host {
        Host::open(self.fabrics[number as usize / 3].socket(), number)
    }

    fn total(&self, count: fn(Stats) -> u64) -> u64 {
        for fabric in &self.fabrics {
            assert_eq!(fabric.failure(), None);
        }
        self.fabrics
            .iter()
            .map(|fabric| count(fabric.stats()))
            .sum()
    }
}

#[test]
fn every_size_crosses_on_one_connection_for_the_pair_and_not_on_the_cable() {
    let machines = TwoMachines::new(64);
    let (mut near, mut far, _silent) = (machines.host(0), machines.host(3), machines.host(4));
    for size in SIZES {
        transfer(&mut near, &mut far, size);
        transfer(&mut far, &mut near, size);
    }
    let (bytes, traffic) = (2 * SIZES.iter().sum::<usize>(), &machines.proxy.traffic);
    assert_eq!(machines.total(|stats| stats.payload_bytes), bytes as u64);
    assert_eq!(machines.total(|stats| stats.channels_opened), 2);
    assert_eq!(traffic.pair_connections.load(Relaxed), 1);
    assert!(traffic.cable_bytes.load(Relaxed) < 50_000);
    let on_cables = |stats: Stats| {
        let cables = stats.links.iter().filter(|link| link.medium == "tcp");
        cables.map(|link| link.bytes).sum()
    };
    assert!(machines.total(on_cables) >= bytes as u64);
}

#[test]
fn messages_that_come_before_their_receives_keep_their_order_and_can_be_truncated() {
    let machines = TwoMachines::new(64);
    let (mut sender, mut receiver) = (machines.host(3), machines.host(1));
    let sizes = [100_000, 8, 300_000, 2_000_000, 70_000, 50_000];
    let sends = sizes.map(|size| sender.send(1, 5, pattern(size as u64, size)));
    sender.finish(sends[2], &mut [&mut receiver]);
    for (size, capacity) in sizes
        .into_iter()
        .zip([100_000, 8, 999, 2_000_000, 80_000, 50_000])
    {
        let receive = receiver.receive(from(3, 5), capacity);
        let (completion, bytes) = receiver.take(receive, &mut [&mut sender]);
        let kept = size.min(capacity);
        assert_eq!(
            (completion.error.is_some(), completion.status.length),
            (capacity < size, kept)
        );
        assert!(bytes[..kept] == pattern(size as u64, size)[..kept]);
    }
    let short = receiver.receive(from(3, 6), 10);
    sender.send(1, 6, pattern(1, 200_000));
    let (completion, bytes) = receiver.take(short, &mut [&mut sender]);
    assert!(completion.error.is_some() && bytes == pattern(1, 10));
}

/// Each host sends each other one `count` messages of random sizes, all at once.
fn exchange(hosts: &mut [Host], count: usize, seed: u64) -> u64 {
    let (mut random, mut operations, mut total) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
    for _ in 0..count {
        for (a, b) in (0..hosts.len())
            .flat_map(|a| (0..hosts.len()).map(move |b| (a, b)))
            .filter(|(a, b)| a != b)
            .collect::<Vec<_>>()
        {
            let most = 1 << random.u8(1..21);
            let (size, seed) = (random.usize(..most), random.u64(..1000));
            let [source, destination] = [a, b].map(|index| hosts[index].endpoint.host().0);
            operations.push((a, hosts[a].send(destination, 1, pattern(seed, size)), None));
            if random.bool() {
                hosts[b].poll();
            }
            operations.push((
                b,
                hosts[b].receive(from(source, 1), size),
                Some((seed, size)),
            ));
            total += size as u64;
        }
    }
    for (index, context, expected) in operations {
        wait_until("a completion", || {
            hosts[index].is_done(context) || {
                hosts.iter_mut().for_each(Host::poll);
                false
            }
        });
        let bytes = hosts[index].finish(context, &mut []);
        assert!(expected.is_none_or(|(seed, size)| bytes == pattern(seed, size)));
    }
    total
}

#[test]
fn connections_that_break_at_any_byte_lose_and_repeat_nothing() {
    let machines = TwoMachines::new(64);
    machines
        .proxy
        .traffic
        .break_within
        .store(3_000_000, Relaxed);
    let bytes = exchange(&mut [0, 3].map(|host| machines.host(host)), 600, 1);
    assert_eq!(machines.total(|stats| stats.payload_bytes), bytes);
    assert!(machines.proxy.traffic.pair_connections.load(Relaxed) > 20);
    assert!(machines.total(|stats| stats.retransmits) > 20);
    assert_eq!(machines.total(|stats| stats.reroutes), 0);
}

#[test]
fn a_send_behind_one_that_waits_for_its_acknowledgement_completes_too() {
    let machines = TwoMachines::new(64);
    let (mut sender, mut receiver) = (machines.host(0), machines.host(3));
    transfer(&mut sender, &mut receiver, 8);
    let sizes = [600_000, 100_000];
    for _ in 0..10 {
        let receives = sizes.map(|size| receiver.receive(from(0, 1), size));
        let sends = sizes.map(|size| sender.send(3, 1, pattern(3, size)));
        // Both are accepted and written before the first is acknowledged.
        for host in [&mut receiver, &mut sender] {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(10) {
                host.poll();
            }
        }
        for (receive, size) in receives.into_iter().zip(sizes) {
            assert!(receiver.finish(receive, &mut [&mut sender]) == pattern(3, size));
        }
        for send in sends {
            sender.finish(send, &mut [&mut receiver]);
        }
    }
}

#[test]
fn pairs_that_share_one_lane_take_turns() {
    let machines = TwoMachines::new(1);
    let bytes = exchange(&mut [0, 1, 3, 4].map(|host| machines.host(host)), 20, 2);
    assert_eq!(machines.total(|stats| stats.payload_bytes), bytes);
    assert!(machines.total(|stats| stats.channels_revoked) > 4);
}

#[test]
fn a_cut_stops_the_data_and_a_repair_lets_it_finish() {
    let machines = TwoMachines::new(64);
    let (mut sender, mut receiver) = (machines.host(0), machines.host(3));
    transfer(&mut sender, &mut receiver, 8);
    let set = |act: fn(&mut ManagedNetwork, &str) -> _| {
        let outcome: Result<(), _> = machines.fabrics[0]
            .with_network(move |network| act(network, "s0-s1"))
            .unwrap();
        outcome.unwrap();
    };
    set(|network, cable| network.cut(cable));
    let receives = [8, 1 << 20].map(|size| receiver.receive(from(0, 1), size));
    let sends = [8, 1 << 20].map(|size| sender.send(3, 1, pattern(3, size)));
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(300) {
        sender.poll();
        receiver.poll();
    }
    assert!(!receiver.is_done(receives[0]));
    assert_eq!(machines.total(|stats| stats.payload_bytes), 8);
    set(|network, cable| network.repair(cable));
    assert_eq!(
        receiver.finish(receives[0], &mut [&mut sender]),
        pattern(3, 8)
    );
    assert!(receiver.finish(receives[1], &mut [&mut sender]) == pattern(3, 1 << 20));
    sender.finish(sends[1], &mut [&mut receiver]);
}

fn inject_numbers(sender: &mut Host, to: u32, count: u32) {
    for number in 0..count {
        (sender
            .endpoint
            .inject(HostId(to), tagged(1), &number.to_le_bytes()))
        .unwrap();
    }
}

fn receive_numbers(receiver: &mut Host, source: u32, count: u32) {
    for number in 0..count {
        let receive = receiver.receive(from(source, 1), 4);
        assert_eq!(receiver.finish(receive, &mut []), number.to_le_bytes());
    }
}

#[test]
fn no_message_of_a_burst_is_left_waiting_when_its_sender_goes_away() {
    let machines = TwoMachines::new(64);
    let (mut sender, mut receiver) = (machines.host(0), machines.host(3));
    for count in [1, 3, 700, 5, 700, 20_000] {
        inject_numbers(&mut sender, 3, count);
        receive_numbers(&mut receiver, 0, count);
    }
}

#[test]
fn what_a_rank_sent_before_it_exited_arrives_through_broken_connections_and_then_its_exit() {
    for (source, destination, silent) in [(0, 3, 4), (3, 0, 1)] {
        let machines = TwoMachines::new(64);
        machines
            .proxy
            .traffic
            .break_within
            .store(1_500_000, Relaxed);
        inject_numbers(&mut machines.host(source), destination, 20_000);
        let mut receiver = machines.host(destination);
        receive_numbers(&mut receiver, source, 20_000);
        for mut host in [receiver, machines.host(silent)] {
            let receive = host.receive(from(source, 1), 4);
            let (completion, _) = host.take(receive, &mut []);
            assert_eq!(completion.error, Some(Failure::PeerExited(HostId(source))));
        }
    }
}

/// The sender has written part of a burst from its own memory, and the socket has taken no more.
fn stall_a_long_send(machines: &TwoMachines) -> (Host, Host, u64) {
    let (mut sender, mut receiver) = (machines.host(0), machines.host(3));
    let long = receiver.receive(from(0, 2), HUGE);
    sender.send(3, 2, pattern(9, HUGE));
    wait_until("the transfer has begun", || {
        receiver.poll();
        sender.poll();
        machines.proxy.traffic.pair_bytes.load(Relaxed) > 1 << 20
    });
    (0..100).for_each(|_| sender.poll());
    (sender, receiver, long)
}

#[test]
fn a_completed_send_passes_a_long_one_that_its_absent_sender_left_half_written() {
    let machines = TwoMachines::new(64);
    let (mut sender, mut receiver, long) = stall_a_long_send(&machines);
    inject_numbers(&mut sender, 3, 2);
    receive_numbers(&mut receiver, 0, 2);
    assert!(!receiver.is_done(long));
    assert!(receiver.finish(long, &mut [&mut sender]) == pattern(9, HUGE));
    assert_eq!(machines.total(|stats| stats.payload_bytes), HUGE as u64 + 8);
}

#[test]
fn a_long_send_that_its_sender_abandons_fails_its_receive_and_holds_up_nothing() {
    let machines = TwoMachines::new(64);
    let (mut sender, mut receiver, long) = stall_a_long_send(&machines);
    inject_numbers(&mut sender, 3, 2);
    drop(sender);
    receive_numbers(&mut receiver, 0, 2);
    let (completion, _) = receiver.take(long, &mut []);
    assert_eq!(completion.error, Some(Failure::PeerExited(HostId(0))));
}

#[test]
fn a_rank_that_sleeps_on_its_sockets_is_woken_from_either_machine_and_by_a_waker() {
    let machines = TwoMachines::new(64);
    let (mut senders, endpoint) = (
        [1, 3].map(|host| machines.host(host)),
        machines.host(0).endpoint,
    );
    let (waker, (woken, wakes)) = (endpoint.waker(), mpsc::channel());
    let sleeper = thread::spawn(move || {
        let world = Communicator::new(endpoint, 6).unwrap();
        let task = fs::canonicalize("/proc/thread-self").unwrap();
        while woken.send(task.clone()).is_ok() {
            world.park_timeout(Duration::from_secs(3600));
        }
    });
    let task = wakes.recv().unwrap();
    for cause in [0, 1, 1, 0, 2] {
        wait_until("it sleeps", || {
            fs::read_to_string(task.join("stat"))
                .unwrap()
                .contains(") S ")
        });
        wakes.try_iter().count();
        match senders.get_mut(cause) {
            Some(sender) => inject_numbers(sender, 0, 1),
            None => waker.wake(),
        }
        wakes.recv_timeout(TIMEOUT).unwrap();
    }
    drop(wakes);
    waker.wake();
    sleeper.join().unwrap();
}

#[test]
fn a_rank_with_no_descriptor_left_for_a_connection_is_named() {
    if let Some(socket) = helper_socket() {
        let mut host = Host::open(&socket, 4);
        let (current, maximum) = (Some(3), Some(3));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        inject_numbers(&mut host, 0, 1);
        return wait_until("it is killed", || {
            host.poll();
            false
        });
    }
    let machines = TwoMachines::new(64);
    let _helper = spawn_helper(&machines.fabrics[1]);
    wait_until("the job fails", || machines.fabrics[1].failure().is_some());
    let failure = machines.fabrics[1].failure().unwrap();
    assert!(
        failure.starts_with("rank 4 is out of descriptors"),
        "{failure}"
    );
}

#[test]
fn a_rank_that_is_killed_while_it_polls_loses_none_of_its_completed_sends() {
    if let Some(socket) = helper_socket() {
        let mut host = Host::open(&socket, 4);
        inject_numbers(&mut host, 0, 20_000);
        inject_numbers(&mut host, 3, 1);
        loop {
            host.endpoint.poll();
        }
    }
    let machines = TwoMachines::new(64);
    let helper = spawn_helper(&machines.fabrics[1]);
    receive_numbers(&mut machines.host(3), 4, 1);
    drop(helper);
    let mut receiver = machines.host(0);
    receive_numbers(&mut receiver, 4, 20_000);
    let receive = receiver.receive(from(4, 1), 4);
    let (completion, _) = receiver.take(receive, &mut []);
    assert_eq!(completion.error, Some(Failure::PeerExited(HostId(4))));
}

#[test]
fn a_peer_that_never_stops_sending_starves_no_other() {
    let machines = TwoMachines::new(64);
    let mut receiver = machines.host(0);
    let [mut local, mut remote, mut quiet] = [1, 3, 4].map(|host| machines.host(host));
    let stop = receiver.receive(from(4, 1), 4);
    let mut rounds = 0;
    wait_until("the quiet peer is heard", || {
        for sender in [&mut local, &mut remote] {
            (0..300).for_each(|_| _ = sender.endpoint.inject(HostId(0), tagged(2), &[]));
        }
        rounds += 1;
        if rounds == 100 {
            inject_numbers(&mut quiet, 0, 1);
        }
        receiver
            .endpoint
            .poll()
            .is_some_and(|done| done.context == stop)
    });
}

#[test]
fn an_exchange_keeps_to_the_front_of_its_queues_and_a_flood_still_gets_through() {
    let machines = TwoMachines::new(64);
    let [mut a, mut b] = [0, 3].map(|host| machines.host(host));
    for turn in 0..300 {
        a.send(3, 1, pattern(turn, 20_000));
        b.send(0, 1, pattern(turn, 20_000));
        let receives = (a.receive(from(3, 1), 20_000), b.receive(from(0, 1), 20_000));
        assert!(a.finish(receives.0, &mut [&mut b]) == b.finish(receives.1, &mut [&mut a]));
        // Just after a rewind, a queue has less room than an unasked acknowledgement frees.
        for _ in 0..if turn > 280 { 5 } else { 0 } {
            transfer(&mut a, &mut b, 65_000);
        }
        if turn == 280 {
            assert!(machines.total(|stats| stats.shared_memory_bytes) < 2 << 20);
        }
    }
}

#[test]
fn a_send_whose_copy_finds_no_room_completes_though_the_receiver_only_receives() {
    let machines = TwoMachines::new(64);
    let [mut a, mut b] = [0, 3].map(|host| machines.host(host));
    transfer(&mut a, &mut b, 100_000);
    // The answer acknowledges the first copy alone, so the third wraps and the fourth has no room.
    let second = a.send(3, 1, pattern(1, 100_000));
    a.finish(second, &mut []);
    inject_numbers(&mut b, 0, 1);
    receive_numbers(&mut a, 3, 1);
    for seed in 1..4 {
        let receive = b.receive(from(0, 77), 100_000);
        let send = a.send(3, 77, pattern(seed, 100_000));
        // The request for an acknowledgement may come after the payload, and only a rank reads.
        a.finish(send, &mut [&mut b]);
        assert!(b.finish(receive, &mut [&mut a]) == pattern(seed, 100_000));
    }
}

#[test]
fn pushed_messages_that_have_completed_arrive_through_broken_connections_after_their_senders_exit()
{
    let machines = TwoMachines::new(64);
    let (mut sender, traffic) = (machines.host(0), &machines.proxy.traffic);
    for seed in 0..4 {
        let send = sender.send(3, 1, pattern(seed, 70_000));
        sender.finish(send, &mut []);
    }
    drop(sender);
    traffic.break_pairs();
    let mut receiver = machines.host(3);
    for seed in 0..4 {
        let receive = receiver.receive(from(0, 1), 70_000);
        assert!(receiver.finish(receive, &mut []) == pattern(seed, 70_000));
    }
    wait_until("the fabric has sent the copies", || {
        receiver.poll();
        machines.total(|stats| stats.retransmits) > 0
    });
    let receive = receiver.receive(from(0, 1), 70_000);
    assert_eq!(
        receiver.take(receive, &mut []).0.error,
        Some(Failure::PeerExited(HostId(0)))
    );
}

#[test]
fn relay_boards_carry_every_size_in_frames_instead() {
    let machines = TwoMachines::with(|config| config.boards = Boards::Relay);
    let (mut a, mut b) = (machines.host(0), machines.host(3));
    for size in SIZES {
        transfer(&mut a, &mut b, size);
    }
    let full_frames = SIZES.iter().sum::<usize>() / Frame::MAX_PAYLOAD;
    assert!(machines.total(|stats| stats.frames) > full_frames as u64);
}
