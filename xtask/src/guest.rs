//! The guest of `pioneer run --nic pci`: QEMU, a kernel and an initial file system, from Debian.
//!
//! apt runs with a state of its own and only downloads, because this QEMU needs a newer C library
//! than the machine may have.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::languages::sources;
use crate::shell::{self, cargo, output, run};

/// Only the backports have a QEMU with `vfio-user-pci`. They move on, so no version is named.
const QEMU_SUITES: [&str; 2] = ["trixie-backports", "trixie"];
const KERNEL_SUITE: &str = "bookworm";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// Each after those that it needs.
const MODULES: &str = "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci \
    virtio_console netfs fscache 9pnet 9pnet_virtio 9p irqbypass vfio vfio_iommu_type1 vfio_virqfd \
    vfio-pci-core vfio-pci";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Then run MPICH and Open MPI in the guest, or only the tests with this in their names
    #[arg(long, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    test: Option<String>,
}

pub(crate) fn run_task(args: &Args) -> Result<()> {
    let guest = shell::folder("guest")?;
    install(&guest)?;
    println!("The guest is in {}", guest.display());
    let Some(filter) = &args.test else {
        return Ok(());
    };
    for mpi in [crate::setup::Mpi::Mpich, crate::setup::Mpi::OpenMpi] {
        mpi.install()?;
    }
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--test", "cli"]);
    // A guest takes a core, and its functions another.
    tests.args(["--", "--ignored", "--test-threads=1"]);
    run(tests.arg(format!("guest::{filter}")))
}

/// Fetches what is missing. Each part is moved into place whole.
fn install(guest: &Path) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the guest runs this machine's programs, and is built only for x86-64"
    );
    let scratch = tempfile::tempdir_in(guest)?;
    let scratch = scratch.path();
    if !guest.join("qemu").exists() {
        let apt = Apt::update(scratch.join("qemu"), &QEMU_SUITES)?;
        let options = ["--download-only", "--no-install-recommends", "--yes"];
        let wanted = ["--target-release", QEMU_SUITES[0], "qemu-system-x86"];
        run(apt
            .command("apt-get")
            .arg("install")
            .args(options)
            .args(wanted))?;
        fs::rename(apt.unpack()?, guest.join("qemu"))?;
    }
    let init = init_script();
    let is_current = fs::read_to_string(guest.join("init")).is_ok_and(|found| found == init);
    if !(is_current && guest.join("vmlinux").exists() && guest.join("initrd").exists()) {
        let apt = Apt::update(scratch.join("linux"), &[KERNEL_SUITE])?;
        let needs = output(
            apt.command("apt-cache")
                .args(["depends", "linux-image-amd64"]),
        )?;
        let kernel = needs
            .split_whitespace()
            .skip_while(|word| *word != "Depends:")
            .nth(1);
        let kernel = kernel.context("linux-image-amd64 names no kernel")?;
        run(apt
            .command("apt-get")
            .args(["download", kernel, "busybox-static"]))?;
        let (files, version) = (apt.unpack()?, kernel.trim_start_matches("linux-image-"));
        decompress(
            &files.join(format!("boot/vmlinuz-{version}")),
            &guest.join("vmlinux"),
        )?;
        pack_initrd(
            &files,
            &scratch.join("initrd"),
            &init,
            &guest.join("initrd"),
        )?;
        fs::write(guest.join("init"), init)?;
    }
    Ok(())
}

/// It gives `vfio-pci` the functions, and hands over to the host's own `pioneer`. The kernel's
/// command line has their IDs, and the job's folder with escapes for `printf`.
fn init_script() -> String {
    format!(
        r#"#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in {MODULES}; do insmod "/$module.ko"; done
mkdir /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose root /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm /host/dev/pts
mount -t tmpfs shm /host/dev/shm
mount -t devpts pts /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
echo "$vendor $device" > /host/sys/bus/pci/drivers/vfio-pci/new_id
ip link set lo up
hostname localhost
folder=$(printf "$folder")
env -i /bin/chroot /host "$folder/pioneer" guest agent "$folder"
"#
    )
}

