//! A real Slurm with the nodes n1 to n3, in namespaces that nothing outside can reach.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::job::Job;

/// A node is a network namespace, with a name and a `TMPDIR` of its own. Everything ends with this
/// shell, which is the first process of its namespace.
const START: &str = r#"
    mount -t tmpfs tmpfs /run
    mkdir /run/netns /run/state /run/scratch
    mount --bind hosts /etc/hosts
    hostname login
    ip link set lo up
    ip link add lan up type bridge
    ip address add 10.9.0.254/24 dev lan
    install -m 600 <(head -c 64 /dev/urandom) munge.key
    munged --force --socket=/run/munge.socket --key-file="$PWD/munge.key" \
        --pid-file=/run/munge.pid --seed-file=/run/munge.seed --log-file="$PWD/munge.log"
    slurmctld
    for number in 1 2 3; do
        node=n$number
        ip netns add $node
        ip link add to-$node up master lan type veth peer name eth0 netns $node
        ip netns exec $node unshare --uts bash -ec "
            hostname $node
            ip link set lo up
            ip link set eth0 up
            ip address add 10.9.0.$number/24 dev eth0
            mount -t tmpfs tmpfs /run/scratch
            sed 's/.* $node\$/127.0.1.1 $node/' hosts > hosts.$node
            [ $node != n2 ] || mount --bind hosts.$node /etc/hosts
            slurmd -N $node"
    done
    until [ "$(sinfo --noheader --states=idle --format=%D)" = 3 ]; do
        [ $SECONDS -lt 100 ]
        sleep 0.1
    done
    echo ready
    read -r || true"#;

/// On n2, as on a default Debian, the node's own name leads to a loopback address instead.
const HOSTS: &str =
    "127.0.0.1 localhost\n10.9.0.254 login\n10.9.0.1 n1\n10.9.0.2 n2\n10.9.0.3 n3\n";

/// FOLDER stands for the cluster's folder.
const CONFIG: &str = "ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=FOLDER/slurmctld.log
SlurmdLogFile=FOLDER/slurmd-%n.log
TmpFS=/run/scratch
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MessageTimeout=60
NodeName=n[1-3] CPUs=4
PartitionName=all Nodes=ALL Default=YES
";

pub(crate) struct Slurm {
    holder: Child,
    /// Holds the configuration and the daemons' logs.
    pub(crate) folder: TempDir,
}

impl Slurm {
    pub(crate) fn start() -> Self {
        Self::start_with("", &[])
    }

    /// With more lines of `slurm.conf`, and `files` beside it, such as a `topology.conf`.
    pub(crate) fn start_with(settings: &str, files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new_in("/tmp").unwrap();
        let config = CONFIG.replace("FOLDER", folder.path().to_str().unwrap()) + settings;
        let own = [
            ("slurm.conf", config.as_str()),
            ("hosts", HOSTS),
            // The plugin for version 2 would ask systemd for a scope.
            ("cgroup.conf", "CgroupPlugin=cgroup/v1\n"),
        ];
        for (name, text) in own.iter().chain(files) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut unshare = Command::new("unshare");
        if !geteuid().is_root() {
            // Slurm sets its tasks' groups, which takes the user's range in /etc/subgid.
            unshare.args(["--map-root-user", "--map-auto"]);
        }
        unshare.args([
            "--net",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--mount-proc",
        ]);
        unshare.args(["--kill-child", "bash", "-ec", START]);
        unshare.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin:/sbin");
        unshare.env("SLURM_CONF", folder.path().join("slurm.conf"));
        unshare.current_dir(&folder);
        let holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut slurm = Self {
            holder: holder.unwrap(),
            folder,
        };
        let ready = BufReader::new(slurm.holder.stdout.take().unwrap())
            .lines()
            .next();
        assert!(
            ready.is_some(),
            "Slurm did not start; it needs `cargo xtask setup`, and namespaces: {:?}",
            fs::read_to_string(slurm.folder.path().join("slurmctld.log"))
        );
        slurm
    }

    /// Starts a shell script on the login node, in a folder that all nodes share. `pioneer` is on
    /// its PATH.
    pub(crate) fn shell(&self, script: &str) -> Job {
        let (folder, holder) = (TempDir::new_in("/tmp").unwrap(), self.holder.id());
        let mut enter = Command::new("nsenter");
        if !geteuid().is_root() {
            enter.args(["--user", "--preserve-credentials"]);
        }
        enter.args([
            "--target",
            &holder.to_string(),
            "--net",
            "--mount",
            "--uts",
            "--ipc",
        ]);
        enter.arg(format!("--pid=/proc/{holder}/ns/pid_for_children"));
        enter.args(["env", "--chdir"]).arg(folder.path());
        enter.args(["TMPDIR=/run/scratch", "bash", "-ec", script]);
        let (programs, _) = env!("CARGO_BIN_EXE_pioneer").rsplit_once('/').unwrap();
        enter.env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()));
        enter.env("SLURM_CONF", self.folder.path().join("slurm.conf"));
        Job::start_in(folder, &mut enter)
    }

    /// Runs a script to its end, and checks that it succeeds.
    pub(crate) fn run(&self, script: &str) -> Job {
        let mut job = self.shell(script);
        assert_eq!(job.wait(), Some(0), "{script}\n{}", job.read("stderr"));
        job
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // This closes the shell's input.
        let _ = self.holder.wait();
    }
}
