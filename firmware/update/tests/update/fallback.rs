//! An image that fails only after it was confirmed gives way to the one before.

use pioneer_protocol::service::{BuildId, Standing};
use pioneer_update::{WatchdogResets, checksum};

use crate::board::{Board, TEARS, image};

/// Restarts the board once for each of `by_watchdog`, and gives what then runs.
fn after(board: &mut Board, resets: &mut WatchdogResets, by_watchdog: &[bool]) -> Vec<u8> {
    for &by_watchdog in by_watchdog {
        resets.count(board, by_watchdog).unwrap();
        board.start().unwrap();
    }
    board.running().to_vec()
}

fn updated(old: &[u8], new: &[u8]) -> Board {
    let mut board = Board::flashed(old);
    board.update(new, true).unwrap();
    board
}

#[test]
fn third_watchdog_reset_in_a_row_brings_the_old_image_back_and_that_takes_updates() {
    let (old, bad, next) = (image(1, 200), image(2, 300), image(3, 64));
    for noise in [0, 2, u32::MAX, WatchdogResets::NONE.0 + 3] {
        let (board, resets) = (&mut updated(&old, &bad), &mut WatchdogResets(noise));
        assert_eq!(after(board, resets, &[true, true, false, true, true]), bad);
        *resets = WatchdogResets::NONE;
        assert_eq!(after(board, resets, &[true, true]), bad);
        assert_eq!(after(board, resets, &[true]), old);
        let standing = Standing::RolledBack(BuildId(checksum(&bad)));
        assert_eq!(board.start().unwrap().standing(), standing);

        // With nothing left to return to, it stays however often it crashes.
        assert_eq!(after(board, resets, &[true; 7]), old);
        board.update(&next, true).unwrap();
        assert_eq!(board.running(), next);
    }
}

#[test]
fn power_cut_at_any_step_of_the_return_leaves_one_of_the_two() {
    let (old, bad) = (image(1, 48), image(2, 64));
    for (tear, step) in TEARS
        .into_iter()
        .flat_map(|tear| (0..14).map(move |step| (tear, step)))
    {
        let (mut board, mut resets) = (updated(&old, &bad), WatchdogResets::NONE);
        after(&mut board, &mut resets, &[true, true]);
        board.cut = Some((step, tear));
        assert!(resets.count(&mut board, true).is_err() || board.start().is_none());
        board.start().unwrap();
        assert!(board.running() == old || step == 0 && board.running() == bad);
        assert_eq!(after(&mut board, &mut resets, &[true; 3]), old);
    }
}
