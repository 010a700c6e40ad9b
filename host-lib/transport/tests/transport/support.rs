//! A fabric in the test's process, and hosts whose buffers outlive their operations.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use pioneer::{Completion, Endpoint, Envelope, HostId, Region, Selector};
use pioneer_fabric::Builtin;
use pioneer_runtime::Config;
use pioneer_runtime::Fabric;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct TestFabric {
    pub(crate) fabric: Fabric,
    _folder: TempDir,
}

impl TestFabric {
    pub(crate) fn new(topology: &str, hosts_per_switch: usize) -> Self {
        Self::with(topology, hosts_per_switch, |_| {})
    }

    pub(crate) fn with(
        topology: &str,
        hosts_per_switch: usize,
        adjust: impl FnOnce(&mut Config),
    ) -> Self {
        let shape: Builtin = topology.parse().unwrap();
        let mut config = Config::new(shape.build(Some(hosts_per_switch)).unwrap());
        adjust(&mut config);
        let folder = TempDir::new().unwrap();
        Self {
            fabric: Fabric::start(config, folder.path()).unwrap(),
            _folder: folder,
        }
    }

    pub(crate) fn host(&self, number: u32) -> Host {
        Host::open(self.fabric.socket(), number)
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        (self
            .fabric
            .with_network(move |network| network.set_paused(paused)))
        .unwrap();
    }

    pub(crate) fn spawn_helper(&self) -> Helper {
        spawn_helper(&self.fabric)
    }
}

/// Runs the calling test again in a process of its own, where [`helper_socket`] gives the fabric.
pub(crate) fn spawn_helper(fabric: &Fabric) -> Helper {
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("HELPER_FABRIC", fabric.socket())
        .stdout(Stdio::null())
        .spawn();
    Helper(child.unwrap())
}

pub(crate) fn helper_socket() -> Option<PathBuf> {
    env::var_os("HELPER_FABRIC").map(PathBuf::from)
}

pub(crate) struct Helper(Child);

impl Helper {
    pub(crate) fn stop(&self) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, Signal::STOP).unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped());
    }

    pub(crate) fn resume(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }

    pub(crate) fn succeeds(mut self) -> bool {
        self.0.wait().unwrap().success()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..4099_u64)
        .map(|i| (i * i + i / 7 + seed * 31) as u8)
        .collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

pub(crate) fn tagged(tag: u64) -> Envelope {
    Envelope {
        tag,
        ..Envelope::default()
    }
}

pub(crate) fn from(source: u32, tag: u64) -> Selector {
    Selector {
        source: Some(HostId(source)),
        tag,
        ..Selector::default()
    }
}

/// An endpoint, dropped before the buffers that it was lent.
pub(crate) struct Host {
    pub(crate) endpoint: Endpoint,
    buffers: HashMap<u64, Vec<u8>>,
    done: HashMap<u64, Completion>,
    next_context: u64,
}

impl Host {
    pub(crate) fn open(socket: &Path, number: u32) -> Self {
        Self::on(Endpoint::open_at(socket, HostId(number)).unwrap())
    }

    pub(crate) fn on(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            buffers: HashMap::new(),
            done: HashMap::new(),
            next_context: 1,
        }
    }

    pub(crate) fn lend(&mut self, bytes: Vec<u8>) -> (Region, u64) {
        let context = self.next_context;
        self.next_context += 1;
        let bytes = self.buffers.entry(context).or_insert(bytes);
        // SAFETY: the bytes stay in `buffers`, untouched, until `take` has seen their completion.
        let region = unsafe { Region::from_raw(bytes.as_mut_ptr(), bytes.len()) };
        (region, context)
    }

    pub(crate) fn send(&mut self, to: u32, tag: u64, bytes: Vec<u8>) -> u64 {
        let (region, context) = self.lend(bytes);
        (self.endpoint.send(HostId(to), tagged(tag), region, context)).unwrap();
        context
    }

    pub(crate) fn receive(&mut self, selector: Selector, capacity: usize) -> u64 {
        let (region, context) = self.lend(vec![0; capacity]);
        self.endpoint.receive(selector, region, context).unwrap();
        context
    }

    pub(crate) fn poll(&mut self) {
        while let Some(completion) = self.endpoint.poll() {
            self.done.insert(completion.context, completion);
        }
        self.endpoint.idle();
    }

    pub(crate) fn is_done(&self, context: u64) -> bool {
        self.done.contains_key(&context)
    }

    /// Polls this host and `others` until `context` completes.
    pub(crate) fn take(&mut self, context: u64, others: &mut [&mut Host]) -> (Completion, Vec<u8>) {
        wait_until("a completion", || {
            self.is_done(context) || {
                others.iter_mut().for_each(|other| other.poll());
                self.poll();
                false
            }
        });
        let completion = self.done.remove(&context).unwrap();
        (
            completion,
            self.buffers.remove(&context).unwrap_or_default(),
        )
    }

    /// The bytes of an operation that has to succeed.
    pub(crate) fn finish(&mut self, context: u64, others: &mut [&mut Host]) -> Vec<u8> {
        let (completion, mut bytes) = self.take(context, others);
        assert_eq!(completion.error, None);
        bytes.truncate(completion.status.length);
        bytes
    }
}

/// Moves one checked message.
pub(crate) fn transfer(sender: &mut Host, receiver: &mut Host, length: usize) {
    let (source, destination) = (sender.endpoint.host().0, receiver.endpoint.host().0);
    let receive = receiver.receive(from(source, 77), length);
    let send = sender.send(destination, 77, pattern(source.into(), length));
    assert!(receiver.finish(receive, &mut [sender]) == pattern(source.into(), length));
    sender.finish(send, &mut []);
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
    }
}
