//! A single emulated board: its start, its log and its stack.

use std::thread;
use std::time::{Duration, Instant};

use pioneer_rig::{Board, BoardSource, Memory, Monitor};

fn first_line(board: &mut Board) -> String {
    let start = Instant::now();
    loop {
        if let Some(line) = board.log().unwrap().unwrap().into_iter().next() {
            return line;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "no log");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn board_starts_with_its_identity_after_each_power_cycle() {
    let mut board = BoardSource::qemu().unwrap().start("leaf-7").unwrap();
    for _ in 0..2 {
        let line = first_line(&mut board);
        assert!(line.contains("INFO switch leaf-7 started"), "{line}");
        board.power_off().unwrap();
        assert!(board.log().unwrap().unwrap().is_empty());
        board.power_on().unwrap();
    }
}

/// The boot loader and the image have the same stack. Building the switch is the deepest that the stack gets. Unused stack is still zero.
#[test]
fn a_quarter_of_the_stack_stays_unused() {
    const RAM: u32 = 0x2000_0000;
    let name = format!("stack-{}", std::process::id());
    let mut board = BoardSource::qemu().unwrap().start(&name).unwrap();
    let mut port = board.take_ports().remove(0).1;
    let start = Instant::now();
    while std::io::Read::read(&mut port, &mut [0]).is_err() {
        assert!(start.elapsed() < Duration::from_secs(60), "no greeting");
        thread::sleep(Duration::from_millis(20));
    }

    let mut monitor = Monitor::find(&name).unwrap();
    let vectors = monitor.image().unwrap().segments()[0].bytes.clone();
    let top = u32::from_le_bytes(*vectors.first_chunk().unwrap());
    let mut stack = vec![0; (top - RAM) as usize];
    monitor.read(RAM, &mut stack).unwrap();
    let unused = stack.iter().position(|&byte| byte != 0).unwrap();
    println!("{} of {} bytes used", stack.len() - unused, stack.len());
    assert!(unused >= stack.len() / 4);
}
