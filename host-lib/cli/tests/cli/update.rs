//! `pioneer update`, and the crashes that `pioneer logs` shows, on boards in Renode.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use pioneer_fabric::SwitchId;
use pioneer_hil::topology;
use pioneer_rig::{Bench, Board, Control, Emulation, Emulator, Image, Trunks, UpdateKey};

use crate::support::job::{Job, assert_refused};
use crate::support::lab::{
    FAULT, HANG, Lab, WILD_JUMP, assert_has, default_image, jump, next_image, patched_image,
    printed, wait_for_renode,
};
use crate::support::{Mpi, pioneer};

const UPDATE: &str = "update --boards rig.toml --update-key update.key";
/// What the first release's encoder wrote for `--name 'rack 7' --baud 921600 --crystal 8 --lanes 2`.
const RELEASED_BLOCK: &[u8; 60] = b"PIONCF\x01\x08\
    rack 7\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
    \0\x10\x0e\0\x15|J\x7f\xb9y7\x9e\x02\0\0\0\xcd3,^";
const PLL_SETTINGS: u32 = 0x4002_3804;
/// The count of starts, in the crash record.
const STARTS: u32 = 0x2001_FF0C;
/// Stops the tick, and disables all other interrupts.
const SILENCE: [(u32, u32); 4] = [
    (0xE000_E010, 0),
    (0xE000_E180, !0),
    (0xE000_E184, !0),
    (0xE000_E188, !0),
];

/// Boards that have the key `update.key`, in a folder with that and `rig.toml`.
struct Keyed(Bench, tempfile::TempDir);

impl Keyed {
    fn start(shape: &str) -> Self {
        Self::start_with(shape, |_| ())
    }

    fn start_with(shape: &str, adjust: fn(&mut Emulation)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let key = UpdateKey::create(&folder.path().join("update.key"))
            .unwrap()
            .unwrap();
        let mut emulation = Emulation::of_default_image(Emulator::Renode).unwrap();
        emulation.key_block = Some(key.block());
        adjust(&mut emulation);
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

    fn read<const N: usize>(&self, address: u32) -> [u8; N] {
        let mut bytes = [0; N];
        self.control(|board| board.read(address, &mut bytes));
        bytes
    }

    /// Runs a command, and has the power fail and return at this erase or write of the flash.
    fn run_with_cut(&self, words: &str, step: u32) -> Output {
        self.control(|board| board.cut_power_at(step));
        let mut command = self.command(words);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        wait_for_renode("the power fails", || !self.control(Control::is_powered));
        self.0.with_board(SwitchId(0), Board::power_on).unwrap();
        child.wait_with_output().unwrap()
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
fn neither_power_cuts_during_an_update_nor_hangs_after_it_brick_a_board() {
    let boards = Keyed::start("switch:1");
    let (old, new) = (
        default_image().build().unwrap(),
        next_image(&boards.path("new.elf")),
    );
    let words = default_image().segments()[2].bytes.len() as u32 / 4;
    let update_with_cut = |step| boards.run_with_cut(&format!("{UPDATE} --image new.elf"), step);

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

    // With every interrupt off, the confirmed image sleeps until the watchdog bites.
    let logs = || printed(boards.run("logs --boards rig.toml --once s0"), 0);
    for start in 2..=4 {
        assert_has(&logs(), &[&format!("s0, build {new}; takes")]);
        for (register, value) in SILENCE {
            boards.control(|board| board.write(register, value));
        }
        wait_for_renode("it restarts", || boards.read(STARTS) == [start]);
    }
    let standing = format!("build {old}, rolled back from build {new}; takes");
    assert_has(&logs(), &[&standing, "by the watchdog"]);
}

#[test]
fn released_block_is_read_as_it_is_and_outlasts_a_dead_crystal_and_an_interrupted_flash() {
    let boards = Keyed::start_with("switch:1", |emulation| {
        (emulation.baud, emulation.has_probe) = (921_600, true);
        emulation.config_block = Some(*RELEASED_BLOCK);
    });
    let rig = boards.0.rig_file().replace("\"s0\"", "\"rack 7\"");
    fs::write(boards.path("rig.toml"), rig).unwrap();
    let logs = || {
        let mut logs = boards.command("logs --boards rig.toml --once");
        printed(logs.arg("rack 7").output().unwrap(), 0)
    };
    let has_crystal = || u32::from_le_bytes(boards.read(PLL_SETTINGS)) & 1 << 22 != 0;
    assert_has(&logs(), &["switch rack 7 started", "921600 baud"]);
    assert!(has_crystal());
    let found = printed(boards.run("fabric discover --boards rig.toml"), 0);
    assert_has(&found, &["2 lanes"]);

    boards.control(Control::break_crystal);
    boards.0.with_board(SwitchId(0), Board::reset).unwrap();
    assert_has(&logs(), &["the crystal does not start", "start 2 since"]);
    assert!(!has_crystal());

    // By then every sector that is to be written has been erased.
    let failure = printed(boards.run_with_cut("flash --boards rig.toml", 200), 2);
    assert_has(&failure, &["flashing failed"]);
    assert_eq!(&boards.read(Image::CONFIG_ADDRESS), RELEASED_BLOCK);
    let flashed = printed(boards.run("flash --boards rig.toml"), 0);
    assert_has(
        &flashed,
        &["rack 7, 2 lanes, 921600 baud, 8 MHz crystal, update key"],
    );
    assert_eq!(&boards.read(Image::CONFIG_ADDRESS), RELEASED_BLOCK);
}
