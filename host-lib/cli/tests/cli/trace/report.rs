//! What the report says of runs that can be worked out on paper.

use pioneer_trace::{Action, Ending};

use super::{MILLISECOND, Saved, Script, assert_near};

fn printed(saved: &Saved, words: &str) -> String {
    String::from_utf8(saved.run(words).stdout).unwrap()
}

#[test]
fn computing_before_the_first_message_and_after_the_last_is_told() {
    let mut script = Script::on("switch:2", None);
    script.ranks[0].compute(700 * MILLISECOND).send(1, 8);
    let receiver = script.ranks[1].wait(701 * MILLISECOND).receive(0);
    receiver.compute(300 * MILLISECOND).act(Action::Polled);
    let saved = script.save();
    for command in ["report", "predict"] {
        assert_eq!(saved.json(command)["outside_seconds"], 1.0);
        let said = printed(&saved, command);
        assert!(said.contains("1.00 s of computing before"), "{said}");
        assert!(!said.contains("1 messages"), "{said}");
    }
}

#[test]
fn job_that_hung_until_it_was_killed_shows_its_waiting() {
    let mut script = Script::on("switch:2", None);
    script.ranks[0].send(1, 8);
    script.ranks[1].receive(0);
    for rank in &mut script.ranks {
        rank.wait(2000 * MILLISECOND).act(Action::Polled);
    }
    let report = Saved::new(&script.part(|_| true, None)).json("report");
    assert_eq!(report["seconds"], 2.0);
    assert_eq!(report["per_rank"][1]["waiting_seconds"], 2.0);
}

#[test]
fn slowed_link_is_busy_with_the_framing_too() {
    for bytes in [0, 36] {
        let mut script = Script::on("switch:2", None);
        // A byte takes a microsecond.
        script.header.link_rate = Some("8Mb/s".into());
        for _ in 0..100 {
            script.ranks[0].send(1, bytes);
            script.ranks[1].wait(100_000).receive(0);
        }
        let counted = Ending {
            status: 0,
            link_bytes: (0..4).map(|link| (link, 100 * bytes)).collect(),
        };
        for ending in [None, Some(counted)] {
            let report = Saved::new(&script.part(|_| true, ending)).json("report");
            let busy = (36 + bytes) as f64 / 100.0;
            assert_near(&report["links"][0]["utilisation"], busy, 1e-9);
        }
    }
}
