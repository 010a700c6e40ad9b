//! What a board takes, and what it does not.

use pioneer_protocol::Instant;
use pioneer_protocol::service::{Block, BuildId, Refusal, Standing, UpdateState, UpdateStep};
use pioneer_update::manifest::{self, STM32F405};
use pioneer_update::{Updater, checksum};

use crate::board::{Board, RUN_LEN, image, keys, signed};

#[test]
fn offer_that_is_unsigned_foreign_or_too_long_touches_no_flash() {
    let (mut board, new) = (Board::flashed(&image(1, 200)), image(2, 200));
    let (mut updater, before) = (board.start().unwrap(), board.areas.clone());
    let mut offers = vec![
        (
            manifest::sign(&new, &STM32F405, &keys(2).sk),
            Refusal::Signature,
        ),
        (
            manifest::sign(&new, b"another chip\0\0\0\0", &keys(1).sk),
            Refusal::Foreign,
        ),
        (signed(&image(2, RUN_LEN + 4)), Refusal::Length),
        (signed(&new[..199]), Refusal::Length),
        (signed(&[]), Refusal::Length),
        (Block::new(&[]), Refusal::Signature),
    ];
    for at in 0..Block::LEN {
        let mut bytes = signed(&new).as_bytes().to_vec();
        bytes[at] ^= 1;
        offers.push((Block::new(&bytes), Refusal::Signature));
    }
    for (offer, refusal) in offers {
        assert_eq!(
            board.send(&mut updater, offer, &new),
            UpdateState::Refused(refusal)
        );
        board.ask(&mut updater, UpdateStep::Write(0, Block::new(&new)));
        board.ask(&mut updater, UpdateStep::Restart);
        assert!(board.areas == before && !updater.must_restart(Instant::from_nanos(u64::MAX)));
    }

    let mut keyless = Updater::new(&board, STM32F405, None, 200);
    let state = board.send(&mut keyless, signed(&new), &new);
    assert_eq!(state, UpdateState::Refused(Refusal::NoKey));
    assert!(board.areas == before);
}

#[test]
fn bytes_other_than_those_signed_are_never_started() {
    let (old, new) = (image(1, 200), image(2, 200));
    let mut board = Board::flashed(&old);
    let mut updater = board.start().unwrap();
    let state = board.send(&mut updater, signed(&new), &image(3, 200));
    assert_eq!(state, UpdateState::Refused(Refusal::Digest));
    assert_eq!(board.start().unwrap().standing(), Standing::Settled);
    assert_eq!(board.running(), old);
}

#[test]
fn steps_that_are_repeated_or_early_do_no_harm() {
    let new = image(2, RUN_LEN);
    let mut board = Board::flashed(&image(1, 200));
    let mut updater = board.start().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    while updater.state() != UpdateState::Ready {
        let offset = Block::LEN * random.usize(..RUN_LEN / Block::LEN);
        let write = UpdateStep::Write(offset as u32, Block::new(&new[offset..]));
        for step in [UpdateStep::Restart, UpdateStep::Offer(signed(&new)), write] {
            board.ask(&mut updater, step);
        }
    }
    assert!(!updater.must_restart(Instant::from_nanos(u64::MAX)));
    board.start().unwrap();
    assert_eq!(board.running(), new);
}

#[test]
fn trial_ends_by_itself_unless_its_own_build_is_confirmed_after_a_while_and_has_its_key() {
    let (old, new) = (image(1, 200), image(2, 200));
    let (end, build) = (Instant::ZERO + Updater::TRIAL, BuildId(checksum(&new)));
    let mut board = Board::flashed(&old);
    let mut updater = board.start().unwrap();
    board.send(&mut updater, signed(&new), &new);
    let mut trial = board.start().unwrap();
    assert_eq!(
        (trial.standing(), trial.build()),
        (Standing::OnTrial, build)
    );
    board.ask(&mut trial, UpdateStep::Confirm(updater.build()));
    let too_early = Instant::ZERO + Updater::LEAST_UPTIME * 99 / 100;
    trial.step(&mut board, too_early, &UpdateStep::Confirm(build));
    let mut keyless = Updater::new(&board, STM32F405, None, new.len());
    board.ask(&mut keyless, UpdateStep::Confirm(build));
    assert_eq!(keyless.standing(), Standing::OnTrial);
    let state = board.send(&mut trial, signed(&old), &old);
    assert_eq!(state, UpdateState::Refused(Refusal::OnTrial));
    assert!(!trial.must_restart(Instant::ZERO) && trial.must_restart(end));

    let mut unconfirmed = board.clone();
    assert_eq!(
        unconfirmed.start().unwrap().standing(),
        Standing::RolledBack(build)
    );
    assert_eq!(unconfirmed.running(), old);

    board.ask(&mut trial, UpdateStep::Confirm(build));
    assert!(!trial.must_restart(end));
    assert_eq!(board.start().unwrap().standing(), Standing::Settled);
    assert_eq!(board.running(), new);
}

#[test]
fn running_image_that_decays_is_copied_in_again() {
    let new = image(2, 200);
    let mut board = Board::flashed(&image(1, 200));
    board.update(&new, true).unwrap();
    board.areas[0][100] ^= 1;
    board.start().unwrap();
    assert_eq!(board.running(), new);
}

/// Boot loaders and keys stay on boards, so every later release must write these bytes.
#[test]
fn slot_manifest_and_key_block_are_frozen() {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let new = b"\x08\0\0\0next";
    let mut board = Board::flashed(b"\x08\0\0\0prev");
    board.update(new, true).unwrap();
    assert_eq!(
        hex(&board.areas[2][..40]),
        "0200000008000000fc0bac93a0345aef0000000000000000ffffffffffffffff\
         080000006e657874"
    );
    assert_eq!(
        hex(signed(new).as_bytes()),
        "50494f4e5550010073746d333266343035000000000000000800000000000000\
         c6fd65580b8cd81b19d6aac65ad0e0ee7f0de618f72c3bdaa05efd6c3286d013\
         460709558dfdfc0560bd86eb0b783cc11c86acb860e5e6cfeeb5792936487fb3\
         79ddaf7a854aeb8cf07377a8100ee275728620e6b537320eebf107d50f64b603"
    );
    let block = manifest::key_block(&keys(1).pk);
    assert_eq!(
        hex(&block),
        "50494f4e4b5901008a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121b\
         f3748801b40f6f5c2b53f895"
    );
    assert_eq!(manifest::key_in(&block), Some(keys(1).pk));
    assert_eq!(manifest::key_in(&[0xFF; _]), None);
}
