//! The page, in a real browser, and the timeline for Perfetto.

use std::fs;
use std::process::Command;

use nix::unistd::geteuid;
use serde_json::Value;

use super::{MILLISECOND, Saved, Script, number};

const HOSTILE: &str = "</title></svg><script>alert(1)</script><img src=x>&amp;";

/// Runs in a page that holds the report in a frame, and describes what the browser made of it.
const INSPECTOR: &str = r#"<iframe src="run.html" width="1280" height="900" onload="
    const page = this.contentDocument, all = (what) => [...page.querySelectorAll(what)];
    const box = (element) => element.getBoundingClientRect();
    const isInside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1;
    document.body.textContent = encodeURIComponent(JSON.stringify({
        facts: all('#facts li').map((fact) => fact.innerText),
        charts: all('section svg').filter((it) => box(it).height > 60).map((it) => it.parentNode.id),
        clipped: all('svg text').filter((it) => it.textContent.trim())
            .filter((it) => !isInside(box(it), box(it.closest('svg')))).map((it) => it.textContent),
        scrolls: page.documentElement.scrollWidth > 1280,
        foreign: all('script, img, link, iframe, [src], [href]').length,
        text: page.body.textContent,
    }));"></iframe>"#;

/// Each rank exchanges with its neighbours on a grid, and rank 3 has twice the work.
fn halo(mut script: Script, steps: usize) -> Script {
    let ranks = script.ranks.len();
    let width = ranks.isqrt();
    for (rank, own) in script.ranks.iter_mut().enumerate() {
        let work = MILLISECOND * (1 + u64::from(rank == 3));
        for _ in 0..steps {
            own.compute(work);
            for ahead in [1, width, ranks - 1, ranks - width] {
                own.send((rank + ahead) % ranks, 4000 * ahead.min(3) as u64);
            }
            own.wait(2 * MILLISECOND - work);
            for ahead in [1, width, ranks - 1, ranks - width] {
                own.receive((rank + ranks - ahead) % ranks);
            }
        }
    }
    script
}

fn in_browser(saved: &Saved) -> Value {
    fs::write(saved.path("inspector.html"), INSPECTOR).unwrap();
    let mut chromium = Command::new("chromium");
    let options = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --no-proxy-server \
        --allow-file-access-from-files --user-data-dir=profile --dump-dom";
    chromium
        .current_dir(&saved.0)
        .args(options.split_whitespace());
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND");
    chromium.args(geteuid().is_root().then_some("--no-sandbox"));
    let output = chromium.arg(saved.path("inspector.html")).output();
    let output = output.expect("Chromium is missing: run `cargo xtask setup`");
    let page = String::from_utf8_lossy(&output.stdout);
    let body = page.split(['<', '>']).find(|text| text.starts_with("%7B"));
    let escapes = body
        .unwrap_or_else(|| panic!("{output:?}"))
        .split('%')
        .skip(1);
    let bytes = escapes.flat_map(|escape| {
        let (code, rest) = escape.split_at(2);
        std::iter::once(u8::from_str_radix(code, 16).unwrap()).chain(rest.bytes())
    });
    serde_json::from_slice(&bytes.collect::<Vec<_>>()).unwrap()
}

fn assert_well_formed(page: &Value) {
    for chart in ["matrix", "fabric", "timeline", "ranks", "sizes"] {
        assert!(page["charts"].to_string().contains(chart), "{chart}");
    }
    assert_eq!(page["clipped"].to_string(), "[]");
    assert_eq!(page["foreign"], 0);
    assert_eq!(page["scrolls"], false);
    assert_eq!(page["facts"].as_array().unwrap().len(), 3);
}

#[test]
fn recorded_page_opens_with_three_facts_and_keeps_names_as_text() {
    let mut script = halo(Script::on("ring:3", Some(2)), 50);
    script.header.command.push(HOSTILE.into());
    script.header.topology_name = HOSTILE.into();
    script.header.topology = (script.header.topology).replace("\"s1", &format!("\"{HOSTILE}"));
    let saved = Saved::new(&script.part(|_| true, None));
    assert!(saved.run("report -o run.html").status.success());
    let page = in_browser(&saved);
    assert_well_formed(&page);
    for (fact, words) in [
        "It ran for 99.0 ms",
        "Rank 3 computes 73% more",
        "in 1,200 messages",
    ]
    .into_iter()
    .enumerate()
    {
        let fact = page["facts"][fact].as_str().unwrap();
        assert!(fact.contains(words), "{fact}");
    }
    assert!(page["text"].as_str().unwrap().matches(HOSTILE).count() >= 3);
}

#[test]
fn predicted_page_of_1024_ranks_stays_small_and_fits() {
    let saved = halo(Script::on("fattree:16x3", None), 8).save();
    let output = saved.run("predict --link-rate 1GFC --link-rate 4xHDR -o run.html");
    assert!(output.status.success(), "{output:?}");
    assert!(saved.path("run.html").metadata().unwrap().len() < 3 << 20);
    let page = in_browser(&saved);
    assert_well_formed(&page);
    let text = page["text"].as_str().unwrap();
    assert!(text.contains("1024 ranks on fattree:16x3 at 1GFC") && text.contains("4xHDR"));
}

#[test]
fn many_ranks_on_one_switch_are_drawn_and_the_close_up_has_the_busiest() {
    let mut script = halo(Script::on("switch:64", None), 4);
    script.ranks[41].compute(20 * MILLISECOND).send(40, 8);
    let saved = script.save();
    assert!(saved.run("report -o run.html").status.success());
    let page = in_browser(&saved);
    assert_well_formed(&page);
    assert!(page["text"].as_str().unwrap().contains("with rank 41"));
}

#[test]
fn timeline_has_a_track_for_each_rank_and_an_arrow_for_each_message() {
    let saved = halo(Script::on("ring:3", Some(2)), 2).save();
    for command in ["report", "predict"] {
        assert!(
            saved
                .run(&format!("{command} --perfetto t.json"))
                .status
                .success()
        );
        let file: Value = serde_json::from_slice(&fs::read(saved.path("t.json")).unwrap()).unwrap();
        let events = || file["traceEvents"].as_array().unwrap().iter();
        let named = |name: &'static str| events().filter(move |event| event["name"] == name);
        assert_eq!(named("thread_name").count(), 6);
        let of_rank_3 = named("compute").filter(|event| event["tid"] == 4);
        let lengths: Vec<_> = of_rank_3.map(|event| number(&event["dur"])).collect();
        assert_eq!(lengths, [2000.0; 2], "{command}");
        let arrows = |name| {
            let mut ids: Vec<_> = named(name).map(|it| it["bind_id"].as_u64()).collect();
            ids.sort_unstable();
            ids
        };
        assert!(arrows("send").into_iter().eq((1..=48).map(Some)));
        assert_eq!(arrows("send"), arrows("receive"));
    }
}
