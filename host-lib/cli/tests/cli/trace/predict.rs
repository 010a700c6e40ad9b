//! Predictions, against what can be worked out on paper.

use std::fs;

use pioneer_trace::Action;
use serde_json::Value;

use super::{MILLISECOND, Script, assert_near, tagged};
use crate::support::job::assert_refused;

/// A frame of 2,112 bytes takes 2,148 on the wire, which at this rate is 100 µs.
const RATE: &str = "--link-rate 171.84Mb/s";
/// A thousand frames, and so a tenth of a second.
const LONG: u64 = 2_112_000;

fn predict(script: &Script, options: &str) -> Value {
    script.save().json(&format!("predict {RATE} {options}"))
}

#[test]
fn short_message_takes_its_tokens_its_frame_and_the_delays() {
    let mut script = Script::on("switch:2", None);
    script.ranks[0].compute(MILLISECOND).send(1, 1000);
    script.ranks[1].receive(0);
    let forecast = (script.save()).json("predict --link-rate 8Gb/s --link-delay 500");
    // A byte takes 1 ns. The switch passes the frame on once it has 28 bytes of it.
    let nanos = (18 + 500) + (16 + 500) + (28 + 500) + (1036 + 500);
    assert_near(&forecast["seconds"], f64::from(nanos) / 1e9, 1e-9);
    assert_eq!(forecast["ideal_seconds"], 0.0);
    assert_eq!(forecast["channels_opened"], 1);
}

#[test]
fn message_that_an_earlier_job_left_is_not_given_to_a_later_one() {
    let mut script = Script::on("switch:2", None);
    let start = |milliseconds| Action::Start {
        unix_nanos: milliseconds * MILLISECOND,
    };
    script.ranks[0].act(start(1)).send(1, 8);
    script.ranks[1]
        .act(start(1))
        .wait(MILLISECOND)
        .act(Action::Polled);
    (script.ranks[0].act(start(9)).compute(100 * MILLISECOND)).send(1, 8);
    (script.ranks[1]
        .act(start(9))
        .receive(0)
        .compute(100 * MILLISECOND))
    .send(0, 8);
    script.ranks[0].receive(1);
    assert_near(&predict(&script, "")["seconds"], 0.2, 1e-3);
}

#[test]
fn ping_pong_takes_its_computing_and_its_bytes_at_each_rate() {
    let mut script = Script::on("ring:2", None);
    for _ in 0..3 {
        script.ranks[0].send(1, LONG).receive(1);
        (script.ranks[1].receive(0).compute(200 * MILLISECOND)).send(0, LONG);
    }
    let forecast = predict(&script, "--link-rate 1718.4Mb/s --send-buffer 0");
    assert_near(&forecast["seconds"], 0.6 + 0.6, 1e-3);
    assert_near(&forecast["ideal_seconds"], 0.6, 1e-9);
    assert_near(&forecast["network_share"], 0.5, 1e-3);
    assert_near(&forecast["waiting_share"], 0.75, 1e-3);
    assert_eq!(forecast["rates"][0]["seconds"], forecast["seconds"]);
    assert_near(&forecast["rates"][1]["seconds"], 0.6 + 0.06, 1e-3);
    assert_near(&forecast["busiest_links"][0]["utilisation"], 0.25, 1e-3);
}

fn many_to_one() -> Script {
    let mut script = Script::on("switch:5", None);
    for from in 1..5 {
        script.ranks[from].send(0, LONG);
        script.ranks[0].act(Action::Post);
    }
    (1..5).for_each(|from| _ = script.ranks[0].received(4 - from as u64, from));
    script
}

#[test]
fn senders_share_the_link_to_their_one_receiver() {
    let forecast = predict(&many_to_one(), "");
    assert_near(&forecast["seconds"], 0.4, 2e-3);
    let link = &forecast["busiest_links"][0];
    assert_eq!([&link["from"], &link["to"]], ["s0", "h0"]);
    assert_near(&link["utilisation"], 1.0, 2e-3);
    assert_eq!(forecast["channels_revoked"], 0);
}