/// A kernel that need not unpack itself boots in half the time.
fn decompress(vmlinuz: &Path, vmlinux: &Path) -> Result<()> {
    let bytes = fs::read(vmlinuz).with_context(|| format!("cannot read {}", vmlinuz.display()))?;
    let start = bytes.windows(XZ_MAGIC.len()).position(|at| at == XZ_MAGIC);
    let start = start.context("the kernel is not compressed with xz")?;
    fs::write(vmlinuz, &bytes[start..])?;
    let mut xz = Command::new("xz");
    xz.args(["--decompress", "--single-stream"]);
    run(xz
        .stdin(File::open(vmlinuz)?)
        .stdout(File::create(vmlinux)?))
}

fn pack_initrd(files: &Path, root: &Path, init: &str, initrd: &Path) -> Result<()> {
    fs::create_dir_all(root.join("bin"))?;
    let busybox = root.join("bin/busybox");
    fs::copy(files.join("bin/busybox"), &busybox)?;
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), PermissionsExt::from_mode(0o755))?;
    let modules = sources(&files.join("lib/modules"), "ko")?;
    for name in MODULES.split(' ').map(|module| format!("{module}.ko")) {
        let module = modules.iter().find(|path| path.ends_with(&name));
        let module = module.with_context(|| format!("the kernel has no module {name}"))?;
        fs::copy(module, root.join(name))?;
    }
    let mut pack = Command::new(busybox);
    pack.args([
        "sh",
        "-c",
        "bin/busybox find . | bin/busybox cpio -o -H newc",
    ]);
    run(pack.current_dir(root).stdout(File::create(initrd)?))
}

/// apt, with lists and downloads in a folder of their own, and nothing taken for installed.
struct Apt(PathBuf);

impl Apt {
    fn update(folder: PathBuf, suites: &[&str]) -> Result<Self> {
        for part in ["lists/partial", "cache/archives/partial", "none"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let mirror = mirror()?;
        let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(
            folder.join("sources.list"),
            String::from_iter(suites.iter().map(source)),
        )?;
        fs::write(folder.join("status"), "")?;
        let at = folder.display();
        let settings = format!(
            r#"Dir::Etc {{ sourcelist "{at}/sources.list"; sourceparts "{at}/none"; }};
            Dir::Etc {{ preferences "{at}/status"; preferencesparts "{at}/none"; }};
            Dir::State {{ lists "{at}/lists"; status "{at}/status"; }};
            Dir::Cache "{at}/cache";
            Acquire::Languages "none";
            APT::Sandbox::User "root";
            Debug::NoLocking "true";
#clear APT::Default-Release;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear Acquire::IndexTargets::deb::DEP-11;
"#
        );
        fs::write(folder.join("apt.conf"), settings)?;
        let apt = Self(folder);
        eprintln!("Fetching packages of Debian {}", suites[0]);
        run(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-qq").arg("-c").arg(self.0.join("apt.conf"));
        command.current_dir(self.0.join("cache/archives"));
        command.env("LC_ALL", "C");
        command
    }

    /// Unpacks every download into one folder, and gives that.
    fn unpack(&self) -> Result<PathBuf> {
        let files = self.0.join("files");
        for package in sources(&self.0.join("cache/archives"), "deb")? {
            run(Command::new("dpkg-deb")
                .arg("--extract")
                .arg(package)
                .arg(&files))?;
        }
        Ok(files)
    }
}

/// The Debian mirror that this machine's own apt uses.
fn mirror() -> Result<String> {
    const NEED: &str = "the guest comes from Debian, so this needs apt with a Debian mirror among \
        its sources, after `apt-get update`";
    let query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let mirrors = output(Command::new("apt-get").args(query)).context(NEED)?;
    Ok(mirrors.lines().next().context(NEED)?.into())
}
