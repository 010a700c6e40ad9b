//! Each collective against a plain reference, and what mistakes and lost ranks do to them.

use pioneer::Failure;
use pioneer::communicator::{Communicator, Error, Rank, SystemOperation};

use crate::ranks::on_ranks;

/// Elements of 8 bytes: none, inline, eager, by rendezvous, and long in a way that no size divides.
const COUNTS: [usize; 6] = [0, 1, 5, 33, 1_100, 8_209];
const LONG: usize = COUNTS[5];

/// Differs for every rank and place.
fn data(rank: Rank, count: usize) -> Vec<u64> {
    let element =
        |index: u64| (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15 ^ (rank as u64) << 20);
    (0..count as u64).map(element).collect()
}

fn concatenation(size: usize, count: usize) -> Vec<u64> {
    (0..size).flat_map(|rank| data(rank, count)).collect()
}

fn sum(size: usize, count: usize) -> Vec<u64> {
    let mut total = vec![0_u64; count];
    for rank in 0..size {
        for (total, element) in total.iter_mut().zip(data(rank, count)) {
            *total = total.wrapping_add(element);
        }
    }
    total
}

fn check_rooted(world: &Communicator, count: usize, roots: &[Rank]) -> Result<(), Error> {
    let (rank, size) = (world.rank(), world.size());
    let (own, all, total) = (
        data(rank, count),
        concatenation(size, count),
        sum(size, count),
    );
    for root in roots.iter().map(|&root| world.process_at_rank(root)) {
        let case = format!(
            "rank {rank} of {size}, root {}, {count} elements",
            root.rank()
        );
        let mut buffer = own.clone();
        root.broadcast_into(&mut buffer)?;
        assert!(
            buffer == all[root.rank() * count..][..count],
            "broadcast: {case}"
        );

        let mut part = vec![0; count];
        if rank == root.rank() {
            let (mut gathered, mut reduced) = (vec![0; count * size], vec![0; count]);
            root.gather_into_root(&own, &mut gathered)?;
            assert!(gathered == all, "gather: {case}");
            root.reduce_into_root(&own, &mut reduced, SystemOperation::sum())?;
            assert!(reduced == total, "reduce: {case}");
            root.scatter_into_root(&all, &mut part)?;
        } else {
            root.gather_into(&own)?;
            root.reduce_into(&own, SystemOperation::sum())?;
            root.scatter_into(&mut part)?;
        }
        assert!(part == own, "scatter: {case}");
    }
    Ok(())
}

fn check_unrooted(world: &Communicator, count: usize) -> Result<(), Error> {
    let (rank, size) = (world.rank(), world.size());
    let case = format!("rank {rank} of {size}, {count} elements");
    let (own, mut all) = (data(rank, count), vec![0; count * size]);
    world.all_gather_into(&own, &mut all)?;
    assert!(all == concatenation(size, count), "allgather: {case}");

    let mut total = vec![0; count];
    world.all_reduce_into(&own, &mut total, SystemOperation::sum())?;
    assert!(total == sum(size, count), "allreduce: {case}");

    let outgoing: Vec<_> = (0..size)
        .flat_map(|to| data(rank * size + to, count))
        .collect();
    world.all_to_all_into(&outgoing, &mut all)?;
    let expected = (0..size).flat_map(|from| data(from * size + rank, count));
    assert!(all.into_iter().eq(expected), "all-to-all: {case}");
    Ok(())
}

#[test]
fn collectives_match_their_references_for_every_size_root_and_length() {
    for size in 1..=9 {
        on_ranks(size, |world| {
            let roots: Vec<_> = (0..size).collect();
            for count in COUNTS {
                check_rooted(&world, count, &roots)?;
                check_unrooted(&world, count)?;
            }
            Ok(())
        });
    }
}

#[test]
fn collectives_carry_a_megabyte_a_rank() {
    on_ranks(3, |world| {
        check_rooted(&world, 131_075, &[1])?;
        check_unrooted(&world, 131_075)
    });
}

#[test]
fn barrier_holds_every_rank_until_the_last_has_come() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    for size in 1..=9 {
        let arrivals = AtomicUsize::new(0);
        on_ranks(size, |world| {
            for round in 1..=20 {
                arrivals.fetch_add(1, SeqCst);
                world.barrier()?;
                assert!(arrivals.load(SeqCst) >= round * size);
            }
            Ok(())
        });
    }
}

#[test]
fn system_operations_reduce_and_all_ranks_get_the_same_bits() {
    on_ranks(6, |world| {
        let reduce = |own: f64, operation| {
            let mut result = 0.0;
            world
                .all_reduce_into(&own, &mut result, operation)
                .map(|()| result)
        };
        let own = world.rank() as f64 + 1.0;
        assert_eq!(reduce(own, SystemOperation::product())?, 720.0);
        assert_eq!(reduce(own, SystemOperation::min())?, 1.0);
        assert_eq!(reduce(own, SystemOperation::max())?, 6.0);
        let rounded = reduce(0.1_f64.powf(own) * 1e5, SystemOperation::sum())?;
        let mut everyones = [0; 6];
        world.all_gather_into(&rounded.to_bits(), &mut everyones)?;
        assert_eq!(everyones, [rounded.to_bits(); 6]);
        Ok(())
    });
}