#[test]
fn with_one_lane_channels_are_revoked_in_turn_even_on_a_slow_link() {
    let saved = many_to_one().save();
    let forecast = saved.json("predict --lanes 1 --link-rate 1.7184Mb/s");
    assert!(
        forecast["channels_revoked"].as_u64() > Some(100),
        "{forecast}"
    );
    assert!(forecast["seconds"].as_f64() > Some(40.0), "{forecast}");
}

/// Ranks 0 and 1 send to ranks 2 and 3.
fn two_pairs(topology: &str) -> Script {
    let mut script = Script::on(topology, Some(2));
    for from in 0..2 {
        script.ranks[from].send(from + 2, LONG);
        script.ranks[from + 2].receive(from);
    }
    script
}

#[test]
fn pairs_share_a_trunk_only_on_a_topology_that_has_one() {
    let script = two_pairs("ring:4");
    assert_near(&predict(&script, "")["seconds"], 0.2, 2e-3);
    let on_one_switch = predict(&script, "--topology switch:4");
    assert_near(&on_one_switch["seconds"], 0.1, 2e-3);
}

#[test]
fn rates_come_from_the_cables_unless_one_is_given() {
    let saved = two_pairs("ring:4").save();
    let topology = r#"version = 1
        switches = ["a", "b"]
        hosts = ["h0", "h1", "h2", "h3"]
        cables = [["a:0", "h0:0", "4xHDR"], ["a:1", "h1:0", "4xHDR"], ["a:2", "b:2", "1GFC"],
                  ["b:0", "h2:0", "4xHDR"], ["b:1", "h3:0", "4xHDR"]]"#;
    std::fs::write(saved.path("slow.toml"), topology).unwrap();
    let forecast = saved.json("predict --topology slow.toml");
    assert_near(&forecast["seconds"], 2.0 * 2148e3 * 8.0 / 850e6, 2e-3);
    assert_eq!(forecast["busiest_links"][0]["from"], "a");
    let given = saved.json(&format!("predict --topology slow.toml {RATE}"));
    assert_near(&given["seconds"], 0.2, 2e-3);
}

#[test]
fn pipeline_overlaps_its_sends_only_with_a_send_buffer() {
    let mut script = Script::on("switch:3", None);
    for _ in 0..10 {
        script.ranks[0].send(1, LONG);
        (script.ranks[1].receive(0).compute(50 * MILLISECOND)).send(2, LONG);
        script.ranks[2].receive(1);
    }
    let time = |buffer: u64| {
        predict(&script, &format!("--eager-limit 0 --send-buffer {buffer}"))["seconds"].clone()
    };
    assert_near(&time(0), 10.0 * (0.1 + 0.05 + 0.1), 2e-3);
    assert_near(&time(LONG / 2), 10.0 * (0.1 + 0.05 + 0.05) + 0.05, 2e-3);
    assert_near(&time(LONG), 10.0 * (0.1 + 0.05) + 0.1, 2e-3);
    // The start of one message does not overtake the end of the last, and so costs no time.
    let eager = predict(&script, &format!("--eager-limit {}", LONG / 4));
    assert_near(&eager["seconds"], 10.0 * (0.1 + 0.05) + 0.1, 2e-3);
}

#[test]
fn long_message_advances_behind_computing_only_if_its_sender_polls() {
    let time = |polls: bool| {
        let mut script = Script::on("switch:2", None);
        let sender = script.ranks[0]
            .start_send(1, LONG)
            .compute(10 * MILLISECOND);
        if polls {
            sender.act(Action::Polled);
        }
        (sender.compute(290 * MILLISECOND)).act(Action::Sent { back: 0 });
        script.ranks[1].receive(0);
        predict(&script, "--eager-limit 0")["seconds"].clone()
    };
    assert_near(&time(false), 0.4, 1e-3);
    assert_near(&time(true), 0.3, 1e-3);
}

