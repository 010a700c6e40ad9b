//! One job after another on the same fabric.

use crate::support::job::{Job, run};
use crate::support::p4;

/// No two ranks run at once, so only the size of its job shows where each belongs.
#[test]
fn late_rank_stays_in_its_own_job_and_the_next_job_starts_afresh() {
    let script = r#"set -e
        export PIONEER_SIZE=2
        PIONEER_RANK=0 "$0"
        PIONEER_RANK=1 "$0" 1 receive 0
        export PIONEER_SIZE=3
        PIONEER_RANK=2 "$0" 2 send 0
        PIONEER_RANK=0 "$0" 0 receive 2"#;
    let mut command = run("--topology switch:3");
    command.args(["sh", "-c", script]);
    let mut job = Job::start(command.arg(p4::compile(p4::STEPS)));
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    let errors = job.read("stderr");
    assert!(errors.contains("p1: p4_recv: rank 0 is lost"), "{errors}");
    assert_eq!(job.read("stdout"), "p0: hello from 2\n");
    assert_eq!(job.stats()["payload_bytes"], 6);
}
