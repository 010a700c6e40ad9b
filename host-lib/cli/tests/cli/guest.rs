//! `pioneer run --nic pci`. The tests that boot a guest run with `cargo xtask guest --test`.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs::process::all_processes;

use crate::support::job::{Job, assert_refused, run, traffic, wait_until};
use crate::support::{Mpi, pioneer};

/// Tests that boot a guest. Those that take an MPI run under each.
macro_rules! in_a_guest {
    ($($test:ident),*; $($with_mpi:ident),* $(,)?) => {
        in_a_guest!(@module job, $($test()),*);
        in_a_guest!(@module mpich, $($with_mpi(super::Mpi::Mpich)),*);
        in_a_guest!(@module open_mpi, $($with_mpi(super::Mpi::OpenMpi)),*);
    };
    (@module $name:ident, $($test:ident($($mpi:expr)?)),*) => {
        mod $name {
            $(#[test]
            #[ignore = "run it with `cargo xtask guest --test`"]
            fn $test() { super::$test($($mpi)?) })*
        }
    };
}

in_a_guest!(
    streams_files_environment_and_status_cross_and_the_guest_has_no_network,
    reader_that_has_seen_enough_ends_the_job,
    ctrl_c_ends_the_job_while_it_boots_or_runs,
    user_signal_is_dropped_during_the_boot_and_passed_on_after_it,
    small_limit_on_locked_memory_is_named,
    killed_guest_or_killed_pioneer_leaves_nothing,
    doctor_finds_the_guest;
    ranks_exchange_every_size,
    collectives_probes_and_one_sided_calls_work,
    weather_has_the_soft_nics_checksum,
    frame_loss_loses_no_message,
    killed_rank_ends_its_job_and_the_next_one_runs,
    killed_device_ends_the_job_and_is_named,
);

fn on_pci(options: &str) -> Command {
    run(&format!("--nic pci {options}"))
}

fn count(job: &Job, counter: &str) -> u64 {
    job.stats()[counter].as_u64().unwrap()
}

/// Waits for the job, which must leave nothing. Gives its status and its standard error.
fn ended(job: &mut Job) -> (Option<i32>, String) {
    let status = job.wait();
    assert_eq!(job.leftovers(), [""; 0]);
    (status, job.read("stderr"))
}

fn succeeded(command: &mut Command) -> Job {
    let mut job = Job::start(command);
    let (status, errors) = ended(&mut job);
    assert_eq!(status, Some(0), "{errors}");
    job
}

fn printed(job: &Job, label: &str) -> String {
    let output = job.read("stdout");
    let rest = output.lines().find_map(|line| line.strip_prefix(label));
    rest.unwrap_or_else(|| panic!("{output}")).trim().into()
}

/// The job's process that has these arguments in a row.
fn process(job: &Job, words: &[&str]) -> Pid {
    let mut own = (all_processes().unwrap().flatten())
        .filter(|process| process.cwd().is_ok_and(|cwd| cwd == job.folder.path()));
    let has_words = |line: Vec<String>| line.windows(words.len()).any(|part| part == words);
    let found = own.find(|process| process.cmdline().is_ok_and(has_words));
    Pid::from_raw(found.unwrap().pid)
}

fn await_file(job: &Job, name: &str) {
    wait_until(name, || job.folder.path().join(name).exists());
}

#[test]
fn missing_guest_and_jobs_that_do_not_fit_one_are_refused() {
    for (options, words) in [
        ("--nic pci -n 2", ["cargo xtask guest", "/absent/"]),
        ("--nic pci -n 25", ["24 ranks", "lower -n"]),
        (
            "--nic pci -n 2 --machines 127.0.0.1",
            ["--nic pci", "one machine"],
        ),
        ("--nic pci --trace unused", ["--trace", "--nic pci"]),
        ("--guest-memory 512", ["--guest-memory", "--nic pci"]),
    ] {
        let mut command = run(options);
        command.arg("true").env("PIONEER_GUEST", "/absent");
        assert_refused(&command.output().unwrap(), &words);
    }
    let mut doctor = pioneer();
    doctor
        .args(["doctor", "/bin/true"])
        .env("PIONEER_GUEST", "/absent");
    let report = String::from_utf8(doctor.output().unwrap().stdout).unwrap();
    let says_so = |line: &str| line.starts_with("NO  guest") && line.contains("cargo xtask guest");
    assert!(report.lines().any(says_so), "{report}");
}

#[test]
fn function_that_is_not_there_is_named() {
    let mut command = run("-n 1");
    command.args(["env", "PIONEER_PCI=no-such-address"]);
    let (status, errors) = ended(&mut Job::start(command.arg(traffic(Mpi::Mpich))));
    assert_ne!(status, Some(0));
    let cause = "PCI function \"no-such-address\": there is no such function";
    assert!(errors.contains(cause), "{errors}");
}

