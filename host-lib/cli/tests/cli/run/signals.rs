//! Signals reach the ranks, and no terminal, pipe or file keeps one from ending a job.

use std::fs::{self, File};
use std::io::Read;
use std::process::Command;

use nix::fcntl::{OFlag, open};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tempfile::TempDir;

use crate::support::cluster::{Cluster, MACHINES};
use crate::support::job::{Job, run, traffic, wait_until};
use crate::support::lab::assert_has;
use crate::support::{Mpi, pioneer};

fn wait_for_file(job: &Job, name: &str) {
    wait_until(name, || job.folder.path().join(name).exists());
}

fn wait_for_note(job: &Job, text: &str) {
    wait_until(text, || job.read("stderr").contains(text));
}

/// A folder with a named pipe in it, and a reader that reads nothing if `has_reader`.
fn with_pipe(name: &str, has_reader: bool) -> (TempDir, Option<File>) {
    let folder = TempDir::new_in("/tmp").unwrap();
    let path = folder.path().join(name);
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let reader = has_reader.then(|| open(&path, flags, Mode::empty()).unwrap().into());
    (folder, reader)
}

#[track_caller]
fn assert_ended_by(signal: Signal, job: &mut Job) {
    kill(job.id(), signal).unwrap();
    assert_eq!(job.wait(), Some(128 + signal as i32));
    wait_until("nothing is left", || job.leftovers().is_empty());
}

#[test]
fn user_signals_reach_each_rank_once_and_end_nothing() {
    let rank = r#"me=$PIONEER_RANK$PMI_RANK$OMPI_COMM_WORLD_RANK
        trap 'printf 1 >> got$me' USR1; trap 'printf 2 >> got$me' USR2; : > got$me
        until [ -e stop ]; do sleep 0.05; done"#;
    let [mpich, open_mpi] = [Mpi::Mpich, Mpi::OpenMpi]
        .map(|mpi| format!("--launcher {}", mpi.program("mpiexec").display()));
    let across = format!("{mpich} --machines {MACHINES}");
    let both = [(Signal::SIGUSR1, "1"), (Signal::SIGUSR2, "12")];
    let cluster = Cluster::new();
    for options in ["", &mpich, &open_mpi, &across, "script"] {
        let mut command = run(&format!("-n 3 {options}"));
        if options == "script" {
            let script = r#""$0" -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo \
                -n 3 "$@" && :"#;
            command = run("");
            (command.args(["sh", "-c", script])).arg(Mpi::Mpich.program("mpiexec"));
        }
        command.args(["sh", "-c", rank]);
        let (mut job, signals) = match options == across {
            true => (cluster.start(&command), &both[..1]),
            false => (Job::start(&mut command), &both[..]),
        };
        let files = ["got0", "got1", "got2"];
        files.iter().for_each(|file| wait_for_file(&job, file));
        for &(signal, so_far) in signals {
            kill(job.id(), signal).unwrap();
            wait_until(&format!("{signal} arrives with {options:?}"), || {
                files
                    .iter()
                    .all(|file| job.read(file).len() >= so_far.len())
            });
        }
        fs::write(job.folder.path().join("stop"), "").unwrap();
        assert_eq!(job.wait(), Some(0), "{options}: {}", job.read("stderr"));
        let (_, all) = signals[signals.len() - 1];
        assert_eq!(files.map(|file| job.read(file)), [all; 3], "{options}");
    }
}

#[test]
fn signal_that_ends_a_job_is_named() {
    for (signal, cause) in [
        (Signal::SIGALRM, "on SIGALRM"),
        (Signal::SIGXCPU, "`ulimit -t`"),
    ] {
        let mut job = Job::start(run("").args(["sh", "-c", ": > started; exec sleep 1000"]));
        wait_for_file(&job, "started");
        assert_ended_by(signal, &mut job);
        assert_has(&job.read("stderr"), &["ending the job", cause]);
    }
    let mut job = Job::start(run("").args(["sh", "-c", "kill -USR2 $$"]));
    assert_eq!(job.wait(), Some(140));
    assert_has(&job.read("stderr"), &["command was killed by SIGUSR2"]);
}

