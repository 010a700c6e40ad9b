//! The guest's side: the same `pioneer`, which the guest's `init` starts on the host's files.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, PipeReader, Write};
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Uid, dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::port::{self, CONTROL_PORT, FromGuest, INPUT_PORT, Stream, ToGuest};
use super::qemu::WORKING_FOLDER_TAG;
use super::{read_json, this_program, write_json};
use crate::folder::{COMPONENT_NAME, Folder, PROVIDER_NAME};
use crate::run::launch::Process;
use crate::run::signals;
use crate::run::supervisor::{Setting, Supervisor};

const JOB_FILE: &str = "guest-job.json";
const PORTS: &str = "/sys/class/virtio-ports";
const PORT_TIMEOUT: Duration = Duration::from_secs(60);
/// The user's limits that the job keeps. Locked memory has none, since the guest is the job's own.
const LIMITS: [Resource; 3] = [Resource::Stack, Resource::Nofile, Resource::Core];

/// Set, by [`Stream`], once the host can no longer write it.
static IS_CLOSED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// The job, and what it would have inherited on the host.
#[derive(Serialize, Deserialize)]
struct Job {
    processes: Vec<Process>,
    environment: Vec<(String, OsString)>,
    directory: OsString,
    user: u32,
    group: u32,
    groups: Vec<u32>,
    umask: u32,
    limits: [(Option<u64>, Option<u64>); LIMITS.len()],
}

/// On the host: leaves in the job's folder what the guest needs. `functions` are their addresses.
pub(super) fn leave_job(folder: &Path, processes: Vec<Process>, functions: &str) -> Result<()> {
    let named = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let job = Job {
        processes,
        environment: named
            .chain([("PIONEER_PCI".into(), functions.into())])
            .collect(),
        directory: env::current_dir()
            .context("the working folder is gone")?
            .into(),
        user: Uid::effective().as_raw(),
        group: Gid::effective().as_raw(),
        groups: unistd::getgroups()?.into_iter().map(Gid::as_raw).collect(),
        umask: umask(Mode::S_IRWXG | Mode::S_IRWXO).bits(),
        limits: LIMITS
            .map(getrlimit)
            .map(|limit| (limit.current, limit.maximum)),
    };
    symlink(this_program()?, folder.join("pioneer"))?;
    write_json(&folder.join(JOB_FILE), &job)
}

pub(super) fn run(folder: PathBuf) -> Result<ExitCode> {
    // First, since this fails on the host, where nothing may be mounted.
    let (control, input) = (open_port(CONTROL_PORT)?, open_port(INPUT_PORT)?);
    let job: Job = read_json(&folder.join(JOB_FILE))?;
    mount_folders(&job, &folder).context("cannot mount the job's folders")?;
    become_user(&job).context("cannot become the user")?;
    let folder = Folder::lock(folder)?;

    let (sender, inputs) = mpsc::channel();
    signals::forward(sender.clone(), |signal| signal)?;
    let from_host = control.try_clone()?;
    thread::spawn(move || {
        for message in port::receive(from_host) {
            match message {
                ToGuest::Signal(signal) => drop(Signal::try_from(signal).map(|it| sender.send(it))),
                ToGuest::Closed(stream) => IS_CLOSED[stream as usize].store(true, Relaxed),
            }
        }
    });
    let control = Mutex::new(control);
    let tell = |message: FromGuest| {
        let port = control.lock().unwrap_or_else(PoisonError::into_inner);
        port::send(&*port, &message)
    };

    let null = File::create("/dev/null")?;
    let outputs = redirect(input)?;
    let status = thread::scope(|scope| {
        for (stream, pipe) in outputs {
            let is_read = move |_: &Vec<u8>| !IS_CLOSED[stream as usize].load(Relaxed);
            let mut pieces = port::chunks(pipe).take_while(is_read);
            scope.spawn(move || pieces.try_for_each(|piece| tell(FromGuest::Wrote(stream, piece))));
        }
        let supervise = || -> Result<u8> {
            let environment = job.environment.iter();
            let environment = environment.map(|(name, value)| (name.as_str(), value.clone()));
            let mut supervisor = Supervisor::spawn(
                &folder,
                &job.processes,
                environment.collect(),
                None,
                Setting::Plain,
            )?;
            tell(FromGuest::Started)?;
            loop {
                if let Some(status) = supervisor.status()? {
                    supervisor.shut_down(folder);
                    return Ok(status);
                }
                match inputs.recv()? {
                    Signal::SIGCHLD => {}
                    signal => supervisor.signal(signal),
                }
            }
        };
        let status = supervise().unwrap_or_else(|error| {
            note!("{error:#}");
            crate::BAD_INPUT
        });
        // The pipes end with their last writer, which is this process.
        dup2_stdout(&null).and(dup2_stderr(&null)).map(|()| status)
    })?;
    unistd::sync();
    tell(FromGuest::Exited(status))?;
    // The host ends the guest, once it has read that.
    loop {
        thread::park();
    }
}

