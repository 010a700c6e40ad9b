//! The guest's files, and QEMU's command line.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pioneer_protocol::pci::{DEVICE_ID, VENDOR_ID};
use serde_json::json;

use super::port::{CONTROL_PORT, INPUT_PORT};
use crate::programs;

/// Each function needs a slot of its own, or it would share its IOMMU group. The last is the chipset's.
const FIRST_SLOT: usize = 7;
pub(super) const MOST_FUNCTIONS: usize = 31 - FIRST_SLOT;
/// The name under which the guest mounts the working folder.
pub(super) const WORKING_FOLDER_TAG: &str = "work";

const PATH_VARIABLE: &str = "PIONEER_GUEST";
const LIBRARIES: &str = "qemu/usr/lib/x86_64-linux-gnu";
const PROGRAM: &str = "qemu/usr/bin/qemu-system-x86_64";
/// QEMU gives up on a function for good if one answer takes longer, as after Ctrl-Z.
const ANSWER_TIMEOUT_MS: u32 = 3_600_000;

/// The address in the guest of the function for `host`.
pub(super) fn address(host: usize) -> String {
    format!("0000:00:{:02x}.0", FIRST_SLOT + host)
}

/// The folder that `cargo xtask guest` fills.
pub(crate) struct Qemu(PathBuf);

impl Qemu {
    /// The one that `PIONEER_GUEST` names, or else the one in Cargo's `target`.
    pub(crate) fn find() -> Result<Self> {
        let folder = match env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
            Some(named) => std::path::absolute(named)?,
            None => {
                let program = super::this_program()?;
                program.ancestors().nth(2).unwrap_or(&program).join("guest")
            }
        };
        for part in [PROGRAM, "vmlinux", "initrd"].map(|part| folder.join(part)) {
            ensure!(
                part.exists(),
                "{} is missing; run `cargo xtask guest`, and for an installed pioneer set \
                 {PATH_VARIABLE} to the folder that it fills",
                part.display()
            );
        }
        Ok(Self(folder))
    }

    /// Runs QEMU to see that it has the device. Gives a line for `pioneer doctor`.
    pub(crate) fn check(&self) -> Result<String> {
        let folder = self.0.display();
        let help = programs::output(self.program().args(["-device", "vfio-user-pci,help"]));
        ensure!(
            help.is_some_and(|help| help.contains("socket")),
            "the QEMU in {folder} does not run, or lacks vfio-user-pci; remove that folder, and \
             run `cargo xtask guest`"
        );
        Ok(format!("for `--nic pci`, in {folder}"))
    }

    /// Its standard input must be the socket of the control port, and its output that of the input port.
    pub(super) fn command(
        &self,
        mebibytes: u32,
        functions: &[PathBuf],
        job_folder: &Path,
        console: &Path,
    ) -> Result<Command> {
        let mut qemu = self.program();
        // Debian's kernel has VFIO only behind an IOMMU, and QEMU tells a function of its mappings
        // only in caching mode.
        let machine = format!(
            "-accel tcg -cpu max -smp 1 -machine q35,memory-backend=ram -m {mebibytes}M \
             -object memory-backend-memfd,id=ram,size={mebibytes}M,share=on \
             -nodefaults -no-user-config -nic none -display none -no-reboot \
             -device intel-iommu,intremap=on,caching-mode=on,aw-bits=48 -device virtio-serial-pci"
        );
        qemu.args(machine.split(' '));
        for (descriptor, name) in [CONTROL_PORT, INPUT_PORT].into_iter().enumerate() {
            qemu.args(["-chardev", &format!("socket,id={name},fd={descriptor}")]);
            qemu.args([
                "-device",
                &format!("virtserialport,chardev={name},name={name}"),
            ]);
        }
        for (tag, path) in [("root", "/"), (WORKING_FOLDER_TAG, ".")] {
            let share = "security_model=none,multidevs=remap";
            qemu.args([
                "-virtfs",
                &format!("local,path={path},mount_tag={tag},{share}"),
            ]);
        }
        for (host, socket) in functions.iter().enumerate() {
            let path = socket.to_str().with_context(|| {
                format!(
                    "QEMU cannot use {}; set TMPDIR to a path in UTF-8",
                    socket.display()
                )
            })?;
            let device = json!({
                "driver": "vfio-user-pci",
                "socket": { "type": "unix", "path": path },
                "addr": format!("{:x}.0", FIRST_SLOT + host),
                "x-msg-timeout": ANSWER_TIMEOUT_MS,
            });
            qemu.args(["-device", &device.to_string()]);
        }
        let folder = job_folder.as_os_str().as_encoded_bytes().iter();
        let folder: String = folder.map(|byte| format!("\\{byte:03o}")).collect();
        let options = "console=ttyS0 quiet panic=-1 intel_iommu=on iommu=pt mitigations=off";
        let for_init = format!("vendor={VENDOR_ID:04x} device={DEVICE_ID:04x} folder={folder}");
        qemu.args(["-append", &format!("{options} {for_init}")]);
        qemu.arg("-serial");
        qemu.arg(OsString::from_iter(["file:".as_ref(), console.as_os_str()]));
        for (option, part) in [
            ("-L", "qemu/usr/share/qemu"),
            ("-L", "qemu/usr/share/seabios"),
            ("-kernel", "vmlinux"),
            ("-initrd", "initrd"),
        ] {
            qemu.arg(option).arg(self.0.join(part));
        }
        Ok(qemu)
    }

    /// QEMU comes with its own C library, so none of the user's settings for the loader may apply.
    fn program(&self) -> Command {
        let libraries = self.0.join(LIBRARIES);
        let mut qemu = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        qemu.env_clear()
            .env("QEMU_MODULE_DIR", libraries.join("qemu"));
        qemu.arg("--library-path")
            .arg(libraries)
            .arg(self.0.join(PROGRAM));
        qemu
    }
}
