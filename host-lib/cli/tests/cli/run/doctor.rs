//! `pioneer doctor`.

use std::env;
use std::process::Output;

use crate::support::job::traffic;
use crate::support::{Mpi, pioneer};

#[test]
fn doctor_finds_both_mpis_and_both_emulators() {
    let mpich = Mpi::Mpich.program("mpiexec");
    let path = format!(
        "{}:{}",
        mpich.parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let output = pioneer().arg("doctor").env("PATH", path).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    for found in ["MPICH 4.3", "Open MPI", "QEMU", "Renode"] {
        let is_ok = |line: &str| line.starts_with("ok") && line.contains(found);
        assert!(report.lines().any(is_ok), "{report}");
    }
    assert!(output.status.success());
}

#[test]
fn doctor_gives_the_fix_for_what_is_missing() {
    let mut doctor = pioneer();
    doctor
        .args(["doctor", "/bin/true"])
        .env("PATH", "")
        .env("PIONEER_FIRMWARE", "absent.elf");
    let output = doctor.output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    for fix in [
        "--launcher",
        "apt-get install qemu-system-arm",
        "absent.elf",
    ] {
        assert!(report.contains(fix), "{report}");
    }
    assert_eq!(output.status.code(), Some(1));
}

fn examine(mpi: Mpi, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut doctor = pioneer();
    doctor.arg("doctor").arg(traffic(mpi));
    let Output { status, stdout, .. } = doctor.envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8(stdout).unwrap();
    (status.code(), report.lines().next().unwrap().to_owned())
}

#[test]
fn doctor_runs_a_job_under_intel_mpi() {
    let (status, line) = examine(Mpi::Intel, &[]);
    assert!(
        line.starts_with("ok") && line.contains("Intel MPI 2021"),
        "{line}"
    );
    assert!(line.contains("KiB through it"), "{line}");
    assert_eq!(status, Some(0));
}

#[test]
fn doctor_rejects_an_mpi_whose_job_fails() {
    let (status, line) = examine(Mpi::OpenMpi, &[("OMPI_MCA_osc", "sm")]);
    assert!(
        line.starts_with("NO") && line.contains("fails with status"),
        "{line}"
    );
    assert_eq!(status, Some(1));
}

#[test]
fn doctor_rejects_an_mpi_that_bypasses_the_fabric() {
    let settings = [("OMPI_MCA_osc", "rdma"), ("OMPI_MCA_btl", "self,vader")];
    let (status, line) = examine(Mpi::OpenMpi, &settings);
    assert!(
        line.starts_with("NO") && line.contains("bypasses the fabric"),
        "{line}"
    );
    assert_eq!(status, Some(1));
}
