//! `pioneer run --nic pci`: the job runs in a guest, where each rank's NIC is a PCI function.
//!
//! ```text
//! pioneer supervise
//! └─ pioneer guest boot           stands for the job: its output, signals and status   (boot.rs)
//!    ├─ pioneer guest function    one for each rank, attached to the fabric
//!    └─ QEMU                      sees this machine's files, and has no network         (qemu.rs)
//!       └─ pioneer guest agent    becomes the user, and supervises the job as usual     (agent.rs)
//! ```

mod agent;
mod boot;
mod port;
pub(crate) mod qemu;

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use pioneer_pci_nic::Function;
use pioneer_protocol::HostId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::qemu::{MOST_FUNCTIONS, Qemu};
use super::launch::Process;

const PLAN_FILE: &str = "guest.json";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Nic {
    /// Shared memory, stepped inside the rank's own calls
    Soft,
    /// An emulated PCI function under vfio-pci, in a guest: slow, and like a card
    Pci,
}

#[derive(clap::Args)]
pub(super) struct NicOptions {
    /// What each rank's NIC is
    #[arg(long, value_enum, default_value = "soft")]
    nic: Nic,
    /// The memory of the guest of --nic pci [default: 1024, and 256 for each rank]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(256..))]
    guest_memory: Option<u32>,
}

impl NicOptions {
    pub(super) fn check_can_be_traced(&self) -> Result<()> {
        ensure!(
            self.nic == Nic::Soft,
            "--trace times the ranks, which --nic pci runs in an emulator; leave one of them out"
        );
        Ok(())
    }

    pub(super) fn check_fits_several_machines(&self) -> Result<()> {
        ensure!(
            self.nic == Nic::Soft && self.guest_memory.is_none(),
            "--nic pci runs its guest on one machine; leave it out, or keep the job to one"
        );
        Ok(())
    }

    /// The guest that a job needs, if any. Without `ranks`, the first hosts each get a function.
    pub(super) fn guest(&self, ranks: Option<usize>, hosts: usize) -> Result<Option<Guest>> {
        if self.nic == Nic::Soft {
            let memory = self.guest_memory;
            ensure!(
                memory.is_none(),
                "--guest-memory is for a guest; give --nic pci too"
            );
            return Ok(None);
        }
        let functions = ranks.unwrap_or(hosts.min(MOST_FUNCTIONS));
        ensure!(
            functions <= MOST_FUNCTIONS,
            "the guest of --nic pci has slots for {MOST_FUNCTIONS} ranks, not {functions}; lower -n"
        );
        Qemu::find().context("--nic pci needs its guest")?;
        Ok(Some(Guest {
            functions,
            mebibytes: self.guest_memory.unwrap_or(1024 + 256 * functions as u32),
        }))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Guest {
    functions: usize,
    mebibytes: u32,
}

impl Guest {
    /// The process that runs `processes` in the guest, for the job that has `folder`.
    pub(super) fn around(self, processes: &[Process], folder: &Path) -> Result<Process> {
        ensure!(
            !folder.starts_with("/dev"),
            "the guest has a /dev of its own, and cannot see {}; set TMPDIR to another place",
            folder.display()
        );
        write_json(&folder.join(PLAN_FILE), &(self, processes))?;
        Ok(Process {
            program: this_program()?.into(),
            arguments: vec!["guest".into(), "boot".into(), folder.into()],
            rank: None,
        })
    }
}

/// The parts of `pioneer run --nic pci`
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Boot {
        folder: PathBuf,
    },
    /// Serve a PCI function on the listening socket that is standard input
    Function {
        host: u32,
        fabric: PathBuf,
    },
    Agent {
        folder: PathBuf,
    },
}

pub(crate) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Boot { folder } => {
            let (guest, processes) = read_json(&folder.join(PLAN_FILE))?;
            boot::run(guest, processes, &folder)
        }
        Command::Function { host, fabric } => {
            let listener = io::stdin().as_fd().try_clone_to_owned()?.into();
            let report = |notice| note!("the PCI function of rank {host} {notice}");
            pioneer_pci_nic::serve(listener, Function::new(fabric, HostId(host)), report)
                .with_context(|| format!("the PCI function of rank {host} has lost its guest"))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Agent { folder } => agent::run(folder),
    }
}

fn this_program() -> Result<PathBuf> {
    env::current_exe().context("cannot find the pioneer program")
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::to_vec(value)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).context("only `pioneer run --nic pci` starts a guest")?;
    Ok(serde_json::from_slice(&bytes)?)
}
