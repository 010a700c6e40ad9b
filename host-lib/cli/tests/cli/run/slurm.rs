//! Jobs under a real Slurm.

use serde_json::Value;

use super::control::link;
use crate::support::Mpi;
use crate::support::job::{Job, traffic, wait_until};
use crate::support::slurm::Slurm;

/// Each MPI, with the plugin by which `srun` starts it.
const PLUGINS: [(Mpi, &str); 2] = [(Mpi::Mpich, "pmi2"), (Mpi::OpenMpi, "pmix")];

/// `traffic.c`, behind a shell that first adds the rank's node to the file `nodes`.
fn traced(mpi: Mpi) -> String {
    let program = traffic(mpi);
    format!("sh -c 'hostname >> nodes; exec {}'", program.display())
}

fn sorted_words(text: &str) -> String {
    let mut words: Vec<_> = text.split_whitespace().collect();
    words.sort_unstable();
    words.join(" ")
}

/// The hosts of each machine, all of which must have been delivered the program's messages.
fn hosts_with_traffic(job: &Job) -> Vec<Vec<u64>> {
    let of_machine = |machine| {
        let stats = job.read(&format!("stats.machine{machine}.json"));
        let stats: Value = serde_json::from_str(&stats).unwrap();
        assert_eq!(stats["reroutes"], 0);
        let hosts = stats["hosts"].as_array().unwrap().iter().map(|host| {
            assert!(host["payload_bytes"].as_u64() >= Some(64 << 10), "{host}");
            host["host"].as_u64().unwrap()
        });
        hosts.collect()
    };
    (0..3).map(of_machine).collect()
}

#[test]
fn run_inside_salloc_or_sbatch_uses_the_allocation() {
    let slurm = Slurm::start();
    for (mpi, _) in PLUGINS {
        let run = format!("pioneer run -n 6 --stats stats.json -- {}", traced(mpi));
        for (script, nodes) in [
            (format!("salloc -N 3 -n 6 {run}"), "n1 n1 n1 n1 n2 n3"),
            (
                // `sbatch --wait` looks only every few seconds.
                format!(
                    "sbatch -Q -N 3 -o stdout --wrap \"{run}; echo \\$? > status\"
                     until [ -s status ]; do sleep 0.1; done; exit $(cat status)"
                ),
                "n1 n1 n2 n2 n3 n3",
            ),
        ] {
            let job = slurm.run(&script);
            assert!(job.read("stdout").contains("6 ranks agree\n"));
            assert_eq!(sorted_words(&job.read("nodes")), nodes);
            let stats = job.stats();
            assert_eq!(stats["hosts"].as_array().unwrap().len(), 6);
            let cable = link(&stats, "s1", "s2");
            assert_eq!(cable["medium"], "tcp");
            assert!(cable["bytes"].as_u64() >= Some(64 << 10), "{cable}");
        }
    }
}

#[test]
fn ranks_with_no_mpi_leave_the_login_node_but_a_task_keeps_its_job_to_itself() {
    let slurm = Slurm::start();
    for (script, nodes) in [
        ("salloc -w n3 pioneer run -n 2 hostname", "n3 n3"),
        ("salloc -N 3 pioneer run -n 4 hostname", "n1 n1 n2 n3"),
        ("salloc -N 3 pioneer run -n 2 hostname", "n1 n2"),
        ("srun -N 2 pioneer run -n 2 hostname", "n1 n1 n2 n2"),
    ] {
        assert_eq!(sorted_words(&slurm.run(script).read("stdout")), nodes);
    }
}

#[test]
fn join_under_srun_needs_no_option_whatever_the_placement() {
    let slurm = Slurm::start();
    let placements: [(&str, &str, [&[u64]; 3]); 4] = [
        ("-N 3", "", [&[0, 1, 2, 3], &[4], &[5]]),
        (
            "-N 3 --ntasks-per-node 2 -m cyclic",
            "",
            [&[0, 3], &[1, 4], &[2, 5]],
        ),
        (
            "-m arbitrary -w n3,n1,n1,n2,n3,n1",
            "",
            [&[1, 2, 5], &[3], &[0, 4]],
        ),
        (
            "-N 3",
            "--topology ring:3 --machines '10.9.0.[3,1-2]'",
            [&[5], &[0, 1, 2, 3], &[4]],
        ),
    ];
    for (mpi, plugin) in PLUGINS {
        for (placement, options, hosts) in placements {
            let job = slurm.run(&format!(
                "srun -n 6 {placement} --mpi={plugin} pioneer join --stats stats.json {options} -- {}",
                traffic(mpi).display()
            ));
            assert_eq!(job.read("stdout"), "6 ranks agree\n");
            assert_eq!(hosts_with_traffic(&job), hosts, "{mpi:?} {placement}");
        }
        let program = traffic(mpi);
        let mut job = slurm.shell(&format!("srun -N 2 pioneer join -- {}", program.display()));
        assert_eq!(job.wait(), Some(2));
        assert!(job.read("stderr").contains(&format!("srun --mpi={plugin}")));
    }
}

#[test]
fn two_steps_share_their_nodes_with_no_port_chosen() {
    let slurm = Slurm::start();
    let mut jobs = PLUGINS.map(|(mpi, plugin)| {
        slurm.shell(&format!(
            "srun -N 3 --ntasks-per-node 2 --mpi={plugin} pioneer join --stats stats.json -- {} stop",
            traffic(mpi).display()
        ))
    });
    for job in &jobs {
        wait_until("both jobs run", || {
            job.folder.path().join("rank5.pid").exists()
        });
    }
    for job in &mut jobs {
        std::fs::write(job.folder.path().join("stop"), "").unwrap();
        assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
        assert_eq!(hosts_with_traffic(job), [[0, 1], [2, 3], [4, 5]]);
    }
}

#[test]
fn each_step_gets_a_random_key_that_only_munge_carries() {
    let slurm = Slurm::start();
    // A wrapper keeps a copy of what each credential held.
    let job = slurm.run(
        r#"mkdir bin
        printf '#!/bin/sh\n%s "$@" | tee -a %s\n' "$(command -v unmunge)" "$PWD/read" > bin/unmunge
        chmod +x bin/unmunge
        for step in 1 2; do PATH=$PWD/bin:$PATH srun -N 2 pioneer join -- env; echo >> read; done"#,
    );
    let read = job.read("read");
    let keys: Vec<_> = read.lines().filter(|line| line.len() == 64).collect();
    assert!(keys.len() == 2 && keys[0] != keys[1], "{read}");
    assert!(keys.iter().all(|key| !job.read("stdout").contains(key)));
}
