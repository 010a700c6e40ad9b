//! Wherever the power fails, the board comes back with the old image or the new.

use pioneer_protocol::service::Standing;

use crate::board::{Board, TEARS, Tear, image};

/// A board that a probe flashed, one that has been updated, and one whose last update failed.
fn histories(old: &[u8]) -> [Board; 3] {
    let mut updated = Board::flashed(&image(7, 300));
    updated.update(old, true).unwrap();
    let mut rolled_back = updated.clone();
    rolled_back.update(&image(8, 400), false).unwrap();
    [Board::flashed(old), updated, rolled_back]
}

/// Calls `check` with the board as each possible cut of an update leaves it, and counts the steps.
fn cut_everywhere(
    board: &Board,
    new: &[u8],
    works: bool,
    tear: Tear,
    check: impl Fn(Board),
) -> usize {
    let is_cut = |&step: &usize| {
        let mut board = board.clone();
        board.cut = Some((step, tear));
        let is_cut = board.update(new, works).is_none();
        if is_cut {
            check(board);
        }
        is_cut
    };
    (0..).take_while(is_cut).count()
}

/// The board's image once any trial is over, which further starts must not change.
fn settle(board: &mut Board, old: &[u8], new: &[u8]) -> Vec<u8> {
    board.start().unwrap();
    assert!([old, new].contains(&board.running()));
    let updater = board.start().unwrap();
    assert_ne!(updater.standing(), Standing::OnTrial);
    let areas = board.areas.clone();
    board.start().unwrap();
    assert!(board.areas == areas, "a settled board writes at each start");
    board.running().to_vec()
}

#[test]
fn cut_at_every_erase_and_write_leaves_the_old_image_or_the_new_and_the_next_update_works() {
    let (old, new, next) = (image(1, 532), image(2, 644), image(3, 64));
    for board in histories(&old) {
        for tear in TEARS {
            let steps = cut_everywhere(&board, &new, true, tear, |mut board| {
                let settled = settle(&mut board, &old, &new);
                assert!(settled == old || settled == new, "{tear:?}");
                board.update(&next, true).unwrap();
                assert_eq!(board.running(), next);
            });
            assert!(steps > 2 * new.len() / 4, "only {steps} steps were cut");
        }
    }
}

#[test]
fn image_that_is_never_confirmed_gives_way_to_the_old_wherever_the_power_fails() {
    let (old, bad) = (image(1, 532), image(2, 260));
    for board in histories(&old) {
        for tear in TEARS {
            let steps = cut_everywhere(&board, &bad, false, tear, |mut board| {
                assert_eq!(settle(&mut board, &old, &bad), old, "{tear:?}");
            });
            assert!(steps > (2 * bad.len() + old.len()) / 4);
        }
    }
}

#[test]
fn second_cut_at_every_step_of_the_recovery_does_no_more_harm() {
    let (old, bad) = (image(1, 48), image(2, 64));
    for board in histories(&old) {
        cut_everywhere(&board, &bad, false, Tear::AnyBits, |board| {
            for step in 0.. {
                let mut board = board.clone();
                board.cut = Some((step, Tear::AnyBits));
                if board.start().and_then(|_| board.start()).is_some() {
                    break;
                }
                assert_eq!(settle(&mut board, &old, &bad), old);
            }
        });
    }
}
