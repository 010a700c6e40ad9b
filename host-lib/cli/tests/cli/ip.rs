//! `pioneer ip`, between network namespaces that nothing else joins.

use std::path::Path;
use std::process::Command;

use crate::support::job::{Job, run};
use crate::support::p4::ring_over_sockets;
use crate::support::pioneer;

const PIONEER: &str = env!("CARGO_BIN_EXE_pioneer");

/// A job whose hosts each have a namespace, up to the options of `pioneer ip`.
fn hosts(options: &str) -> Command {
    let mut command = run(options);
    command.args(["unshare", "--map-root-user", "--net", PIONEER, "ip"]);
    command
}

#[test]
fn ping_and_a_checked_tcp_transfer_cross_between_two_namespaces() {
    let script = "peer=10.77.0.$((2 - PIONEER_RANK))
        for try in 1 2; do ping -q -c 1 -W 100 -s 60000 $peer || exit; done
        exec $0 1 4194304 2";
    let mut command = hosts("-n 2 --topology ring:2");
    let mut job = Job::start(
        command
            .args(["--", "sh", "-c", script])
            .arg(ring_over_sockets()),
    );
    job.finish();
    let output = job.read("stdout");
    assert_eq!(output.matches(" 1 received").count(), 4, "{output}");
    assert!(
        output.contains("the ring of 2 processes passed"),
        "{output}"
    );
    // Four laps of two hops at each length.
    assert!(job.stats()["payload_bytes"].as_u64().unwrap() > 4 * 2 * (8 << 20));
}

#[test]
fn first_example_of_the_help_works_as_it_is_printed() {
    let help = pioneer().args(["ip", "--help"]).output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let (_, examples) = help.split_once("Examples:").unwrap();
    let (first, _) = examples.split_once("sudo").unwrap();
    let folder = Path::new(PIONEER).parent().unwrap().display();
    let script = format!("PATH='{folder}':$PATH; exec {}", first.trim());
    let mut job = Job::start(Command::new("sh").args(["-c", &script]));
    assert_eq!(job.wait(), Some(0), "{}", job.read("stdout"));
}

#[test]
fn three_hosts_share_a_chosen_subnet_over_lossy_links() {
    let mut command = hosts("-n 3 --topology ring:3 --fault loss=0.01");
    command.args(["--subnet", "192.168.9.0/29", "--mtu", "1500", "--"]);
    let mut job = Job::start(
        command
            .arg(ring_over_sockets())
            .args(["65536", "131072", "1"]),
    );
    job.finish();
    assert!(
        job.read("stdout")
            .contains("the ring of 3 processes passed")
    );
}

#[test]
fn commands_status_is_the_jobs() {
    let mut job = Job::start(hosts("-n 2").args(["--", "sh", "-c", "exit $((PIONEER_RANK * 7))"]));
    assert_eq!(job.wait(), Some(7));
}

#[test]
fn missing_privilege_and_a_shared_namespace_are_explained() {
    // A further user namespace has no rights over the network namespace around it.
    let mut powerless = run("-n 1");
    powerless.args(["unshare", "-rn", "unshare", "-r", PIONEER, "ip"]);
    let mut shared = Command::new("unshare");
    shared.args(["-rn", PIONEER, "run", "-n", "2", "--", PIONEER, "ip"]);
    for (mut command, cause) in [
        (powerless, "needs CAP_NET_ADMIN"),
        (shared, "exists already"),
    ] {
        let mut job = Job::start(&mut command);
        assert_eq!(job.wait(), Some(2));
        let errors = job.read("stderr");
        assert!(
            errors.contains(cause) && errors.contains("unshare"),
            "{errors}"
        );
    }
}
