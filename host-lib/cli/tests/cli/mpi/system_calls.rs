//! An open channel needs no help from the kernel.

use std::fs;

use super::{Ended, Mpi};
use crate::support::job::run;

const STRETCHES: usize = 4;
const TURNS: usize = 500;
const MARK: &str = "\"mark\"";
/// What `warm.c` sends in a turn.
const TURN_BYTES: u64 = 8 + 100 + 512;

/// Open MPI is left out, because its own progress loop polls its sockets by the clock.
#[test]
fn messages_on_a_warm_channel_make_no_system_call() {
    let mut command = run("-n 2 --topology ring:2");
    // A file for each thread, in which each descriptor has its path.
    command.args(["strace", "-ff", "-y", "-o", "trace"]);
    command.arg(Mpi::Mpich.compile("programs/warm.c"));
    let ended = Ended::run(command.args([STRETCHES, TURNS].map(|count| count.to_string())));
    ended.assert_carried((STRETCHES * TURNS) as u64 * TURN_BYTES);
    assert_eq!(ended.count("channels_opened"), 2);

    let files = fs::read_dir(&ended.job.folder).unwrap().flatten();
    let names = files.map(|file| file.file_name().into_string().unwrap());
    let traces = names.filter(|name| name.starts_with("trace."));
    let traces = traces.map(|name| ended.job.read(&name));
    let ranks: Vec<_> = traces.filter(|trace| trace.contains(MARK)).collect();
    assert_eq!(ranks.len(), 2);
    for trace in &ranks {
        let calls: Vec<_> = trace.lines().collect();
        let parts: Vec<_> = calls.split(|call| call.contains(MARK)).collect();
        assert_eq!(parts.len(), STRETCHES + 2);
        // A fabric that is late with a grant's work may disturb one stretch. A call that messages
        // need would be in them all.
        let stretches = parts[1..=STRETCHES].iter();
        let quietest = stretches.min_by_key(|calls| calls.len()).unwrap();
        let (own, others): (Vec<&str>, Vec<&str>) =
            quietest.iter().partition(|call| call.contains("/turn"));
        assert_eq!((own.len(), others), (TURNS, vec![]));
    }
}
