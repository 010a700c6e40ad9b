//! Jobs that finish right on a bad day.

use std::process::Command;

use serde_json::Value;

use super::{Ended, MIB, after, on_stock_mpi};
use crate::support::job::run;
use crate::support::{Mpi, pioneer};

/// Linked into a program, it runs a command while the program's messages are in flight.
const TRIGGER: &[&str] = &["programs/fault.c"];

#[derive(Clone, Copy)]
enum Fault {
    LossAndCorruption,
    Cut,
    Reboot,
}

under_both_mpis!(
    messages_survive_loss_and_corruption,
    messages_survive_a_cut_cable,
    messages_survive_a_rebooting_switch,
);

/// Runs `program` on five switches under a fault, with one lane and with the default.
fn on_a_ring(fault: Fault, program: &Command) -> [Ended; 2] {
    ["--lanes 1", ""].map(|lanes| {
        let ring = |faults| run(&format!("-n 5 --topology ring:5 {lanes} {faults}"));
        let triggering = |words| {
            let mut command = ring("");
            command.env("PIONEER", pioneer().get_program());
            command.env("FAULT_COMMAND", format!("\"$PIONEER\" {words}"));
            command
        };
        // The counters show that the job met the fault.
        let (mut command, counters): (_, &[_]) = match fault {
            Fault::LossAndCorruption => (
                ring("--fault loss=0.03 --fault corrupt=0.02"),
                &["/retransmits"],
            ),
            Fault::Cut => (triggering("cut s0-s1"), &["/reroutes"]),
            Fault::Reboot => (
                triggering("reboot s1"),
                &["/reroutes", "/switches/1/reboots"],
            ),
        };
        let ended = Ended::run(command.arg(program.get_program()).args(program.get_args()));
        for counter in counters {
            let count = ended.stats.pointer(counter).and_then(Value::as_u64);
            assert!(count > Some(0), "{counter} {lanes}: {}", ended.stats);
        }
        ended
    })
}

fn messages_survive(mpi: Mpi, fault: Fault) {
    let mut exchange = Command::new(mpi.compile_with("programs/exchange.c", TRIGGER));
    // Rank 0 sends 20 messages in each of four passes, so the trigger comes with a long one, half way.
    exchange.args(["3", "0", "8", "513", "5000", "100000"]);
    for ended in on_a_ring(fault, &exchange) {
        ended.assert_carried_the_exchange();
    }
}

fn messages_survive_loss_and_corruption(mpi: Mpi) {
    messages_survive(mpi, Fault::LossAndCorruption);
}

fn messages_survive_a_cut_cable(mpi: Mpi) {
    messages_survive(mpi, Fault::Cut);
}

fn messages_survive_a_rebooting_switch(mpi: Mpi) {
    messages_survive(mpi, Fault::Reboot);
}

fn forecast_is_unchanged_by(fault: Fault, size: &str, steps: &str) {
    let mut weather = Command::new(Mpi::Mpich.weather_with(TRIGGER));
    weather.args(["--size", size, "--steps", steps]);
    let expected = after("checksum", &on_stock_mpi(Mpi::Mpich, 1, &weather));
    for ended in on_a_ring(fault, &weather) {
        assert_eq!(ended.printed("checksum"), expected);
        ended.assert_carried(MIB / 2);
    }
}

#[test]
fn forecast_is_unchanged_by_loss_and_corruption() {
    forecast_is_unchanged_by(Fault::LossAndCorruption, "60x30", "30");
}

#[test]
fn forecast_is_unchanged_by_a_cut_cable() {
    forecast_is_unchanged_by(Fault::Cut, "400x200", "30");
}

#[test]
fn forecast_is_unchanged_by_a_rebooting_switch() {
    forecast_is_unchanged_by(Fault::Reboot, "400x200", "30");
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
