//! What a rank costs: address space, files, start-up, and the time of its other threads.

use std::process::Command;

use super::Ended;
use crate::support::Mpi;
use crate::support::job::{Job, run, traffic};

under_both_mpis!(
    waiting_thread_sleeps_only_while_it_is_alone,
    long_messages_arrive_whole_with_every_way_of_copying,
);

fn wrapped(wrapper: &[&str], job: &Command) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]);
    command.arg(job.get_program()).args(job.get_args());
    command.envs(job.get_envs().filter_map(|(name, it)| Some((name, it?))));
    command
}

fn under_limits(limits: &str, job: &Command) -> Command {
    let script = format!("ulimit {limits} && exec \"$@\"");
    wrapped(&["bash", "-c", &script, "-"], job)
}

#[test]
fn hundred_ranks_talk_to_each_other_under_limits_on_memory_and_files() {
    let mut job = run("-n 100");
    job.arg(Mpi::Mpich.compile("programs/scale.c"));
    job.args(["all", "1000"]);
    let ended = Ended::run(&mut under_limits("-v 2000000 -f 100000", &job));
    ended.assert_carried(100 * 99 * 1000);
    ended.assert_untroubled();
}

#[test]
fn rank_of_a_fabric_of_1024_hosts_maps_less_than_half_a_gibibyte() {
    let program = Mpi::Mpich.compile("programs/scale.c");
    let mut job = run("--topology torus:4x4 --hosts-per-switch 64");
    job.arg(Mpi::Mpich.program("mpiexec")).args(["-n", "6"]);
    let ended = Ended::run(job.arg(program).args(["neighbours", "3000000"]));
    assert_eq!(ended.stats["hosts"].as_array().unwrap().len(), 1024);
    ended.assert_carried(6 * 4 * 3_000_000);
    assert!(ended.printed("peak").parse::<u64>().unwrap() < 512 << 10);
}

#[test]
fn limit_on_files_that_is_too_low_is_named_with_the_least_that_works() {
    let mut job = run("-n 4");
    job.arg(traffic(Mpi::Mpich));
    let mut refused = Job::start(&mut under_limits("-f 10000", &job));
    assert_eq!(refused.wait(), Some(2));
    let error = refused.read("stderr");
    let (_, rest) = (error.split_once("`ulimit -f` has to allow files of ")).expect(&error);
    let least = rest.split(' ').next().unwrap();
    Ended::run(&mut under_limits(&format!("-f {least}"), &job)).assert_carried(128 << 10);
}

#[test]
fn open_mpi_starts_without_reading_the_kernels_symbols() {
    let mut job = run("");
    job.arg(Mpi::OpenMpi.program("mpiexec")).args(["-n", "2"]);
    job.args("strace -qq -A -o opened -e trace=openat".split(' '));
    let ended = Ended::run(job.arg(traffic(Mpi::OpenMpi)));
    ended.assert_carried(128 << 10);
    let opened = ended.job.read("opened");
    assert!(opened.contains("libpioneer_fi.so") && !opened.contains("kallsyms"));
}

#[test]
fn mpich_gets_flat_collectives_only_on_crowded_cores_and_unless_the_user_has_chosen() {
    let status = procfs::process::Process::myself()
        .unwrap()
        .status()
        .unwrap();
    let core = status.cpus_allowed_list.unwrap()[0].0.to_string();
    let algorithms = |ranks: usize| {
        let mut job = run(&format!("-n {ranks}"));
        let show = "echo chosen $MPIR_CVAR_BCAST_INTRA_ALGORITHM \
                    $MPIR_CVAR_ALLTOALL_INTRA_ALGORITHM; exec $0";
        job.args(["sh", "-c", show]).arg(traffic(Mpi::Mpich));
        let mut job = wrapped(&["taskset", "--cpu-list", &core], &job);
        let ended = Ended::run(job.env("MPIR_CVAR_BCAST_INTRA_ALGORITHM", "binomial"));
        assert!(ranks == 1 || ended.count("payload_bytes") >= 128 << 10);
        ended.printed("chosen")
    };
    assert_eq!([1, 3].map(algorithms), ["binomial", "binomial scattered"]);
}

fn waiting_thread_sleeps_only_while_it_is_alone(mpi: Mpi) {
    let program = mpi.compile("programs/waiting_thread.c");
    Ended::run(run("-n 2").arg(program)).assert_carried(8);
}

fn long_messages_arrive_whole_with_every_way_of_copying(mpi: Mpi) {
    for (way, options) in [("always", ""), ("always", "--lanes 1"), ("never", "")] {
        let mut job = run(&format!("-n 4 --topology ring:2 {options}"));
        job.env("PIONEER_SINGLE_COPY", way);
        job.arg(mpi.compile("programs/exchange.c"));
        let ended = Ended::run(job.args(["3", "20000", "100001", "1500000"]));
        ended.assert_carried_the_exchange();
        ended.assert_untroubled();
    }
}
