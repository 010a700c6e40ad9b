//! The trace file: its frozen version, and files that are cut short, damaged or something else.

use std::fs;

use pioneer_trace::{Action, Ending, Trace, copy_whole_chunks};
use serde_json::json;

use super::{MILLISECOND, Saved, Script, assert_near, tagged};
use crate::support::job::assert_refused;

/// Never change this file: every later release has to read it.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/version-1.trace");

/// The two parts of a job on two machines, which has every kind of event.
fn parts() -> [Vec<u8>; 2] {
    let mut script = Script::on("ring:2", Some(1));
    (script.header.machines, script.header.job) = (2, "frozen".into());
    let (unix_nanos, bytes) = (1_800_000_000_000_000_000, 8);
    let envelope = tagged(1, u64::MAX);
    let sender = script.ranks[0].act(Action::Start { unix_nanos });
    sender.act(Action::Inject { envelope, bytes });
    sender.compute(3 * MILLISECOND).send(1, 1 << 20);
    sender.start_send(1, 100_000).act(Action::Polled);
    sender.wait(MILLISECOND).act(Action::Detached { back: 0 });
    let (envelope, unix_nanos) = (tagged(0, u64::MAX), unix_nanos + MILLISECOND);
    let receiver = script.ranks[1].act(Action::Start { unix_nanos });
    receiver.act(Action::Probed { envelope }).act(Action::Post);
    receiver.act(Action::Received { back: 0, envelope });
    receiver.wait(2 * MILLISECOND).receive(0);
    receiver.compute(5 * MILLISECOND).receive(0);
    receiver.events.last_mut().unwrap().paused = MILLISECOND;
    let ending = |link: u32| {
        let link_bytes = vec![(link, 1_148_584)];
        Some(Ending {
            status: 0,
            link_bytes,
        })
    };
    let first = script.part(|rank| rank == 0, ending(1));
    script.header.machine = 1;
    [first, script.part(|rank| rank == 1, ending(2))]
}

#[test]
fn version_1_is_still_read_and_written() {
    let saved = Saved::new(VERSION_1);
    let report = saved.json("report");
    assert_eq!(report["complete"], true);
    assert_eq!(report["seconds"], 0.009);
    assert_eq!(report["ideal_seconds"], 0.008);
    let pair = json!({"source": 0, "destination": 1, "messages": 3, "bytes": 1_148_584});
    assert_eq!(report["pairs"], json!([pair]));
    assert_eq!(report["links"].as_array().unwrap().len(), 2);
    for (time, seconds) in [("computing", 0.005), ("waiting", 0.002), ("paused", 0.001)] {
        assert_near(
            &report["per_rank"][1][format!("{time}_seconds")],
            seconds,
            1e-9,
        );
    }
    assert_eq!(Saved::new(&parts().concat()).json("report"), report);
}

#[test]
fn parts_are_read_in_place_of_the_whole_and_a_missing_one_is_told() {
    let (saved, parts) = (Saved::new(VERSION_1), parts());
    let whole = saved.json("report");
    fs::remove_file(saved.path("run.trace")).unwrap();
    fs::write(saved.path("run.machine1.trace"), &parts[1]).unwrap();
    assert_refused(&saved.run("report"), &["no message", "1 of 2 machines"]);
    fs::write(saved.path("run.machine0.trace"), &parts[0]).unwrap();
    assert_eq!(saved.json("report"), whole);
    assert_refused(&saved.run("report run.machine0.trace"), &["given twice"]);
    let other = Script::on("ring:3", None).part(|_| true, None);
    fs::write(saved.path("other.trace"), other).unwrap();
    assert_refused(&saved.run("report other.trace"), &["another job"]);
}

fn read(saved: &Saved, bytes: &[u8]) -> Result<Trace, String> {
    fs::write(saved.path("run.trace"), bytes).unwrap();
    Trace::read(&[saved.path("run.trace")], &mut |_, _| {}).map_err(|error| error.to_string())
}

#[test]
fn trace_that_stops_anywhere_is_read_as_far_as_it_goes() {
    let (saved, mut most) = (Saved::new(&[]), None);
    for length in 1..VERSION_1.len() {
        match read(&saved, &VERSION_1[..length]) {
            Ok(trace) => {
                assert!(!trace.gaps.is_empty() && Some(trace.messages.len()) >= most);
                most = Some(trace.messages.len());
            }
            Err(error) => assert!(most.is_none() && error.contains("ends before"), "{error}"),
        }
    }
    let [first, second] = parts();
    let mut joined = Vec::new();
    copy_whole_chunks(&first[..first.len() - 5], &mut joined).unwrap();
    let saved = Saved::new(&[joined, second].concat());
    let forecast = saved.json("predict");
    assert_eq!(forecast["messages"], 3);
    assert!(forecast["warnings"].to_string().contains("cut short"));
    // With no count from the fabric, the messages are followed along their route.
    assert_eq!(saved.json("report")["links"][2]["bytes"], 1_148_584);
}

#[test]
fn every_damaged_byte_is_noticed() {
    let saved = Saved::new(&[]);
    for at in 0..VERSION_1.len() {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] ^= 1 << (at % 8);
        assert!(read(&saved, &bytes).is_err(), "byte {at}");
    }
}

#[test]
fn what_is_no_usable_trace_is_refused_with_its_cause() {
    let impossible = |action: Action, computed: u64| {
        let mut script = Script::on("switch:2", None);
        script.ranks[1].compute(computed).act(action);
        script.part(|_| true, None)
    };
    let send = |peer: usize, bytes: u64| {
        let envelope = tagged(peer, 0);
        Action::Send { envelope, bytes }
    };
    let newer = [&VERSION_1[..12], &[2], &VERSION_1[13..]].concat();
    let damaged = [&VERSION_1[..40], b"?", &VERSION_1[41..]].concat();
    let as_text = String::from_utf8_lossy(VERSION_1).replace("\r\n", "\n");
    for (bytes, cause) in [
        (Vec::new(), "is empty"),
        (b"{\"frames\": 1}".to_vec(), "not a Pioneer trace"),
        (vec![0x1f, 0x8b, 8], "compressed"),
        (as_text.into_bytes(), "as text"),
        (newer, "version 2"),
        (damaged, "damaged at byte 16"),
        (impossible(send(2, 8), 0), "rank 1 names a rank"),
        (impossible(send(0, u64::MAX), 0), "64 GiB"),
        (impossible(send(0, 8), u64::MAX), "52 days"),
        (impossible(Action::Sent { back: 0 }, 0), "never started"),
        (impossible(Action::Polled, 0), "holds no message"),
    ] {
        for command in ["report", "predict"] {
            assert_refused(&Saved::new(&bytes).run(command), &["run.trace", cause]);
        }
    }
    let saved = Saved::new(VERSION_1);
    let file = fs::File::options()
        .write(true)
        .open(saved.path("run.trace"));
    file.unwrap().set_len(1 << 40).unwrap();
    assert_refused(&saved.run("predict"), &["at most 1 GiB"]);
}