#[test]
fn split_orders_by_key_and_keeps_messages_apart() {
    for size in 1..=9 {
        on_ranks(size, |world| {
            let color = world.rank() % 3;
            let part = world.split_by_color_with_key(color, -(world.rank() as i64))?;
            let expected: Vec<_> = (0..size).filter(|rank| rank % 3 == color).rev().collect();
            let mut members = vec![0; part.size()];
            part.all_gather_into(&world.rank(), &mut members)?;
            assert_eq!(members, expected);

            // Only one colour goes on to make more, so the ranks' counts of contexts differ.
            let _inner = (color == 0).then(|| part.duplicate()).transpose()?;
            let copy = world.duplicate()?;
            let next = |of: &Communicator| (of.rank() + 1) % of.size();
            for (mark, communicator) in [&world, &part, &copy].into_iter().enumerate() {
                communicator
                    .process_at_rank(next(communicator))
                    .send(&mark)?;
            }
            assert_eq!(copy.any_process().receive::<usize>()?.0, 2);
            let (mark, status) = part.any_process().receive::<usize>()?;
            assert_eq!(
                (mark, (status.source_rank() + 1) % part.size()),
                (1, part.rank())
            );
            assert_eq!(world.any_process().receive::<usize>()?.0, 0);
            check_unrooted(&part, 5)
        });
    }
}

#[test]
fn one_rank_with_another_length_gets_errors_and_nobody_hangs() {
    let is_mismatch = |result| matches!(result, Err(Error::Mismatch { .. }));
    for (odd_one, usual, odd) in [(0, 1, LONG), (3, LONG, 1), (4, 2, 3), (1, LONG, LONG + 1)] {
        on_ranks(5, |world| {
            let count = if world.rank() == odd_one { odd } else { usual };
            let (mut own, mut result) = (data(0, count), vec![0; count]);
            let (many, mut all) = (data(0, 5 * count), vec![0; 5 * count]);
            let sum = SystemOperation::sum();
            assert!(is_mismatch(world.all_reduce_into(&own, &mut result, sum)));
            assert!(is_mismatch(world.all_gather_into(&own, &mut all)));
            assert!(is_mismatch(world.all_to_all_into(&many, &mut all)));

            let root = world.process_at_rank(2);
            let scattered = if world.rank() == 2 {
                assert!(is_mismatch(root.reduce_into_root(&own, &mut result, sum)));
                assert!(is_mismatch(root.gather_into_root(&own, &mut all)));
                root.scatter_into_root(&many, &mut result)
            } else {
                assert!(is_mismatch(root.reduce_into(&own, sum)));
                let _ = root.gather_into(&own);
                root.scatter_into(&mut result)
            };
            let broadcast = root.broadcast_into(&mut own);
            if world.rank() == odd_one {
                assert!(is_mismatch(scattered) && is_mismatch(broadcast));
            }
            check_rooted(&world, 5, &[2])
        });
    }
}

#[test]
fn wrong_buffers_and_roots_are_named() {
    on_ranks(3, |world| {
        let mut all = vec![0; if world.rank() == 1 { 2 } else { 3 }];
        let error = world.all_gather_into(&7, &mut all).unwrap_err().to_string();
        let expected = match world.rank() {
            1 => "a buffer of the collective has 2 elements, but needs 3",
            _ => "the ranks disagree on a collective's kind, root, type or length, as rank 1 found",
        };
        assert_eq!(error, expected);

        let nowhere = world.process_at_rank(3).broadcast_into(&mut 0);
        assert!(matches!(
            nowhere,
            Err(Error::NoSuchRank {
                rank: 3,
                size: 3,
                ..
            })
        ));
        let rootless = world.process_at_rank(0).scatter_into(&mut 0);
        match world.rank() {
            0 => assert!(matches!(rootless, Err(Error::WrongRoot { root: 0, .. }))),
            _ => assert!(matches!(rootless, Err(Error::Mismatch { rank: 0, .. }))),
        }
        world.barrier()
    });
}

#[test]
fn every_survivor_hears_which_rank_has_left() {
    for leaver in [0, 3, 5] {
        on_ranks(6, |world| {
            let survivors = world.split_by_color((world.rank() == leaver).into())?;
            if world.rank() == leaver {
                return Ok(());
            }
            let (own, mut result) = (data(0, LONG), vec![0; LONG]);
            let outcomes = [
                world.barrier(),
                world.all_reduce_into(&own, &mut result, SystemOperation::max()),
                world.process_at_rank(leaver).broadcast_into(&mut result),
            ];
            for outcome in outcomes {
                let Err(Error::Lost {
                    rank,
                    cause: Failure::PeerExited(_),
                    ..
                }) = outcome
                else {
                    panic!("{outcome:?}");
                };
                assert_eq!(rank, leaver);
            }
            check_unrooted(&survivors, 5)
        });
    }
}
