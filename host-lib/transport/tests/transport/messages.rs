//! The communicator's messages and requests.

use std::sync::OnceLock;
use std::time::Instant;
use std::{fs, mem};

use pioneer::communicator::{Communicator, Error, wait_any};
use pioneer::{Endpoint, Failure, HostId};
use rustix::thread::{Pid, gettid};

use crate::ranks::on_ranks;
use crate::support::{TIMEOUT, TestFabric, pattern, wait_until};

/// More than the allocator keeps: freeing it unmaps it, so that any later use is a crash.
const HUGE: usize = 33 << 20;

fn message_of<T>(result: Result<T, Error>) -> String {
    result.err().expect("an error").to_string()
}

#[test]
fn messages_of_every_length_arrive_in_order() {
    const LENGTHS: [usize; 9] = [0, 1, 40, 41, 8192, 1 << 20, 8, 8193, 513];
    on_ranks(2, |world| {
        for (tag, length) in (0..).zip(LENGTHS) {
            let bytes = pattern(tag.into(), length);
            if world.rank() == 0 {
                world.process_at_rank(1).send_with_tag(&bytes, tag)?;
            } else {
                let (received, status) = world.any_process().receive_vec::<u8>()?;
                assert_eq!((status.source_rank(), status.tag()), (0, tag));
                assert!(received == bytes);
            }
        }
        Ok(())
    });
}

#[test]
fn tags_choose_among_waiting_messages() {
    on_ranks(2, |world| {
        let peer = world.process_at_rank(1 - world.rank());
        peer.send_with_tag(&1.5_f32, u32::MAX)?;
        peer.send_with_tag(&[4_u16, 5], 7)?;
        assert_eq!(peer.probe_with_tag(7)?.count::<u16>(), 2);
        assert_eq!(
            peer.immediate_probe()?.map(|status| status.tag()),
            Some(u32::MAX)
        );
        assert_eq!(peer.immediate_probe_with_tag(8)?, None);
        let mut room = [9_u16; 3];
        peer.receive_into_with_tag(&mut room, 7)?;
        assert_eq!(room, [4, 5, 9]);
        assert_eq!(peer.receive_with_tag::<f32>(u32::MAX)?.0, 1.5);
        world.barrier()
    });
}

#[test]
fn flood_of_tiny_messages_outlives_its_sender() {
    on_ranks(2, |world| {
        for number in 0..100_000_u32 {
            match world.rank() {
                0 => world.process_at_rank(1).send(&number)?,
                _ => assert_eq!(world.process_at_rank(0).receive::<u32>()?.0, number),
            }
        }
        Ok(())
    });
}

#[test]
fn buffered_sends_and_sends_to_oneself_wait_for_no_receive() {
    on_ranks(2, |world| {
        let peer = world.process_at_rank(1 - world.rank());
        let mut bytes = pattern(1, 1 << 20);
        peer.buffered_send(&bytes)?;
        world.this_process().send(&bytes)?;
        bytes.fill(0);
        world.barrier()?;
        for source in [peer, world.this_process()] {
            assert!(source.receive_vec::<u8>()?.0 == pattern(1, 1 << 20));
        }
        Ok(())
    });
}

#[test]
fn buffered_sends_of_any_length_return_while_their_receiver_makes_no_call() {
    let (lengths, sent) = (
        [9_000, 20_000, 100_000, 200_000],
        std::sync::Barrier::new(2),
    );
    on_ranks(2, |world| {
        let peer = world.process_at_rank(1 - world.rank());
        for length in lengths.into_iter().filter(|_| world.rank() == 0) {
            peer.buffered_send(&pattern(1, length))?;
        }
        sent.wait();
        for length in lengths.into_iter().filter(|_| world.rank() == 1) {
            assert!(peer.receive_vec::<u8>()?.0 == pattern(1, length));
        }
        Ok(())
    });
}

