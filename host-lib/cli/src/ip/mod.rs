//! `pioneer ip`: a network interface whose packets cross the fabric.

mod forward;
mod subnet;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use pioneer::communicator::Communicator;
use tun_rs::{DeviceBuilder, SyncDevice};

use self::forward::Forwarder;
use self::subnet::Subnet;
use crate::programs;

/// Give this host a network interface on the fabric, so that any TCP program can use it
///
/// Start it as every rank of a job. Hosts on one machine each need a network namespace.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer run -n 2 -- unshare --map-root-user --net pioneer ip -- \\
      sh -c 'ping -c 3 10.77.0.$((2 - PIONEER_RANK))'
  sudo pioneer run -n 2 --machines node1,node2 -- pioneer ip")]
pub(crate) struct Args {
    /// The hosts' IPv4 network; host 0 has its first address, host 1 the next, and so on
    #[arg(long, value_name = "ADDRESS/BITS", default_value = "10.77.0.0/16")]
    subnet: Subnet,
    /// The interface's name
    #[arg(long, default_value = "pioneer0")]
    name: String,
    /// The longest packet, in bytes
    #[arg(long, default_value_t = 65520, value_parser = clap::value_parser!(u16).range(68..))]
    mtu: u16,
    /// Run this once the interface is up, and end when every host's has [default: run until stopped]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let program = args.command.first();
    program
        .map(|name| programs::require(name.as_ref()))
        .transpose()?;
    let world = pioneer::initialize()?;
    let address = args.subnet.address_of(world.rank(), world.size())?;
    let device = Arc::new(open(&args, address)?);
    let mut forwarder = Forwarder::start(&world, device, args.subnet);
    if args.command.is_empty() {
        note!("host {} is {address} on {}", world.rank(), args.name);
        forwarder.announce_end();
        forwarder.run_until(|_| None::<()>)?;
        unreachable!("only a failure ends the forwarding");
    }
    let ended = start(&args.command, &world, address)?;
    let status = forwarder.run_until(|_| ended.try_recv().ok())??;
    if !status.success() {
        // At once, without delivering what is left: the whole job ends now.
        std::process::exit(programs::exit_code(status).into());
    }
    // The kernel may still hold what the command wrote, so packets flow until all are done.
    forwarder.announce_end();
    forwarder.run_until(|forwarder| forwarder.have_all_ended().then_some(()))?;
    Ok(ExitCode::SUCCESS)
}

fn open(args: &Args, address: Ipv4Addr) -> Result<SyncDevice> {
    const OWN_NAMESPACE: &str = "start it under `unshare --map-root-user --net`";
    let name = &args.name;
    let builder = DeviceBuilder::new().name(name).mtu(args.mtu);
    // The fabric loses and damages nothing, so the kernels may skip checksums and segmentation.
    let builder = builder
        .offload(true)
        .ipv4(address, args.subnet.bits(), None);
    builder.build_sync().map_err(|error| {
        let advice = match (error.kind(), error.raw_os_error().map(Errno::from_raw)) {
            (_, Some(Errno::EACCES)) => {
                "/dev/net/tun is closed to this user; its usual mode is 666".into()
            }
            (ErrorKind::PermissionDenied, _) => {
                format!("that needs CAP_NET_ADMIN; run it as root, or {OWN_NAMESPACE}")
            }
            (ErrorKind::NotFound, _) | (_, Some(Errno::ENODEV)) => {
                "there is no TUN driver; run `modprobe tun`, or give the container /dev/net/tun"
                    .into()
            }
            (ErrorKind::ResourceBusy, _) => {
                format!("it exists already; for hosts that share a machine, {OWN_NAMESPACE}")
            }
            _ => format!("{error}; choose another --name"),
        };
        anyhow!("cannot make the interface {name}: {advice}")
    })
}

/// Starts the command. Its end wakes the forwarder.
fn start(
    command: &[OsString],
    world: &Communicator,
    address: Ipv4Addr,
) -> Result<mpsc::Receiver<std::io::Result<ExitStatus>>> {
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .env("PIONEER_RANK", world.rank().to_string())
        .env("PIONEER_SIZE", world.size().to_string())
        .env("PIONEER_ADDRESS", address.to_string())
        .spawn()
        .with_context(|| format!("cannot start {}", command[0].display()))?;
    let ((sender, ended), waker) = (mpsc::channel(), world.waker());
    thread::spawn(move || {
        let _ = sender.send(child.wait());
        waker.wake();
    });
    Ok(ended)
}
