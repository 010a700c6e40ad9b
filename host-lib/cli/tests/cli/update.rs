//! `pioneer update`, and the crashes that `pioneer logs` shows, on boards in Renode.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use pioneer_fabric::SwitchId;
use pioneer_hil::topology;
use pioneer_rig::{Bench, Control, Emulation, Emulator, Trunks, UpdateKey};

use crate::support::job::{Job, assert_refused};
use crate::support::lab::{
    FAULT, HANG, Lab, WILD_JUMP, assert_has, default_image, jump, next_image, patched_image,
    printed, wait_for_renode,
};
use crate::support::{Mpi, pioneer};

const UPDATE: &str = "update --boards rig.toml --update-key update.key";

/// Boards that have the key `update.key`, in a folder with that and `rig.toml`.
struct Keyed(Bench, tempfile::TempDir);

impl Keyed {
    fn start(shape: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let key = UpdateKey::create(&folder.path().join("update.key"))
            .unwrap()
            .unwrap();
        let mut emulation = Emulation::of_default_image(Emulator::Renode).unwrap();
        emulation.key_block = Some(key.block());
        let bench = Bench::start(&topology(shape), Trunks::Direct, |_| emulation.clone()).unwrap();
        fs::write(folder.path().join("rig.toml"), bench.rig_file()).unwrap();
        Self(bench, folder)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.1.path().join(file)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = pioneer();
        command.current_dir(&self.1).args(words.split(' '));
        command
    }

    fn run(&self, words: &str) -> Output {
        self.command(words).output().unwrap()
    }

    fn control<T>(&self, act: impl FnOnce(&mut Control) -> std::io::Result<T>) -> T {
        self.0
            .with_board(SwitchId(0), |board| act(board.control().unwrap().unwrap()))
            .unwrap()
    }
}

#[test]
fn job_on_a_ring_survives_the_update_of_each_switch() {
    let boards = Keyed::start("ring:3");
    let new = next_image(&boards.path("new.elf"));
    // Two ranks, so that `s2` has no host and is reached through the others.
    let options = format!(
        "-n 2 --topology ring:3 --boards {}",
        boards.path("rig.toml").display()
    );
    let mut job = Job::with_traffic(Mpi::Mpich, &options);
    let beside_job = |words: &str| {
        boards
            .command(words)
            .env("TMPDIR", job.scratch())
            .output()
            .unwrap()
    };

    let report = printed(beside_job(&format!("{UPDATE} --image new.elf")), 0);
    let old = default_image().build().unwrap();
    let lines =
        ["s0", "s1", "s2"].map(|name| format!("Updated {name} from build {old} to {new}.\n"));
    assert_eq!(report, lines.concat());
    let log = printed(
        beside_job("logs --boards rig.toml --once --image new.elf s2"),
        0,
    );
    assert_has(
        &log,
        &[
            &format!("s2, build {new}; takes"),
            "by software",
            "start 2 since",
            "overruns     0 0 0 0 0 0",
        ],
    );

    job.wait_for_traffic();
    job.finish();
}

#[test]
fn foreign_faulting_and_hanging_images_leave_the_old_one_and_a_record() {
    let lab = Lab::start("--topology switch:1 --blank");
    let flashed = printed(
        lab.run("flash --boards rig.toml --update-key update.key"),
        0,
    );
    assert_has(
        &flashed,
        &[
            "made a new update key in update.key",
            "oscillator, update key",
        ],
    );
    let old = default_image().build().unwrap();
    let logs = |image: &str| {
        printed(
            lab.run(&format!("logs --boards rig.toml --once s0{image}")),
            0,
        )
    };

    UpdateKey::create(&lab.path("other.key")).unwrap();
    let foreign = lab.run("update --boards rig.toml --update-key other.key");
    assert_refused(
        &foreign,
        &["board s0 refuses the update: the image is not signed with the key"],
    );

    // This one runs until the first interrupt of its timer, when a host talks to it.
    let build = patched_image(&lab.path("fault.elf"), "TIM7", FAULT);
    let report = printed(lab.run(&format!("{UPDATE} --image fault.elf")), 1);
    let place = "stm32f405/src/chip/sleep.rs:";
    assert_has(
        &report,
        &[
            "rolled back after a hard fault at ",
            place,
            &format!("it runs build {old}"),
        ],
    );
    let crash = format!("in build {build}; --image");
    let standing = format!("build {old}, rolled back from build {build}");
    assert_has(
        &logs(""),
        &[
            &standing,
            "by the watchdog",
            &crash,
            "WARN before that: HardFault at 0x08",
        ],
    );
    assert_has(
        &logs(" --image fault.elf"),
        &[place, "the log's lines may be wrong"],
    );

    for (function, code, crash) in [
        ("TIM7", HANG, &["a hang at ", place][..]),
        (
            "TIM7",
            &jump("TIM7", "_defmt_panic"),
            &["a panic at ", "src/lib.rs:"],
        ),
        // This one never gets as far as to set up its memory.
        ("Reset", HANG, &["a hang before the image had started"]),
        ("main", WILD_JUMP, &["rolled back after a "]),
    ] {
        patched_image(&lab.path("bad.elf"), function, code);
        let report = printed(lab.run(&format!("{UPDATE} --image bad.elf")), 1);
        assert_has(
            &report,
            &[crash, &[&format!("it runs build {old}")]].concat(),
        );
    }

    // A probe's image wins over the slots, and the key stays.
    let new = next_image(&lab.path("new.elf"));
    printed(lab.run("flash --boards rig.toml --image new.elf"), 0);
    assert_has(
        &logs(" --image new.elf"),
        &[&format!("s0, build {new}; takes signed updates")],
    );
}

#[test]
fn power_cuts_while_the_image_is_stored_and_while_it_is_copied_in_brick_nothing() {
    let boards = Keyed::start("switch:1");
    let (old, new) = (
        default_image().build().unwrap(),
        next_image(&boards.path("new.elf")),
    );
    let words = default_image().segments()[2].bytes.len() as u32 / 4;
    let update_with_cut = |step| {
        boards.control(|board| board.cut_power_at(step));
        let mut update = boards.command(&format!("{UPDATE} --image new.elf"));
        let update = update
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_for_renode("the power fails", || !boards.control(Control::is_powered));
        boards
            .0
            .with_board(SwitchId(0), |board| board.power_on())
            .unwrap();
        update.wait_with_output().unwrap()
    };

    // The first update writes the image three times: the old to a slot, the new, and its copy.
    let report = printed(update_with_cut(words * 3 / 2), 1);
    assert_has(
        &report,
        &[
            "restarted during the update",
            &format!("it runs build {old}"),
        ],
    );
    let report = printed(update_with_cut(words * 3 / 2), 0);
    assert_eq!(report, format!("Updated s0 from build {old} to {new}.\n"));

    boards
        .0
        .with_board(SwitchId(0), |board| {
            board.power_off().and_then(|()| board.power_on())
        })
        .unwrap();
    let log = printed(
        boards.run("logs --boards rig.toml --once --image new.elf s0"),
        0,
    );
    assert_has(
        &log,
        &[
            &format!("build {new}; takes"),
            "by power-on",
            "start 1 since",
        ],
    );
}
