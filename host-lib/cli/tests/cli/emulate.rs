//! `pioneer emulate`, and flashing its boards through probe-rs's own algorithm.

use std::fs;

use nix::sys::signal::{Signal, kill};
use pioneer_rig::UpdateKey;

use crate::boards::{assert_checksums, emulators_under};
use crate::support::job::{Job, assert_refused, wait_until};
use crate::support::lab::{Lab, assert_has, printed, released_image, wait_for_renode};
use crate::support::pioneer;

#[test]
fn blank_boards_are_flashed_mapped_and_run_a_job_with_one_on_the_released_image() {
    let mut lab = Lab::start("--topology ring:2 --blank");
    let rig = lab.0.read("rig.toml");
    let probe = rig
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("probe = "))
        .unwrap();
    let probe = format!("--probe {}", probe.trim_matches('"'));
    assert_eq!(printed(lab.run(&format!("logs --once {probe}")), 0), "");

    let flashed = printed(lab.run("flash --boards rig.toml --crystal 8"), 0);
    assert_has(
        &flashed,
        &[
            "started s0.",
            "s1, 4 lanes, 460800 baud, 8 MHz crystal",
            "started s1.",
        ],
    );
    // Nothing of the identity is given, so all of it stays.
    let old = format!("{probe} --image {}", released_image().display());
    let flashed = printed(lab.run(&format!("flash {old}")), 0);
    assert_has(&flashed, &["s1, 4 lanes, 460800 baud, 8 MHz crystal"]);

    let found = printed(lab.run("fabric discover --boards rig.toml"), 0);
    assert_has(
        &found,
        &["# s0: firmware", "# s1: firmware", r#"["s0:1", "s1:1"]"#],
    );
    let options = format!(
        "--boards {} --topology ring:2",
        lab.path("rig.toml").display()
    );
    assert_checksums(2, &options, "wire");
    let log = printed(lab.run(&format!("logs --once {old}")), 0);
    assert_has(&log, &["INFO switch s1 started", "port 1 is up"]);
    assert_refused(
        &lab.run("logs --boards rig.toml --once s1"),
        &["board s1: its image is too old"],
    );

    // From the released image to the new one, with the block that the old one ran on.
    let flashed = printed(
        lab.run(&format!("flash {probe} --baud 921600 --under-reset")),
        0,
    );
    assert_has(&flashed, &["s1, 4 lanes, 921600 baud, 8 MHz crystal"]);
    let log = printed(lab.run("logs --boards rig.toml --once s1"), 0);
    assert_has(
        &log,
        &[
            "switch s1 started: firmware 0.1.0, 921600 baud",
            "has no update key",
        ],
    );
    UpdateKey::create(&lab.path("update.key")).unwrap();
    let update = lab.run("update --boards rig.toml --update-key update.key");
    assert_refused(&update, &["board s0: it has no update key"]);

    kill(lab.0.id(), Signal::SIGKILL).unwrap();
    assert_eq!(lab.0.wait(), None);
    wait_until("the boards and their folders have gone", || {
        lab.0.leftovers().is_empty() && emulators_under(&lab.0.scratch()) == 0
    });
}

#[test]
fn command_gets_the_rig_file_and_gives_its_status() {
    let script = r#"grep -q 'probe = "1d50:6018:127.0.0.1:' "$PIONEER_RIG" && exit 7"#;
    let mut emulate = pioneer();
    emulate.args("emulate --topology switch:1 --blank --rig-out rig.toml -- sh -c".split(' '));
    let mut job = Job::start(emulate.arg(script));
    let rig_file = job.folder.path().join("rig.toml");
    wait_for_renode("the board runs", || {
        rig_file.exists() || !job.read("stderr").is_empty()
    });
    assert_eq!(job.wait(), Some(7), "{}", job.read("stderr"));
    assert_eq!(job.leftovers(), [""; 0]);
}

#[test]
fn mistakes_are_refused_before_any_board_starts() {
    let folder = tempfile::tempdir().unwrap();
    let rig = "version = 1\n[[board]]\nname = 'a'\nprobe = 'none'\n[[board]]\nname = 'b'";
    fs::write(folder.path().join("rig.toml"), rig).unwrap();
    UpdateKey::create(&folder.path().join("update.key")).unwrap();
    let released = released_image().display().to_string();
    for (words, cause) in [
        (
            "emulate --topology switch:7 --rig-out out.toml",
            "ports 0 to 5",
        ),
        (
            "emulate --topology ring:100 --rig-out out.toml",
            "1 to 32 boards",
        ),
        (
            "emulate --topology ring:2 --rig-out no/out.toml",
            "there is no folder",
        ),
        (
            "emulate --topology ring:2 --rig-out out.toml -- no-such-program",
            "not found",
        ),
        (
            "emulate --topology ring:2 --rig-out out.toml",
            "PIONEER_RENODE names no program",
        ),
        ("flash --boards rig.toml", "board \"b\" has no `probe`"),
        (
            "flash --boards rig.toml --name c",
            "no board is named \"c\"",
        ),
        (
            "flash --boards rig.toml --name a --update-key rig.toml",
            "not an update key",
        ),
        ("logs --boards rig.toml c", "no board is named \"c\""),
        (
            "update --boards rig.toml --update-key none.key",
            "cannot read the update key",
        ),
        (
            "update --boards rig.toml --update-key update.key --image /bin/sh",
            "not a program for",
        ),
        (
            &format!("update --boards rig.toml --update-key update.key --image {released}"),
            "too old",
        ),
    ] {
        let mut command = pioneer();
        command
            .current_dir(&folder)
            .env("PIONEER_RENODE", "/no/renode");
        assert_refused(&command.args(words.split(' ')).output().unwrap(), &[cause]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
