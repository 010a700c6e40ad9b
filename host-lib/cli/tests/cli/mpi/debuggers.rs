//! Ranks under valgrind and gdb.

use super::{Ended, MIB};
use crate::support::Mpi;
use crate::support::job::run;
use crate::support::mpi::compile_plain;

const MEMCHECK: [&str; 4] = [
    "valgrind",
    "--leak-check=full",
    "--num-callers=40",
    "--keep-debuginfo=yes",
];

under_both_mpis!(rank_runs_under_valgrind, rank_runs_under_gdb);

/// The MPIs have findings of their own, so this looks only for those that pass through the provider.
fn rank_runs_under_valgrind(mpi: Mpi) {
    let mut command = run("-n 2");
    command
        .args(MEMCHECK)
        .arg(mpi.compile("programs/windows.c"));
    let ended = Ended::run(command.arg("create"));
    ended.assert_carried(4 * MIB);
    let report = ended.job.read("stderr");
    assert_eq!(report.matches("ERROR SUMMARY").count(), 2, "{report}");
    for ours in ["pioneer_fi", "mca_osc_pioneer"] {
        assert!(!report.contains(ours), "{report}");
    }
}

#[test]
fn memcheck_finds_nothing_in_the_provider() {
    let mut command = run("-n 2");
    command.args(MEMCHECK).arg("--error-exitcode=9");
    command.arg(compile_plain(
        "programs/libfabric_requests.c",
        &["-lfabric"],
    ));
    let ended = Ended::run(&mut command);
    ended.assert_carried(7 * MIB);
    let report = ended.job.read("stderr");
    assert!(!report.contains("WARNING"), "{report}");
}

/// Each rank stops inside the provider, shows its stack and goes on.
fn rank_runs_under_gdb(mpi: Mpi) {
    let mut command = run("-n 2");
    // gdb writes a line in pieces, which would mix with the other rank's.
    command.args(["sh", "-c", r#"shown=$("$@") && echo "$shown""#, "sh"]);
    command.args(["gdb", "-nx", "-batch", "-return-child-result"]);
    command.args(["-iex", "set debuginfod enabled off"]);
    for step in [
        "set breakpoint pending on",
        "tbreak fi_prov_ini",
        "run",
        "bt",
        "continue",
    ] {
        command.args(["-ex", step]);
    }
    command.arg("--args").arg(mpi.compile("programs/windows.c"));
    let ended = Ended::run(command.arg("create"));
    ended.assert_carried(4 * MIB);
    let shown = ended.job.read("stdout");
    assert_eq!(shown.matches("in main ()").count(), 2, "{shown}");
}