#[test]
fn wait_any_gives_the_request_that_has_ended() {
    on_ranks(3, |world| {
        let first = world.process_at_rank(0);
        if world.rank() > 0 {
            first.receive::<u8>()?;
            return first.send(&[world.rank(); 2]);
        }
        let receive = |rank| {
            world
                .process_at_rank(rank)
                .immediate_receive_into(vec![0_usize; 4])
        };
        let mut requests = vec![receive(1)?, receive(2)?];
        assert!(!requests[0].test());
        for rank in [2, 1] {
            world.process_at_rank(rank).send(&0_u8)?;
            let (index, result) = wait_any(&mut requests).unwrap();
            assert_eq!((index, result?.0), (rank - 1, vec![rank; 2]));
        }
        assert!(wait_any(&mut requests).is_none());
        Ok(())
    });
}

#[test]
fn dropped_and_forgotten_sends_still_arrive_after_their_sender_has_finished() {
    on_ranks(2, |world| {
        let peer = world.process_at_rank(1 - world.rank());
        if world.rank() == 0 {
            drop(peer.immediate_send(pattern(1, HUGE))?);
            mem::forget(peer.immediate_send(pattern(2, 100_000))?);
            return world.barrier();
        }
        world.barrier()?;
        assert!(peer.receive_vec::<u8>()?.0 == pattern(1, HUGE));
        assert!(peer.receive_vec::<u8>()?.0 == pattern(2, 100_000));
        Ok(())
    });
}

#[test]
fn dropped_and_forgotten_receives_keep_the_buffers_that_are_being_filled() {
    on_ranks(2, |world| {
        let peer = world.process_at_rank(1 - world.rank());
        if world.rank() == 0 {
            peer.send(&vec![1_u8; HUGE])?;
            peer.send(&vec![2_u8; HUGE])?;
            return peer.send(&3_u8);
        }
        peer.probe()?;
        drop(peer.immediate_receive_into(vec![0_u8; HUGE])?);
        mem::forget(peer.immediate_receive_into(vec![0_u8; HUGE])?);
        assert_eq!(peer.receive::<u8>()?.0, 3);
        Ok(())
    });
}

#[test]
fn dropped_receive_takes_no_later_message() {
    on_ranks(1, |world| {
        drop(world.any_process().immediate_receive_into(vec![0_u8])?);
        world.this_process().send(&5_u8)?;
        assert_eq!(world.any_process().receive::<u8>()?.0, 5);
        Ok(())
    });
}

#[test]
fn ranks_that_leave_with_unreceived_sends_do_not_wait_for_each_other() {
    on_ranks(2, |world| {
        for rank in 0..2 {
            drop(
                world
                    .process_at_rank(rank)
                    .immediate_send(pattern(0, 1 << 20))?,
            );
        }
        world.barrier()
    });
}

#[test]
fn wrong_lengths_types_and_ranks_are_named() {
    on_ranks(1, |world| {
        let me = world.this_process();
        for length in [3, 100_000, 200_000] {
            me.send(&vec![7_u32; length])?;
            let mut room = [0_u32; 2];
            let bytes = 4 * length;
            let expected =
                format!("rank 0 sent {bytes} bytes, but the receive buffer holds only 8");
            assert_eq!(
                (message_of(me.receive_into(&mut room)), room),
                (expected, [7, 7])
            );
        }
        me.send(&[1_u32, 2])?;
        assert_eq!(
            message_of(me.receive::<u64>()),
            "rank 0 sent 8 bytes as elements of size 4, but the receive takes elements of size 8"
        );
        me.send(&[1_u8; 5])?;
        assert!(matches!(
            me.receive_vec::<u32>(),
            Err(Error::ElementSize { bytes: 5, .. })
        ));
        me.send(&[0_u32; 0])?;
        assert!(matches!(
            me.receive::<u32>(),
            Err(Error::Empty { rank: 0, .. })
        ));
        me.send(&258_u16.to_ne_bytes())?;
        assert_eq!(me.receive::<u16>()?.0, 258);

        let nobody = world.process_at_rank(1);
        let expected = "there is no rank 1 in a communicator of size 1";
        assert_eq!(message_of(nobody.send(&0)), expected);
        assert_eq!(message_of(nobody.receive::<u8>()), expected);
        assert_eq!(message_of(nobody.probe()), expected);
        assert_eq!(message_of(nobody.immediate_send(vec![0])), expected);
        Ok(())
    });
}