#[test]
fn receives_get_the_messages_of_their_tags_in_the_order_of_posting() {
    let mut script = Script::on("switch:2", None);
    for (tag, delay) in [(1, 0), (2, 100), (1, 100)] {
        let (envelope, bytes) = (tagged(1, tag), 8);
        (script.ranks[0].compute(delay * MILLISECOND)).act(Action::Inject { envelope, bytes });
    }
    let receiver = &mut script.ranks[1];
    (0..3).for_each(|_| _ = receiver.act(Action::Post));
    // The last post has the last message, whenever it completes.
    for (back, tag) in [(0, 1), (1, 1), (2, 2)] {
        let envelope = tagged(0, tag);
        (receiver.act(Action::Received { back, envelope })).compute(500 * MILLISECOND);
    }
    assert_near(&predict(&script, "")["seconds"], 0.2 + 1.0, 1e-3);
}

#[test]
fn flood_of_short_messages_holds_up_its_sender() {
    let mut script = Script::on("switch:2", None);
    for _ in 0..1000 {
        script.ranks[0].send(1, LONG / 100);
        script.ranks[1].receive(0);
    }
    script.ranks[0]
        .compute(1000 * MILLISECOND)
        .send(0, 0)
        .receive(0);
    // All but the last 2 MiB have arrived before it computes.
    assert_near(&predict(&script, "")["seconds"], 0.9 + 1.0, 2e-3);
}

#[test]
fn cut_is_routed_around_and_loss_costs_its_resends() {
    let script = two_pairs("ring:4");
    let cut = predict(&script, "--fault cut=s0-s1@0.05s --fault reboot=s2@9s");
    assert_eq!(
        (&cut["finished"], &cut["reroutes"]),
        (&true.into(), &1.into())
    );
    assert_near(&cut["seconds"], 0.2, 1e-2);
    assert!(
        cut["warnings"][0]
            .as_str()
            .unwrap()
            .contains("reboot=s2@9s")
    );
    let lossy = predict(&script, "--fault loss=0.2");
    assert_near(&lossy["seconds"], 0.2 / 0.8, 0.05);
}

#[test]
fn job_that_would_never_finish_is_a_finding() {
    let mut in_a_circle = Script::on("switch:2", None);
    (0..2).for_each(|rank| _ = in_a_circle.ranks[rank].receive(1 - rank).send(1 - rank, 8));
    for (script, options, cause) in [
        (two_pairs("ring:4"), "--fault cut=s0-h0@1us", "no route"),
        (in_a_circle, "", "wait for each other"),
    ] {
        let saved = script.save();
        let output = saved.run(&format!("predict {options} -o run.html"));
        let page = fs::read_to_string(saved.path("run.html")).unwrap();
        assert!(page.contains("It would never finish"));
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains("never"));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn sends_that_were_buffered_when_recorded_do_not_deadlock() {
    let mut script = Script::on("switch:2", None);
    (0..2).for_each(|rank| _ = script.ranks[rank].send(1 - rank, LONG).receive(1 - rank));
    let forecast = predict(&script, "");
    assert_near(&forecast["seconds"], 0.1, 5e-3);
    assert!(forecast["warnings"].to_string().contains("--eager-limit"));
}

#[test]
fn network_that_does_not_fit_is_refused() {
    let saved = two_pairs("ring:4").save();
    assert_refused(&saved.run("predict --topology switch:2"), &["room for 2"]);
    assert_refused(&saved.run("predict --fault cut=s0-s9@1s"), &["s0-s9"]);
    assert_refused(&saved.run("predict -o run.trace"), &["the trace itself"]);
    assert_refused(&saved.run("predict -o a --perfetto ./a"), &["--output"]);
    fs::write(saved.path("t.toml"), &two_pairs("ring:4").header.topology).unwrap();
    let output = saved.run("predict --topology t.toml -o t.toml");
    assert_refused(&output, &["would replace the topology"]);
    let mut huge = Script::on("switch:2", None);
    (0..100).for_each(|_| _ = huge.ranks[0].send(1, 1 << 36));
    assert_refused(&huge.save().run("predict"), &["4 TiB"]);
}
