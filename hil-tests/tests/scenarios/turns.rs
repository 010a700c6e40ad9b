//! Test processes that share one rig, as nextest's do.

use std::env;
use std::process::{Command, Stdio};

use pioneer_hil::{SerialBench, Trunks, topology};

#[test]
fn processes_that_start_together_take_turns_on_one_rig() {
    let bench = SerialBench::start(&topology("switch:2"), Trunks::Direct);
    let start = |_| {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args([
            "--exact",
            "report::host_that_the_rig_lacks_fails_the_scenario_at_once",
        ]);
        test.env("PIONEER_RIG", bench.rig_file());
        test.stdout(Stdio::piped()).spawn().unwrap()
    };
    for child in [(); 3].map(start) {
        let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
    }
}
