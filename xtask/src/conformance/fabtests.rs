//! libfabric's own tests. No package has them, so they come from a folder that the user names.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::case::{Case, Outcome, TestResults};

/// The lists of the suite's own script that its quick run takes: of pairs, and of single programs.
const PAIRS: [&str; 2] = ["functional_tests", "short_tests"];
const SINGLES: &str = "unit_tests";

/// What marks a test of connections or datagrams. The provider has reliable datagrams only.
const OTHER_ENDPOINTS: [&str; 5] = ["fi_msg", "fi_dgram", "fi_cm_data", "-e msg", "-e dgram"];
/// These want a peer's address from an IP address, and only `fi_getname` gives one of Pioneer's.
const NEED_IP: [&str; 2] = ["fi_av_test", "fi_getinfo_test"];

/// Starts the server, and the client once that listens on the port where they swap their names.
/// Each has a time limit of its own, since that of the case ends only the shell.
const RUN_PAIR: &str = r#"
    set -- timeout 50 "$@"
    "$@" -p "$FI_PROVIDER" -E -s 127.0.0.1 >rank-server.log 2>&1 & server=$!
    while kill -0 $server && ! grep -q ':0BB8 00000000:0000 0A' /proc/net/tcp; do sleep 0.02; done
    "$@" -p "$FI_PROVIDER" -E 127.0.0.1 >rank-client.log 2>&1 || { kill $server; exit 1; }
    wait $server"#;
const RUN_SINGLE: &str = r#"exec "$@" -p "$FI_PROVIDER" >rank-only.log 2>&1"#;

/// `folder` is the `bin` of an installation of fabtests.
pub(super) fn cases(folder: &Path) -> Result<Vec<Case>> {
    let folder = std::path::absolute(folder)?;
    let path = folder.join("runfabtests.sh");
    let script = fs::read_to_string(&path).with_context(|| {
        let path = path.display();
        format!("cannot read {path}; --fabtests names the bin folder of an installation")
    })?;
    let lists = PAIRS.map(|list| (list, RUN_PAIR));
    let mut cases = Vec::new();
    for (list, runner) in lists.into_iter().chain([(SINGLES, RUN_SINGLE)]) {
        let tests = listed(&script, list);
        ensure!(!tests.is_empty(), "{} has no {list}", path.display());
        cases.extend(
            (tests.into_iter().filter(|test| fits(test))).map(|test| case(test, runner, &folder)),
        );
    }
    Ok(cases)
}

/// The quoted lines of the shell array `name`.
fn listed<'a>(script: &'a str, name: &str) -> Vec<&'a str> {
    let start = format!("{name}=(");
    let lines = script.lines().skip_while(|line| *line != start);
    let lines = lines.take_while(|line| *line != ")");
    lines
        .filter_map(|line| line.trim().strip_prefix('"')?.strip_suffix('"'))
        .collect()
}

fn fits(test: &str) -> bool {
    !(NEED_IP.iter().chain(&OTHER_ENDPOINTS)).any(|mark| test.contains(mark))
}

fn case(test: &str, runner: &str, folder: &Path) -> Case {
    let mut command = ["sh", "-c", runner, "sh"].map(Into::into).to_vec();
    let mut words = test.split_whitespace();
    command.extend(words.next().map(|program| folder.join(program).into()));
    command.extend(words.map(|word| match word {
        "SERVER_ADDR" | "GOOD_ADDR" => "127.0.0.1".into(),
        word => word.into(),
    }));
    Case {
        name: test.to_owned(),
        stack: None,
        ranks: 1,
        command,
        variables: Vec::new(),
        seconds: 60,
        memory_gib: 0.0,
        spawns_from: None,
        // The exit status is the verdict, and a test that finds no provider for it fails.
        read: |_| {
            Outcome::Reported(TestResults {
                passed: 1,
                ..TestResults::default()
            })
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tests_of_our_endpoint_type_are_taken_from_a_list() {
        let script =
            "a=(\n\t\"fi_x\"\n)\nb=(\n\t\"fi_y -e rdm\"\n\t\"fi_y -e msg\"\n)\nc=(\n\t\"fi_z\"\n)";
        let mut tests = listed(script, "b");
        tests.retain(|test| fits(test));
        assert_eq!(tests, ["fi_y -e rdm"]);
    }
}
