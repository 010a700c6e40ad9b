//! `pioneer doctor`.

use std::env;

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
