//! Files that are very large, and names that are not text.

use std::process::Command;

use super::dumps::Folder;
use crate::support::job::{Job, run};

#[test]
fn names_stay_text_in_every_output() {
    let name = r"\u001b[2J\u009b\uFFFF\u202e\n&#27;<b>";
    let folder = Folder::with(format!(
        "version = 1\nswitches = [\"{name}\", \"s\"]\nhosts = [\"h{name}\", \"b\", \"c\"]\n\
         cables = [[\"{name}:0\", \"h{name}\", \"1xSDR\"], [\"{name}:1\", \"s:1\", \"4xHDR\"], [\"s:0\", \"b\", \"4xHDR\"]]"
    ));
    folder.write(
        "broken",
        folder
            .read("f")
            .replace("\"s:0\"", &format!("\"{name}:0\"")),
    );
    for line in [
        "info f --toml",
        "info broken",
        "check f",
        "check f --json",
        "diff f ring:3",
        "failures f",
        "route f --from 0 --to 1",
        "route f --lfts-out /dev/stdout",
        "sim f",
        "sim f --fault reboot=x@1us",
        "draw f",
        "draw f --format dot",
        "export f --format slurm",
    ] {
        let output = folder.run(line);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("[2J"), "{line}: {text}");
        assert!(
            !text.contains(['\x1b', '\u{9b}', '\u{ffff}', '\u{202e}']) && !text.contains("\n&#27;"),
            "{line}: {text:?}"
        );
        assert!(
            !line.starts_with("draw") || !text.contains("&#27;"),
            "{line}: {text}"
        );
    }
    folder.write("again", folder.text("info f --toml"));
    assert_eq!(folder.text("info again --toml"), folder.read("again"));
}

#[test]
fn names_stay_text_in_a_running_jobs_tables() {
    let name = r"\u001b[2J\u009b\u202e";
    let folder = Folder::with(format!(
        "version = 1\nswitches = [\"{name}\"]\nhosts = [\"h{name}\"]\ncables = [[\"{name}:0\", \"h{name}\"]]"
    ));
    let mut command = run("-n 1 --topology f");
    let mut job = Job::start_in(
        folder.0,
        command.args(["sh", "-c", "exec sleep 1000", "\x1b[2J"]),
    );
    job.wait_for("the fabric answers", |_| true);
    let jobs = job.neighbour("jobs").output().unwrap();
    for output in [job.control("top --once"), job.control("top --json"), jobs] {
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            text.contains("[2J") && !text.contains(['\x1b', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
}

/// Each file takes over 40 times its size, and so the cap, in a reader that keeps a tree of its
/// values or a table of 256 ports for each node.
#[test]
fn large_files_read_in_memory_proportional_to_their_size() {
    let lines = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let cables = lines(200_000, &|n| {
        format!(
            "['s{}:{}','t{}:{}'],\n",
            n / 200,
            n % 200,
            n % 1000,
            n / 1000
        )
    });
    let switches = lines(1000, &|n| format!("'s{n}','t{n}',\n"));
    let high_ports = lines(30_000, &|n| {
        format!("Switch 255 \"{n}\"\n[255] \"{}\"[255]\n", n ^ 1)
    });
    for (text, expected) in [
        (
            format!("version = 1\nswitches = [{switches}]\ncables = [{cables}]"),
            "cables    200000",
        ),
        (
            format!(
                "version = 1\nswitches = []\ncables = [{}]",
                "{a.a=1},\n".repeat(300_000)
            ),
            "has the wrong form",
        ),
        (high_ports, "cables    15000"),
        (
            "Ca 1 \"\"\n".repeat(2_000_000),
            "over the limit of 250000 nodes",
        ),
    ] {
        let folder = Folder::with(text);
        let mut capped = Command::new("sh");
        capped.args([
            "-c",
            "ulimit -d 150000; exec \"$0\" fabric info f 2>&1",
            env!("CARGO_BIN_EXE_pioneer"),
        ]);
        let output =
            String::from_utf8(capped.current_dir(&folder.0).output().unwrap().stdout).unwrap();
        assert!(output.contains(expected), "{output}");
    }
}