#[test]
fn failing_rank_ends_the_job_on_a_terminal_that_stops_background_writers() {
    let line = r#"stty tostop; "$PIONEER" run -n 2 sh -c 'exit 7'"#;
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", line, "/dev/null"]);
    let mut job = Job::start(terminal.env("PIONEER", pioneer().get_program()));
    assert_eq!(job.wait(), Some(7));
    assert_has(&job.read("stdout"), &["exited with status 7"]);
}

#[test]
fn signal_ends_the_wait_for_a_reader_that_is_absent_or_stalled() {
    for (file, has_reader, signal) in [
        ("stats.json", false, Signal::SIGTERM),
        ("stats.json", true, Signal::SIGINT),
        ("frames", false, Signal::SIGINT),
        ("frames", true, Signal::SIGTERM),
        ("trace", false, Signal::SIGINT),
        ("trace", true, Signal::SIGTERM),
    ] {
        let (folder, _reader) = with_pipe(file, has_reader);
        // Each is more than a pipe holds.
        let mut command = match file {
            "frames" => run("-n 2 --capture frames"),
            "trace" => run("-n 2 --trace trace"),
            _ => run("--topology switch:250"),
        };
        match file {
            "frames" | "trace" => command.arg(traffic(Mpi::Mpich)).arg("stop"),
            _ => command.arg("true"),
        };
        let mut job = Job::start_in(folder, &mut command);
        let cause = match has_reader {
            true => format!("{file}: its reader has stalled"),
            false => format!("{file}: nothing reads it"),
        };
        wait_for_note(&job, &format!("waiting to write {cause}"));
        assert_ended_by(signal, &mut job);
        assert_eq!(job.read("stderr").matches(&cause).count(), 2);
    }
}

#[test]
fn reader_that_comes_late_gets_the_whole_capture() {
    let (folder, _) = with_pipe("frames", false);
    let mut job = Job::start_in(
        folder,
        run("-n 2 --capture frames").arg(traffic(Mpi::Mpich)),
    );
    wait_for_note(&job, "waiting to write frames");
    let mut capture = Vec::new();
    let mut pipe = File::open(job.folder.path().join("frames")).unwrap();
    pipe.read_to_end(&mut capture).unwrap();
    job.finish();

    // After the file's header, each frame has one of 16 bytes, which gives its length.
    let (mut at, mut frames) = (24, 0);
    while at < capture.len() {
        at += 16 + u32::from_le_bytes(capture[at + 8..][..4].try_into().unwrap()) as usize;
        frames += 1;
    }
    assert_eq!(at, capture.len());
    assert!(at as u64 > job.stats()["payload_bytes"].as_u64().unwrap() + 36 * frames);
}

#[test]
fn signal_ends_a_job_whose_standard_error_is_full() {
    let (folder, _reader) = with_pipe("errors", true);
    let script = r#"exec "$0" -v run -n 1 sh -c 'timeout 1 yes >&2; : > full; exit 7' 2> errors"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(pioneer().get_program());
    let mut job = Job::start_in(folder, &mut shell);
    wait_for_file(&job, "full");
    assert_ended_by(Signal::SIGTERM, &mut job);
}

/// Whoever opens a leased file for writing waits for the lease's holder, as for a dead server.
#[test]
fn signal_ends_a_job_whose_file_is_stuck() {
    let mut job = Job::start(run("").args(["sh", "-c", ": > stats.json; exec sleep 1000"]));
    wait_for_file(&job, "stats.json");
    job.wait_for("the job runs", |_| true);
    let hold = "import fcntl, signal, sys, time
signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open(sys.argv[1])
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
open('held', 'w')
time.sleep(100)";
    let mut python = Command::new("python3");
    python.args(["-c", hold]);
    let holder = Job::start(python.arg(job.folder.path().join("stats.json")));
    wait_for_file(&holder, "held");
    assert_ended_by(Signal::SIGTERM, &mut job);
    assert_has(&job.read("stderr"), &["still stuck 15 s after SIGTERM"]);
}
