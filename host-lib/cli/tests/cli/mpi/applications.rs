//! Programs by other people, as Debian built them against Open MPI.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{Ended, MIB, after, on_stock_mpi};
use crate::support::Mpi;
use crate::support::job::{Job, run};

/// hpcc reads one value a line, after two lines of title: a matrix of order 300, on 2 x 2 ranks.
const HPCC_INPUT: &str =
    "- - HPL.out 8 1 300 1 40 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0";

#[test]
fn hpcc_reports_success() {
    let folder = TempDir::new().unwrap();
    let input = HPCC_INPUT.replace(' ', "\n") + "\n";
    fs::write(folder.path().join("hpccinf.txt"), input).unwrap();
    let mut command = run("-n 4 --topology ring:4");
    command.arg("hpcc").env("OMP_NUM_THREADS", "1");
    let ended = Ended::wait(Job::start_in(folder, &mut command));
    let report = ended.job.read("hpccoutf.txt");
    assert_eq!(after("Success=", &report), "1");
    assert_eq!(after("HPL_N=", &report), "300");
    ended.assert_carried(10 * MIB);
}

#[test]
fn ectrans_gives_the_error_norms_of_stock_mpi() {
    let mut ectrans = Command::new("ectrans-benchmark-dp");
    ectrans.args(["-t", "39", "-n", "3", "-l", "10", "--norms"]);
    let norms = |output: String| -> Vec<String> {
        let lines = output.lines().filter(|line| line.starts_with("max error"));
        lines.map(str::to_owned).collect()
    };
    let expected = norms(on_stock_mpi(Mpi::OpenMpi, 4, &ectrans));
    assert!(expected.len() >= 4, "{expected:?}");

    let mut command = run("-n 4 --topology ring:4");
    command.arg(ectrans.get_program()).args(ectrans.get_args());
    let ended = Ended::run(command.env("OMP_NUM_THREADS", "1"));
    assert_eq!(norms(ended.job.read("stdout")), expected);
    ended.assert_carried(MIB);
}