fn streams_files_environment_and_status_cross_and_the_guest_has_no_network() {
    let place = tempfile::tempdir().unwrap();
    let (folder, elsewhere) = (
        place.path().join("a folder, é"),
        place.path().join("beside"),
    );
    fs::create_dir(&folder).unwrap();
    let script = r#"cat > input; echo "$WORDS"; ls /sys/class/net; id -u; echo oops > /dev/stderr
        echo kept > ../beside; exit 7"#;
    let mut command = on_pci("-n 1");
    command
        .args(["sh", "-c", script])
        .env("WORDS", "it's \"here\"");
    command.current_dir(&folder).stdin(Stdio::piped());
    let mut child = (command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn())
    .unwrap();
    let input: Vec<u8> = (0..1_000_003).map(|at| (at % 251) as u8).collect();
    child.stdin.take().unwrap().write_all(&input).unwrap();
    let output = child.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(errors, "oops\npioneer: rank 0 exited with status 7\n");
    let user = fs::metadata(&folder).unwrap().uid();
    let expected = format!("it's \"here\"\nlo\n{user}\n");
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert_eq!(output.status.code(), Some(7));
    assert!(fs::read(folder.join("input")).unwrap() == input);
    assert_eq!(fs::read_to_string(elsewhere).unwrap(), "kept\n");
}

fn reader_that_has_seen_enough_ends_the_job() {
    let mut command = pioneer();
    command
        .args("run -n 1 --nic pci -- yes".split(' '))
        .stdin(Stdio::null());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    (child.stdout.take().unwrap().read_exact(&mut [0; 100])).unwrap();
    assert_eq!(
        child.wait().unwrap().code(),
        Some(128 + Signal::SIGPIPE as i32)
    );
}

fn ctrl_c_ends_the_job_while_it_boots_or_runs() {
    for is_running in [false, true] {
        let script = "trap ': > interrupted; exit' INT; : > started; while :; do sleep 0.1; done";
        let mut job = Job::start(on_pci("-n 1").args(["sh", "-c", script]));
        match is_running {
            true => await_file(&job, "started"),
            false => wait_until("QEMU starts", || job.leftovers().len() > 5),
        }
        killpg(job.id(), Signal::SIGINT).unwrap();
        assert_eq!(
            ended(&mut job),
            (Some(130), "pioneer: ending the job on SIGINT\n".into())
        );
        assert_eq!(count(&job, "frames"), 0);
        assert_eq!(job.folder.path().join("interrupted").exists(), is_running);
    }
}

fn user_signal_is_dropped_during_the_boot_and_passed_on_after_it() {
    let script = "trap 'exit 5' USR1; : > started; while :; do sleep 0.1; done";
    let mut job = Job::start(on_pci("-n 1").args(["sh", "-c", script]));
    wait_until("QEMU starts", || job.leftovers().len() > 4);
    kill(job.id(), Signal::SIGUSR1).unwrap();
    await_file(&job, "started");
    kill(job.id(), Signal::SIGUSR1).unwrap();
    let (status, errors) = ended(&mut job);
    assert_eq!(status, Some(5), "{errors}");
    assert!(errors.contains("before the ranks had started"), "{errors}");
}

fn small_limit_on_locked_memory_is_named() {
    for (kibibytes, cause) in [(64, "its queues need"), (4096, "may lock no more")] {
        // Root may lock any amount, unless it gives up that right.
        let script = format!(
            r#"ulimit -l {kibibytes}
            [ "$(id -u)" = 0 ] && set -- setpriv --bounding-set -ipc_lock "$@"; exec "$@""#
        );
        let mut command = on_pci("-n 2");
        command.args(["sh", "-c", &script, "sh"]);
        command.arg(Mpi::Mpich.compile("programs/exchange.c"));
        let (status, errors) = ended(&mut Job::start(command.args(["0", "8000000"])));
        assert_ne!(status, Some(0));
        assert!(
            errors.contains(cause) && errors.contains("raise `ulimit -l`"),
            "{errors}"
        );
    }
}

fn killed_guest_or_killed_pioneer_leaves_nothing() {
    for kills_guest in [true, false] {
        let mut job = Job::start(on_pci("-n 1").args(["sh", "-c", ": > started; sleep 1000"]));
        await_file(&job, "started");
        if kills_guest {
            kill(process(&job, &["-accel", "tcg"]), Signal::SIGKILL).unwrap();
            let (status, errors) = ended(&mut job);
            assert_eq!(status, Some(1));
            assert!(
                errors.contains("the guest has ended before its job"),
                "{errors}"
            );
        } else {
            kill(job.id(), Signal::SIGKILL).unwrap();
            job.wait();
            wait_until("nothing is left", || job.leftovers().is_empty());
        }
    }
}

