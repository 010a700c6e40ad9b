//! What a failing scenario leaves for its author.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pioneer_hil::{Rig, topology};

#[test]
fn failure_keeps_the_logs_and_the_capture_and_success_nothing() {
    let folder = Rig::start(topology("switch:2")).folder().to_owned();
    assert!(!folder.exists());

    let mut rig = Rig::start(topology("switch:2"));
    rig.send(0, 1, b"the last words");
    rig.deliver();
    let folder = rig.folder().to_owned();
    let scenario = AssertUnwindSafe(move || rig.reset("a board that it lacks"));
    catch_unwind(scenario).unwrap_err();

    let report = fs::read_to_string(folder.join("report.txt")).unwrap();
    let capture = fs::read(folder.join("capture.pcap")).unwrap();
    fs::remove_dir_all(folder).unwrap();
    assert!(report.contains("14 of 14 bytes arrived"), "{report}");
    assert!(report.contains("switch s0 started"), "{report}");
    assert!(capture.windows(14).any(|bytes| bytes == b"the last words"));
}

#[test]
fn host_that_the_rig_lacks_fails_the_scenario_at_once() {
    let mut rig = Rig::start(topology("switch:2"));
    let mistakes: [fn(&mut Rig); 3] = [
        |rig| rig.send(0, 2, b"for nobody"),
        |rig| rig.cancel(2, 0),
        |rig| _ = rig.arrived(1, 1),
    ];
    for mistake in mistakes {
        let panic = catch_unwind(AssertUnwindSafe(|| mistake(&mut rig))).unwrap_err();
        let message = panic.downcast::<String>().unwrap();
        assert!(message.ends_with("choose two of the 2 hosts"), "{message}");
    }
}
