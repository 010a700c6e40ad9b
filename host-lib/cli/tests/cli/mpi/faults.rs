//! Jobs that finish right on a bad day.

use std::process::Command;

use serde_json::Value;

use super::{Ended, MIB, after, on_stock_mpi};
use crate::support::job::run;
use crate::support::{Mpi, pioneer};

/// Each fault, and the counter that shows that the job met it.
type Trial = (&'static str, &'static str);
const NOISE: Trial = ("--fault loss=0.03 --fault corrupt=0.02", "retransmits");
const CUT: Trial = ("--fault cut=s0-s1@0.05s", "reroutes");
const REBOOT: Trial = ("--fault reboot=s1@0.05s", "reroutes");

under_both_mpis!(
    messages_survive_loss_and_corruption,
    messages_survive_a_cut_cable,
    messages_survive_a_rebooting_switch,
);

/// Runs `program` on five switches under a fault, with one lane and with the default.
fn on_a_ring((faults, evidence): Trial, program: &Command) -> [Ended; 2] {
    ["--lanes 1", ""].map(|lanes| {
        let mut command = run(&format!("-n 5 --topology ring:5 {lanes} {faults}"));
        let ended = Ended::run(command.arg(program.get_program()).args(program.get_args()));
        assert!(ended.count(evidence) > 0, "{lanes}: {}", ended.stats);
        ended
    })
}

fn messages_survive(mpi: Mpi, trial: Trial) {
    let mut exchange = Command::new(mpi.compile("programs/exchange.c"));
    exchange.args(["0.3", "0", "8", "513", "5000", "100000"]);
    for ended in on_a_ring(trial, &exchange) {
        ended.assert_carried_the_exchange();
    }
}

fn messages_survive_loss_and_corruption(mpi: Mpi) {
    messages_survive(mpi, NOISE);
}

fn messages_survive_a_cut_cable(mpi: Mpi) {
    messages_survive(mpi, CUT);
}

fn messages_survive_a_rebooting_switch(mpi: Mpi) {
    messages_survive(mpi, REBOOT);
}

/// The forecast must last until the fault comes, on any machine.
fn forecast_is_unchanged_by(trial: Trial, size: &str, steps: &str) {
    let mut weather = Command::new(Mpi::Mpich.weather());
    weather.args(["--size", size, "--steps", steps]);
    let expected = after("checksum", &on_stock_mpi(Mpi::Mpich, 1, &weather));
    for ended in on_a_ring(trial, &weather) {
        assert_eq!(ended.printed("checksum"), expected);
        ended.assert_carried(MIB / 2);
    }
}

#[test]
fn forecast_is_unchanged_by_loss_and_corruption() {
    forecast_is_unchanged_by(NOISE, "60x30", "30");
}

#[test]
fn forecast_is_unchanged_by_a_cut_cable() {
    forecast_is_unchanged_by(CUT, "400x200", "600");
}

#[test]
fn forecast_is_unchanged_by_a_rebooting_switch() {
    forecast_is_unchanged_by(REBOOT, "400x200", "600");
}

#[test]
fn gibibyte_transfer_stops_at_a_cut_and_resumes_the_long_way_round() {
    let mut command = run("-n 5 --topology ring:5");
    command.arg(Mpi::Mpich.compile("programs/long_transfer.c"));
    command.arg("\"$PIONEER\" cut s0-s1");
    let ended = Ended::run(command.env("PIONEER", pioneer().get_program()));
    ended.assert_carried(1024 * MIB);
    assert_eq!(ended.count("reroutes"), 1);

    let links = ended.stats["links"].as_array().unwrap();
    let carried = |from: &str, to: &str| {
        let is_it = |link: &&Value| link["from"] == from && link["to"] == to;
        links.iter().find(is_it).unwrap()["bytes"].as_u64().unwrap() / MIB
    };
    // The cable is cut as the receiver sees a quarter; only what that poll took can be beyond it.
    assert!((256..=257).contains(&carried("s0", "s1")), "{links:?}");
    assert!((767..=768).contains(&carried("s2", "s1")), "{links:?}");
}
