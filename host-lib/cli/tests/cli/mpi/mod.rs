//! MPI programs over the fabric. Every test checks the fabric's counters too, since an MPI that
//! cannot use the provider may quietly use a transport of its own.

/// A module of the same tests under each MPI. Each test is a function that takes the MPI.
macro_rules! under_both_mpis {
    ($($test:ident),* $(,)?) => {
        mod mpich {
            $(#[test] fn $test() { super::$test(super::Mpi::Mpich) })*
        }
        mod open_mpi {
            $(#[test] fn $test() { super::$test(super::Mpi::OpenMpi) })*
        }
    };
}

mod absence;
mod applications;
mod debuggers;
mod exchange;
mod faults;
mod hazards;
mod meetings;
mod provider;
mod scale;
mod system_calls;
mod weather;
mod windows;

use std::process::Command;

use serde_json::Value;

use crate::support::Mpi;
use crate::support::job::Job;

const MIB: u64 = 1 << 20;

/// What a job that succeeded has left.
struct Ended {
    job: Job,
    stats: Value,
}

impl Ended {
    fn run(command: &mut Command) -> Self {
        Self::wait(Job::start(command))
    }

    fn wait(mut job: Job) -> Self {
        let status = job.wait();
        assert_eq!(
            status,
            Some(0),
            "{}{}",
            job.read("stdout"),
            job.read("stderr")
        );
        let stats = job.stats();
        Self { job, stats }
    }

    fn count(&self, counter: &str) -> u64 {
        self.stats[counter].as_u64().unwrap()
    }

    /// The rest of the line of output that starts with `label`.
    fn printed(&self, label: &str) -> String {
        after(label, &self.job.read("stdout"))
    }

    fn assert_carried(&self, bytes: u64) {
        assert!(self.count("payload_bytes") >= bytes, "{}", self.stats);
        assert!(self.count("channels_opened") > 0, "{}", self.stats);
    }

    /// Checks that the fabric delivered what an exchange says it sent: once, and little else.
    fn assert_carried_the_exchange(&self) {
        let bytes: u64 = self.printed("exchanged").parse().unwrap();
        self.assert_carried(bytes);
        let control = self.count("payload_bytes") - bytes;
        assert!(control < bytes / 100 + MIB / 4, "{bytes}: {}", self.stats);
    }

    fn assert_untroubled(&self) {
        for counter in ["setup_timeouts", "rejected_frames", "reroutes"] {
            assert_eq!(self.count(counter), 0, "{counter}");
        }
    }
}

fn after(label: &str, output: &str) -> String {
    let rest = output.lines().find_map(|line| line.strip_prefix(label));
    let rest = rest.unwrap_or_else(|| panic!("no {label:?} in:\n{output}"));
    rest.trim().to_owned()
}

/// Runs a program on its MPI's own transport, with no fabric, and returns its output.
fn on_stock_mpi(mpi: Mpi, ranks: usize, program: &Command) -> String {
    let local = match mpi {
        Mpi::Mpich | Mpi::Intel => "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo",
        Mpi::OpenMpi | Mpi::OpenMpi5 => {
            "--allow-run-as-root --oversubscribe --mca plm isolated --mca oob_tcp_if_include lo \
             --mca pml ob1 --mca btl self,vader"
        }
    };
    let mut launcher = Command::new(mpi.program("mpiexec"));
    launcher.envs([
        ("FI_PROVIDER", "tcp"),
        ("FI_TCP_IFACE", "lo"),
        ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ]);
    launcher.env("OMP_NUM_THREADS", "1");
    launcher
        .args(local.split_whitespace())
        .args(["-n", &ranks.to_string()]);
    let mut job = Job::start(launcher.arg(program.get_program()).args(program.get_args()));
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    job.read("stdout")
}
