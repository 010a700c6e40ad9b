//! Three machines, each a network namespace that the test makes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::job::{Job, wait_until};

pub(crate) const MACHINES: &str = "10.9.0.1,10.9.0.2,10.9.0.3";

/// A network namespace, which lasts until its holder's input is closed.
pub(crate) struct Namespace(Child);

impl Namespace {
    fn hold(unshare: &mut Command) -> Self {
        unshare.args(["--net", "sh", "-c", "echo made && exec cat"]);
        let mut holder = unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let made = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let namespace = Self(holder);
        assert!(
            made.is_some(),
            "this test needs user and network namespaces"
        );
        namespace
    }

    pub(crate) fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--net", "--preserve-credentials", "--target"]);
        command.arg(self.0.id().to_string());
        command
    }

    pub(crate) fn shell(&self, script: &str) {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        assert!(
            self.enter()
                .args(["bash", "-ec", &script])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Three machines on a bridge, and the login node where the launcher runs.
pub(crate) struct Cluster {
    pub(crate) login: Namespace,
    pub(crate) machines: [Namespace; 3],
    /// A `TMPDIR` for ranks that are started one by one.
    pub(crate) scratch: TempDir,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        let login = Namespace::hold(Command::new("unshare").arg("--map-root-user"));
        login.shell(
            "ip link set lo up; ip link add lan up type bridge
             ip address add 10.9.0.254/24 dev lan",
        );
        let machines = [1, 2, 3].map(|n| {
            let machine = Namespace::hold(login.enter().arg("unshare"));
            let holder = machine.0.id();
            login.shell(&format!(
                "ip link add port{n} up master lan type veth peer name eth0 netns {holder}"
            ));
            machine.shell(&format!(
                "ip link set lo up; ip link set eth0 up; ip address add 10.9.0.{n}/24 dev eth0"
            ));
            machine
        });
        Self {
            login,
            machines,
            scratch: TempDir::new_in("/tmp").unwrap(),
        }
    }

    /// Starts `command` on the login node. Launchers reach the machines through a stand-in for rsh,
    /// which like the real one does not carry the key.
    pub(crate) fn start(&self, command: &Command) -> Job {
        let folder = TempDir::new_in("/tmp").unwrap();
        let [a, b, c] = self.machines.each_ref().map(|machine| machine.0.id());
        let script = format!(
            "#!/bin/sh\ncase $1 in *1) n={a};; *2) n={b};; *3) n={c};; esac; shift\n\
             exec env -u PIONEER_KEY nsenter --net --target $n unshare --uts \
             sh -c \"hostname m$n; $*\"\n"
        );
        let rsh = folder.path().join("rsh");
        // Written here, it could still be open in another test's child, and then cannot be run.
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#]);
        assert!(write.arg(&rsh).arg(script).status().unwrap().success());
        let mut login = self.login.enter();
        login.arg(command.get_program()).args(command.get_args());
        login.envs([("HYDRA_LAUNCHER", "rsh"), ("HYDRA_IFACE", "lan")]);
        login.env("OMPI_MCA_plm_rsh_agent", &rsh);
        Job::start_in(folder, login.env("HYDRA_LAUNCHER_EXEC", rsh))
    }
}

/// The counters of the running fabric process that has `switch`, with its id.
pub(crate) fn fabric_of(job: &Job, switch: &str) -> Option<(String, Value)> {
    fs::read_dir(job.scratch()).unwrap().find_map(|folder| {
        let name = folder.ok()?.file_name().into_string().ok()?;
        let id = name.strip_prefix("pioneer-job-")?.split('-').next()?;
        let output = job
            .neighbour(&format!("top --json --job {id}"))
            .output()
            .ok()?;
        let stats: Value = serde_json::from_slice(&output.stdout).ok()?;
        (stats["switches"][0]["name"] == switch).then(|| (id.to_owned(), stats))
    })
}

pub(crate) fn wait_at(job: &Job, switch: &str, what: &str, holds: impl Fn(&Value) -> bool) {
    wait_until(what, || {
        fabric_of(job, switch).is_some_and(|(_, stats)| holds(&stats))
    });
}