#[test]
fn nothing_waits_for_ranks_that_have_left() {
    on_ranks(3, |world| {
        if world.rank() > 0 {
            return world.process_at_rank(0).send(&world.rank());
        }
        let (gone, anyone) = (world.process_at_rank(2), world.any_process());
        let expected = "rank 2 is lost: the process on host 2 has ended";
        assert_eq!(message_of(gone.receive_with_tag::<u8>(9)), expected);
        assert_eq!(message_of(gone.probe_with_tag(9)), expected);
        assert_eq!(message_of(gone.send(&0)), expected);
        assert_eq!(
            message_of(gone.immediate_send(vec![0; 9000])?.wait()),
            expected
        );

        assert!(matches!(
            anyone.receive_with_tag::<u8>(9),
            Err(Error::NoSender)
        ));
        assert_eq!(
            anyone.receive::<usize>()?.0 + anyone.receive::<usize>()?.0,
            3
        );
        assert!(matches!(anyone.probe(), Err(Error::NoSender)));
        assert!(matches!(
            world.this_process().receive::<u8>(),
            Err(Error::NoSender)
        ));
        let mut requests = vec![anyone.immediate_receive_into(vec![0_u8])?];
        assert!(matches!(
            wait_any(&mut requests),
            Some((0, Err(Error::NoSender)))
        ));
        Ok(())
    });
}

#[test]
fn job_must_fit_its_fabric_and_notices_its_end() {
    let fabric = TestFabric::new("switch:4", 4);
    let open = |host| Endpoint::open_at(fabric.fabric.socket(), HostId(host)).unwrap();
    let too_many = Communicator::new(open(0), 5);
    assert!(matches!(
        too_many,
        Err(Error::TooFewHosts {
            size: 5,
            hosts: 4,
            ..
        })
    ));
    let fabric = TestFabric::new("switch:4", 4);
    let open = |host| Endpoint::open_at(fabric.fabric.socket(), HostId(host)).unwrap();
    let world = Communicator::new(open(0), 2).unwrap();
    let outside = Communicator::new(open(3), 2);
    assert!(matches!(
        outside,
        Err(Error::OutsideJob {
            rank: 3,
            size: 2,
            ..
        })
    ));
    drop(fabric);
    let Err(Error::Lost { cause, .. }) = world.any_process().receive::<u8>() else {
        panic!("the receive did not fail");
    };
    assert_eq!(cause, Failure::FabricGone);
}

#[test]
fn parked_rank_misses_neither_a_waker_nor_a_message() {
    let parked_thread = OnceLock::new();
    on_ranks(2, |world| {
        let peer = world.process_at_rank(1 - world.rank());
        let started = Instant::now();
        for _ in 0..3 {
            world.waker().wake();
            world.park_timeout(TIMEOUT);
        }
        if world.rank() == 0 {
            wait_until("rank 1 to sleep", || is_asleep(*parked_thread.wait()));
            peer.send(&0)?;
        } else {
            parked_thread.set(gettid()).unwrap();
            while peer.immediate_probe()?.is_none() {
                world.park_timeout(TIMEOUT);
            }
        }
        assert!(started.elapsed() < TIMEOUT);
        world.barrier()
    });
}

fn is_asleep(thread: Pid) -> bool {
    let status = format!("/proc/self/task/{}/status", thread.as_raw_nonzero());
    fs::read_to_string(status).unwrap().contains("State:\tS")
}
