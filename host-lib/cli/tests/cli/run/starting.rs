//! Choosing the launcher, the fabric and the folder, and refusing what cannot work.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::job::{Job, assert_refused, run, traffic};
use crate::support::{Mpi, pioneer};

#[test]
fn each_program_gets_the_launcher_of_its_own_mpi() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi] {
        let mut command = run("-n 3 --topology ring:3");
        // As a cluster's environment modules would.
        command.envs([("FI_PROVIDER", "tcp"), ("OMPI_MCA_pml", "ob1")]);
        let mut job = Job::start(command.arg(traffic(mpi)));
        job.finish();
        assert_eq!(job.read("stdout"), "3 ranks agree\n");
        assert!(job.read("stderr").contains("channels opened"));
    }
}

#[test]
fn program_behind_a_shell_still_gets_its_launcher() {
    let script = format!("exec '{}'", traffic(Mpi::Mpich).display());
    let mut job = Job::start(run("-n 2 --quiet").args(["sh", "-c", &script]));
    job.finish();
    assert_eq!(job.read("stdout"), "2 ranks agree\n");
    assert_eq!(job.read("stderr"), "");
}

#[test]
fn users_own_launcher_runs_on_a_switch_of_64_hosts() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi] {
        let mut command = run("");
        command
            .arg(mpi.program("mpiexec"))
            .args(["-n", "3"])
            .arg(traffic(mpi));
        let mut job = Job::start(&mut command);
        job.finish();
        assert_eq!(job.read("stdout"), "3 ranks agree\n");
        assert_eq!(job.stats()["hosts"].as_array().unwrap().len(), 64);
    }
}

#[test]
fn program_without_mpi_is_started_directly_and_its_silence_is_reported() {
    let mut job = Job::start(run("-n 3").args(["sh", "-c", "echo $PIONEER_RANK"]));
    assert_eq!(job.wait(), Some(0));
    let mut ranks: Vec<_> = job.read("stdout").lines().map(str::to_owned).collect();
    ranks.sort();
    assert_eq!(ranks, ["0", "1", "2"]);
    assert!(
        job.read("stderr")
            .contains("sent nothing through the fabric")
    );
}

#[test]
fn bad_input_gets_one_line_that_says_what_to_do() {
    let cases: [(&str, &[&str]); 10] = [
        ("--topology ring -- true", &["unknown topology", "ring:5"]),
        ("--topology blob:3 -- true", &["blob", "ring:"]),
        ("-n 9 --topology switch:8 -- true", &["8", "9", "larger"]),
        (
            "-n 5 --topology ring:2 --hosts-per-switch 2 -- true",
            &["4", "5", "larger"],
        ),
        ("-n 2 -- ./absent", &["./absent", "not found"]),
        ("-n 2 -- ./Cargo.toml", &["not executable"]),
        ("-n 2 -- mpiexec.openmpi true", &["launcher", "-n"]),
        ("--stats absent/stats.json -- true", &["absent/stats.json"]),
        ("--topology ring:3 --fault reboot=s7@1s -- true", &["s7"]),
        (
            "-n 1 --machines 127.0.0.1,127.0.0.2 -- true",
            &["127.0.0.2", "no rank"],
        ),
    ];
    for (options, words) in cases {
        assert_refused(
            &pioneer()
                .arg("run")
                .args(options.split(' '))
                .output()
                .unwrap(),
            words,
        );
    }
}

#[test]
fn larger_fabric_is_advised_only_when_it_would_help() {
    let mut command = run("-n 2 --topology ring:2 --hosts-per-switch 999");
    let output = command.arg("true").output().unwrap();
    assert_refused(&output, &["not 999"]);
    assert!(!String::from_utf8_lossy(&output.stderr).contains("larger"));
}

#[test]
fn launcher_of_the_other_mpi_is_refused() {
    let mut command = pioneer();
    command
        .args(["run", "-n", "2", "--launcher", "mpiexec.openmpi"])
        .arg(traffic(Mpi::Mpich));
    assert_refused(&command.output().unwrap(), &["Open MPI", "MPICH"]);
}

/// The library stands in for Debian's MPICH: it has the same name, and no libfabric.
#[test]
fn mpi_that_cannot_load_a_provider_is_refused() {
    let folder = TempDir::new().unwrap();
    let build = "echo 'int MPI_Init(void) { return 0; }' | gcc -xc -shared -o libmpich.so.12 - &&
        echo 'int MPI_Init(void); int main(void) { return MPI_Init(); }' |
        gcc -xc -o app - -L. -l:libmpich.so.12 -Wl,-rpath,$PWD";
    assert!(
        Command::new("sh")
            .args(["-c", build])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let output = run("-n 2")
        .arg("./app")
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_refused(
        &output,
        &["libmpich.so.12", "without libfabric", "mpich=4.3"],
    );
    let doctor = pioneer()
        .args(["doctor", "./app"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(doctor.status.code(), Some(1));
}

#[test]
fn tmpdir_that_is_too_long_or_noexec_is_passed_over() {
    let long = format!("mkdir {0} && TMPDIR=$PWD/{0}", "x".repeat(120));
    for prepare in [&long, "mount -t tmpfs -o noexec none $TMPDIR"] {
        let script = format!("{prepare} && exec \"$0\" run -n 2 --stats stats.json \"$1\"");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        Job::start(
            command
                .arg(pioneer().get_program())
                .arg(traffic(Mpi::Mpich)),
        )
        .finish();
    }
}

#[test]
fn folder_of_a_job_that_was_wiped_out_is_removed_by_the_next() {
    let folder = TempDir::new_in("/tmp").unwrap();
    let abandoned = folder.path().join("tmp/pioneer-job-1-abcdef");
    fs::create_dir_all(&abandoned).unwrap();
    fs::write(abandoned.join("libpioneer_fi.so"), "").unwrap();
    let mut job = Job::start_in(folder, run("").arg("true"));
    assert_eq!(job.wait(), Some(0));
    assert_eq!(job.leftovers(), [""; 0]);
}