fn doctor_finds_the_guest() {
    let output = pioneer().args(["doctor", "/bin/true"]).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(report.contains("ok  guest"), "{report}");
}

fn exchange(mpi: Mpi, options: &str, sizes: &str) -> Job {
    let mut command = on_pci(options);
    command.arg(mpi.compile("programs/exchange.c")).arg("0");
    let job = succeeded(command.args(sizes.split(' ')));
    let bytes: u64 = printed(&job, "exchanged").parse().unwrap();
    assert!((bytes..bytes + (1 << 18)).contains(&count(&job, "payload_bytes")));
    assert_eq!(count(&job, "rejected_frames"), 0);
    job
}

fn ranks_exchange_every_size(mpi: Mpi) {
    let sizes = "0 1 8 40 41 513 8192 8193 65537 262144 262145 1000003 4194304";
    let job = exchange(mpi, "-n 4 --topology ring:4", sizes);
    assert_eq!(count(&job, "channels_opened"), 4 * 3);
}

fn collectives_probes_and_one_sided_calls_work(mpi: Mpi) {
    let mut command = on_pci("-n 3 --topology ring:3");
    command.arg(mpi.compile("programs/semantics.c"));
    // Ten puts and a get of 1 MiB from each rank.
    assert!(count(&succeeded(&mut command), "payload_bytes") >= (3 * 11) << 20);
    let job = succeeded(on_pci("-n 3").arg(mpi.compile("programs/collectives.c")));
    assert!(count(&job, "payload_bytes") >= 6 * 300_000);
}

fn weather_has_the_soft_nics_checksum(mpi: Mpi) {
    let [soft, pci] = ["soft", "pci"].map(|nic| {
        let mut command = run(&format!("-n 4 --topology ring:3 --nic {nic}"));
        command.arg(mpi.weather());
        succeeded(command.args("--size 61x37 --steps 50 --picture chart.png".split(' ')))
    });
    assert_eq!(printed(&pci, "checksum"), printed(&soft, "checksum"));
    let picture = |job: &Job| fs::read(job.folder.path().join("chart.png")).unwrap();
    assert!(picture(&pci) == picture(&soft));
    assert!(count(&pci, "payload_bytes") >= count(&soft, "payload_bytes") * 9 / 10);
}

fn frame_loss_loses_no_message(mpi: Mpi) {
    let options = "-n 4 --topology ring:4 --boards relay --fault loss=0.01";
    assert!(count(&exchange(mpi, options, "8 5000 300000"), "retransmits") > 0);
}

fn killed_rank_ends_its_job_and_the_next_one_runs(mpi: Mpi) {
    let launcher = match mpi {
        Mpi::OpenMpi | Mpi::OpenMpi5 => "--host localhost:2 --oversubscribe -n 2",
        _ => "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo -n 2",
    };
    let script = format!(
        r#""$0" {launcher} "$1" never & until [ -e rank1.pid ]; do sleep 0.2; kill -0 $! || exit; done
        sleep 1; kill -KILL $(cat rank1.pid); wait $! || echo failed yes; "$0" {launcher} "$1""#
    );
    let mut command = on_pci("--topology switch:2");
    command
        .args(["sh", "-c", &script])
        .arg(mpi.program("mpiexec"));
    let job = succeeded(command.arg(traffic(mpi)));
    assert_eq!(
        [printed(&job, "failed"), printed(&job, "2 ranks")],
        ["yes", "agree"]
    );
    assert!(count(&job, "payload_bytes") >= 128 << 10);
}

fn killed_device_ends_the_job_and_is_named(mpi: Mpi) {
    let mut job = Job::with_traffic(mpi, "--nic pci -n 2");
    kill(process(&job, &["function", "1"]), Signal::SIGKILL).unwrap();
    let (status, errors) = ended(&mut job);
    assert!(!matches!(status, Some(0) | None), "{errors}");
    assert!(
        errors.contains("the PCI function of rank 1 has ended"),
        "{errors}"
    );
    // Whichever rank notices first has its launcher end the other.
    // QEMU itself aborts if one of its requests to the function is under way.
    let causes = [
        "the NIC has vanished",
        "the process on host 1 has ended",
        "error_setv: Assertion",
    ];
    assert!(
        causes.iter().any(|cause| errors.contains(cause)),
        "{errors}"
    );
    assert!(count(&job, "payload_bytes") > 0);
}
