//! `pioneer fabric discover`: asks the switches how they are cabled.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use pioneer_fabric::discovery::{Map, MappedSwitch, discover};
use pioneer_fabric::files::{self, LoadOptions};
use pioneer_fabric::managed::{Boards, Config};
use pioneer_fabric::{End, SwitchId};
use pioneer_protocol::management::PortReport;
use pioneer_rig::{LiveNetwork, RigMapper};

/// Long enough for QEMU to start on a busy machine.
const LINKS_UP_WITHIN: Duration = Duration::from_secs(30);

/// Map the cabling of switch boards with management frames, and print it as a topology
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer fabric discover --boards rig.toml > lab.toml
  pioneer fabric discover --boards qemu --topology ring:3 --counters")]
pub(crate) struct Args {
    /// A rig file, or qemu, renode or relay for boards that are started for the purpose
    #[arg(long, value_name = "B")]
    boards: Boards,
    /// The cables for this machine to lay, of which the mapper is told nothing [default: every
    /// serial port of the rig file is a host]
    #[arg(long, value_name = "T")]
    topology: Option<PathBuf>,
    /// The hosts on each switch of a built-in topology
    #[arg(long, value_name = "K", requires = "topology")]
    hosts_per_switch: Option<usize>,
    /// Print the counters of every switch and port instead
    #[arg(long)]
    counters: bool,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let map = match (&args.boards, &args.topology) {
        (Boards::Crosspoint, _) => {
            bail!(
                "crosspoint boards carry no management frames: use relay, qemu, renode or a rig file"
            )
        }
        (_, Some(topology)) => map_network(&args, topology)?,
        (Boards::Rig(rig_file), None) => map_rig(rig_file)?,
        (boards, None) => bail!("--boards {boards} has no cables yet: add --topology"),
    };
    warn_of_namesakes(&map);
    let mut out = io::stdout().lock();
    for (id, switch) in map.topology().switch_ids().zip(map.switches()) {
        if args.counters {
            write_counters(&mut out, &map, id, switch)?;
        } else {
            writeln!(out, "# {}", headline(switch))?;
        }
    }
    if !args.counters {
        write!(out, "{}", files::to_toml(map.topology()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn map_rig(rig_file: &Path) -> Result<Map> {
    let mut mapper = RigMapper::connect(rig_file)?;
    for mistake in mapper.wiring_mistakes()? {
        note!("warning: {mistake}");
    }
    Ok(mapper.map()?)
}

fn map_network(args: &Args, topology: &Path) -> Result<Map> {
    let mut options = LoadOptions::default();
    options.hosts_per_switch = args.hosts_per_switch;
    let mut config = Config::new(files::load(topology, &options)?);
    config.boards = args.boards.clone();
    let mut live = LiveNetwork::start(config)?;
    if !live.run_until(LINKS_UP_WITHIN, |network| network.control().all_up())? {
        note!("warning: some links have not come up");
    }
    Ok(discover(&mut live)?)
}

fn warn_of_namesakes(map: &Map) {
    let pairs = map.topology().switches().windows(2);
    let namesakes = pairs.filter(|pair| pair[0].name() == pair[1].name());
    for name in namesakes
        .map(|pair| pair[0].name())
        .collect::<BTreeSet<_>>()
    {
        note!(
            "warning: several boards are named {name}; give each its own name with \
             `pioneer flash --name` before running a job"
        );
    }
}

fn headline(switch: &MappedSwitch) -> String {
    let identity = &switch.identity;
    format!(
        "{}: firmware {}, {} ports, {} lanes",
        identity.name.escape_debug(),
        identity.firmware,
        identity.ports,
        identity.lanes
    )
}

fn write_counters(
    out: &mut impl Write,
    map: &Map,
    id: SwitchId,
    switch: &MappedSwitch,
) -> io::Result<()> {
    let (router, relay) = (&switch.router, &switch.relay);
    writeln!(out, "{}", headline(switch))?;
    writeln!(
        out,
        "  {} tokens, {} granted, {} waited, {} revoked, {} refused; {} frames relayed",
        router.tokens, router.granted, router.waited, router.revoked, router.refused, relay.frames
    )?;
    write!(out, "  port  {:12}", "leads to")?;
    for (title, _) in columns(&PortReport::default()) {
        write!(out, " {title:>10}")?;
    }
    for report in &switch.ports {
        let peer = map.topology().peer(End::new(id, report.port));
        let peer = peer.map_or("-".to_owned(), |end| {
            format!("{}:{}", map.topology().node(end.node).name(), end.port)
        });
        write!(out, "\n  {:4}  {peer:12}", report.port.0)?;
        for (_, count) in columns(report) {
            write!(out, " {count:>10}")?;
        }
    }
    writeln!(out)
}

fn columns(PortReport { link, .. }: &PortReport) -> [(&'static str, u64); 7] {
    [
        ("bytes in", link.bytes_received),
        ("bytes out", link.bytes_sent),
        ("frames in", link.frames_received),
        ("frames out", link.frames_sent),
        ("resent", link.retransmits),
        ("damaged", link.damaged),
        ("downs", link.downs),
    ]
}