/// The kernel learns of the ports, and then of their names, a little after its driver has loaded.
fn open_port(name: &str) -> Result<File> {
    let deadline = Instant::now() + PORT_TIMEOUT;
    loop {
        let ports = fs::read_dir(PORTS).context("only `pioneer run --nic pci` starts an agent")?;
        for port in ports.flatten() {
            if fs::read_to_string(port.path().join("name")).is_ok_and(|own| own.trim() == name) {
                let device = Path::new("/dev").join(port.file_name());
                return Ok(File::options().read(true).write(true).open(device)?);
            }
        }
        ensure!(Instant::now() < deadline, "the guest has no port {name}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The host's files are cached in the guest, which makes libraries load fast. The working folder is
/// mounted again with no cache, so that each side sees the other's changes at once. The job's folder
/// becomes the guest's own, since sockets and locks do not cross.
fn mount_folders(job: &Job, folder: &Path) -> Result<()> {
    let provider = fs::read(folder.join(PROVIDER_NAME))?;
    let mount_at = |path: &Path, source, kind, options: &str| -> Result<()> {
        fs::create_dir_all(path)?;
        Ok(mount(
            Some(source),
            path,
            Some(kind),
            MsFlags::empty(),
            Some(options),
        )?)
    };
    let uncached = "trans=virtio,version=9p2000.L,msize=512000,cache=mmap";
    mount_at(job.directory.as_ref(), WORKING_FOLDER_TAG, "9p", uncached)?;
    let private = format!("mode=700,uid={},gid={}", job.user, job.group);
    mount_at(folder, "job", "tmpfs", &private)?;
    fs::write(folder.join(PROVIDER_NAME), provider)?;
    symlink(PROVIDER_NAME, folder.join(COMPONENT_NAME))?;
    Ok(env::set_current_dir(&job.directory)?)
}

fn become_user(job: &Job) -> Result<()> {
    for device in fs::read_dir("/dev/vfio")? {
        chown(device?.path(), Some(job.user), None)?;
    }
    let limits = LIMITS.into_iter().zip(job.limits);
    for (resource, (current, maximum)) in limits.chain([(Resource::Memlock, (None, None))]) {
        // The guest's kernel may allow fewer open files than the host's. Its own limit then stays.
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
    umask(Mode::from_bits_truncate(job.umask));
    let groups: Vec<_> = job.groups.iter().copied().map(Gid::from_raw).collect();
    unistd::setgroups(&groups)?;
    unistd::setgid(job.group.into())?;
    Ok(unistd::setuid(job.user.into())?)
}

/// Makes this process's standard streams pipes, for the job to inherit. A port would not do: it
/// cannot be opened a second time, as `/dev/stderr` is.
fn redirect(input: File) -> io::Result<[(Stream, PipeReader); 2]> {
    let ((stdin, mut to_job), (output, stdout), (error, stderr)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    thread::spawn(move || {
        let mut pieces = port::receive(input).take_while(|piece: &Vec<u8>| !piece.is_empty());
        pieces.try_for_each(|piece| to_job.write_all(&piece))
    });
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;
    Ok([(Stream::Output, output), (Stream::Error, error)])
}
