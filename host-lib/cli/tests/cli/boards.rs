//! Jobs, logs and discovery on boards that run the ARM image.

use std::fs;
use std::path::Path;
use std::process::Output;

use nix::sys::signal::{Signal, kill};
use pioneer_hil::{SerialBench, Trunks, topology};

use crate::support::job::{Job, assert_refused, run, wait_until};
use crate::support::{Mpi, pioneer};

/// What `checksums.c` sends from each rank to the next.
const RING_BYTES: u64 = 1 + 511 + 3000;

/// What `checksums.c` prints, worked out without MPI.
fn expected_checksums(ranks: usize) -> String {
    let sums = (0..ranks).map(|rank| {
        let source = (rank + ranks - 1) % ranks;
        let steps = [0, 1, 511, 3000].into_iter().enumerate();
        steps.fold(2_166_136_261_u32, |sum, (step, size)| {
            let bytes = (0..size).map(|i| (i * 7 + i / 256 + source * 31 + step) as u8);
            bytes.fold(sum.wrapping_add(source as u32), |sum, byte| {
                (sum ^ u32::from(byte)).wrapping_mul(16_777_619)
            })
        })
    });
    let lines = sums.clone().enumerate();
    let lines: String = lines
        .map(|(rank, sum)| format!("rank {rank} {sum:08x}\n"))
        .collect();
    format!("{lines}all {:08x}\n", sums.fold(0, |all, sum| all ^ sum))
}

/// Runs `checksums.c`, whose ring must cross the cable between the first two switches.
#[track_caller]
pub(crate) fn assert_checksums(ranks: usize, options: &str, medium: &str) {
    let program = Mpi::Mpich.compile("programs/checksums.c");
    let mut job = Job::start(run(&format!("-n {ranks} {options}")).arg(program));
    assert_eq!(job.wait(), Some(0), "{options}: {}", job.read("stderr"));
    assert_eq!(job.read("stdout"), expected_checksums(ranks), "{options}");
    let stats = job.stats();
    assert!(stats["payload_bytes"].as_u64().unwrap() >= ranks as u64 * RING_BYTES);
    let mut links = stats["links"].as_array().unwrap().iter();
    let trunk = links.find(|link| link["from"] == "s0" && link["to"] == "s1");
    assert_eq!(trunk.unwrap()["medium"], medium, "{options}");
    assert_eq!(job.leftovers(), [""; 0]);
}

fn discover(options: &[&str]) -> Output {
    let mut command = pioneer();
    command.args(["fabric", "discover"]).args(options);
    command.output().unwrap()
}

#[track_caller]
fn quiet_success(output: Output) -> String {
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn one_mpi_binary_gives_the_same_output_on_every_kind_of_board() {
    for (boards, medium) in [
        ("crosspoint", "crosspoint"),
        ("relay", "bytes"),
        ("qemu", "bytes"),
        ("renode", "bytes"),
    ] {
        assert_checksums(4, &format!("--topology ring:2 --boards {boards}"), medium);
    }
}

#[test]
fn discovered_topology_runs_one_job_after_another_on_serial_ports() {
    let bench = SerialBench::start(&topology("ring:2"), Trunks::Direct);
    let rig_file = bench.rig_file();
    let found = quiet_success(discover(&["--boards", rig_file.to_str().unwrap()]));
    let version = env!("CARGO_PKG_VERSION");
    let headline = format!("# s0: firmware {version}, 6 ports, 4 lanes\n");
    assert!(found.starts_with(&headline), "{found}");
    assert!(found.contains(r#"["s0:1", "s1:1"]"#), "{found}");

    let topology = rig_file.with_file_name("found.toml");
    fs::write(&topology, found).unwrap();
    let (rig_file, topology) = (rig_file.display(), topology.display());
    for _ in 0..2 {
        assert_checksums(
            2,
            &format!("--boards {rig_file} --topology {topology}"),
            "wire",
        );
    }
}

#[test]
fn counters_of_a_torus_show_every_port_and_its_peer() {
    let options = ["--boards", "relay", "--topology", "torus:4x3", "--counters"];
    let counters = quiet_success(discover(&options));
    let switches = counters
        .lines()
        .filter_map(|line| line.split_once(": firmware"));
    let expected = (0..12).map(|number| format!("s{number}"));
    assert!(switches.map(|(name, _)| name).eq(expected), "{counters}");
    let rows = counters
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    let trunks = rows.filter(|row| row.len() == 9 && row[1].starts_with('s') && row[2] != "0");
    assert_eq!(trunks.count(), 12 * 4, "{counters}");
}

#[test]
fn discovery_says_what_it_lacks() {
    assert_refused(&discover(&["--boards", "qemu"]), &["add --topology"]);
    assert_refused(&discover(&["--boards", "crosspoint"]), &["use relay"]);
    let folder = tempfile::tempdir().unwrap();
    let rig_file = folder.path().join("rig.toml");
    let options = ["--boards", rig_file.to_str().unwrap()];
    assert_refused(&discover(&options), &["rig.toml: cannot read the rig file"]);
    for (device, cause) in [
        ("ttyNone", "no such device"),
        ("rig.toml", "not a serial port"),
    ] {
        let text = format!("version = 1\n[[board]]\nname = 's0'\nports.2 = '{device}'");
        fs::write(&rig_file, text).unwrap();
        assert_refused(&discover(&options), &["port 2 of board s0", cause]);
    }
}

#[test]
fn emulated_boards_show_their_logs_and_die_with_a_killed_job() {
    let mut job = Job::start(run("--topology ring:2 --boards qemu").args(["sleep", "600"]));
    let logs = |words: &str| {
        job.neighbour(&format!("logs --once {words}"))
            .output()
            .unwrap()
    };
    wait_until("s1 has logged its link to s0", || {
        let log = String::from_utf8(logs("--qemu s1").stdout).unwrap();
        log.contains("INFO switch s1 started") && log.contains("INFO port 1 is up")
    });
    assert_refused(&logs("--qemu s2"), &["the emulated boards are s0, s1"]);

    let scratch = job.scratch();
    assert_eq!(emulators_under(&scratch), 2);
    kill(job.id(), Signal::SIGKILL).unwrap();
    assert_eq!(job.wait(), None);
    wait_until("the boards and their folders have gone", || {
        emulators_under(&scratch) == 0 && job.leftovers().is_empty()
    });
}

/// Each works in a folder of its own.
pub(crate) fn emulators_under(folder: &Path) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let folders = processes.filter_map(|process| fs::read_link(process.path().join("cwd")).ok());
    folders.filter(|cwd| cwd.starts_with(folder)).count()
}
