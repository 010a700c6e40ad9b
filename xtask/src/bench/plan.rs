//! What is measured, and what each figure is held against.

use std::fmt;

use crate::setup::Mpi::{self, Mpich, OpenMpi};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// An MPI, set up to use one transport.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Transport {
    /// The name that `--peers` takes.
    pub(super) key: &'static str,
    pub(super) title: &'static str,
    pub(super) mpi: Mpi,
    pub(super) path: Path,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Path {
    /// With these options of `pioneer run`.
    Pioneer(&'static str),
    /// As two machines on loopback, with half the ranks each.
    Machines,
    /// Under `pioneer run`, with `benches/bare_ring.c` in the provider's place.
    Bare,
    /// The MPI alone, with these variables.
    Stock(&'static str),
}

const fn transport(key: &'static str, title: &'static str, mpi: Mpi, path: Path) -> Transport {
    Transport {
        key,
        title,
        mpi,
        path,
    }
}

pub(super) const PIONEER: Transport = transport(
    "pioneer",
    "Pioneer, MPICH",
    Mpich,
    Path::Pioneer("--topology ring:2"),
);
pub(super) const PIONEER_OPEN_MPI: Transport = transport(
    "pioneer-ompi",
    "Pioneer, Open MPI",
    OpenMpi,
    Path::Pioneer("--topology ring:2"),
);
pub(super) const BARE: Transport = transport("bare", "A bare ring, MPICH", Mpich, Path::Bare);
pub(super) const BARE_OPEN_MPI: Transport =
    transport("bare-ompi", "A bare ring, Open MPI", OpenMpi, Path::Bare);
/// The longest message that those carry.
pub(super) const BARE_BYTES: usize = 8 * KIB;
const ONE_SWITCH: Transport = transport(
    "one-switch",
    "Pioneer, one switch",
    Mpich,
    Path::Pioneer(""),
);
const ONE_LANE: Transport = transport(
    "one-lane",
    "Pioneer, one lane",
    Mpich,
    Path::Pioneer("--topology ring:2 --lanes 1"),
);
const RELAY: Transport = transport(
    "relay",
    "Pioneer, relay",
    Mpich,
    Path::Pioneer("--topology ring:2 --boards relay"),
);

pub(super) const MACHINES: Transport =
    transport("machines", "Pioneer, two machines", Mpich, Path::Machines);
pub(super) const MACHINES_OPEN_MPI: Transport = transport(
    "machines-ompi",
    "Pioneer, two machines, Open MPI",
    OpenMpi,
    Path::Machines,
);

const MPICH_SHM: Transport = transport(
    "mpich-shm",
    "MPICH, own shared memory",
    Mpich,
    Path::Stock("MPIR_CVAR_CH4_CMA_ENABLE=0 UCX_TLS=self,sm"),
);
const MPICH_CMA: Transport = transport(
    "mpich-cma",
    "MPICH, own shared memory, single copy",
    Mpich,
    Path::Stock("MPIR_CVAR_CH4_CMA_ENABLE=1 UCX_TLS=self,sm"),
);
const OFI_SHM: Transport = transport(
    "ofi-shm",
    "MPICH, libfabric shm",
    Mpich,
    Path::Stock("MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=shm"),
);
const OFI_SHM_COPY: Transport = transport(
    "ofi-shm-copy",
    "MPICH, libfabric shm, single copy off",
    Mpich,
    Path::Stock(
        "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=shm FI_SHM_DISABLE_CMA=1",
    ),
);
const UCX: Transport = transport(
    "ucx",
    "MPICH, UCX",
    Mpich,
    Path::Stock("MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=self,sm"),
);
pub(super) const TCP: Transport = transport(
    "ofi-tcp",
    "MPICH, libfabric tcp",
    Mpich,
    Path::Stock("MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo"),
);
pub(super) const BTL_TCP: Transport = transport(
    "btl-tcp",
    "Open MPI, btl tcp",
    OpenMpi,
    Path::Stock("OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo"),
);
const VADER: Transport = transport(
    "vader",
    "Open MPI, vader",
    OpenMpi,
    Path::Stock("OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader"),
);
const VADER_COPY: Transport = transport(
    "vader-copy",
    "Open MPI, vader, single copy off",
    OpenMpi,
    Path::Stock(
        "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none",
    ),
);
/// As it starts when it is told nothing, but that its TCP transport stays on loopback.
const UNTUNED: Transport = transport(
    "open-mpi",
    "Open MPI as it comes",
    OpenMpi,
    Path::Stock("OMPI_MCA_btl_tcp_if_include=lo"),
);
/// No transport at all: the `memcpy` test sends nothing that it times.
const ONE_CORE: Transport = transport(
    "memcpy",
    "One core's memcpy",
    Mpich,
    Path::Stock("UCX_TLS=self,sm"),
);
/// Nor does the `wake` test.
const NO_TRANSPORT: Transport =
    transport("futex", "A futex", Mpich, Path::Stock("UCX_TLS=self,sm"));

const MPICH_SHARED_MEMORY: &[&Transport] = &[&MPICH_SHM, &MPICH_CMA, &OFI_SHM, &OFI_SHM_COPY];
pub(super) const OPEN_MPI_OWN: &[&Transport] = &[&VADER, &VADER_COPY];
/// The fastest transports of both MPIs on one machine.
pub(super) const ONE_MACHINE: &[&Transport] = &[&MPICH_SHM, &MPICH_CMA, &UCX, &VADER, &VADER_COPY];

/// The program of a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Program {
    /// A test of `benches/bench.c`, at some message sizes.
    Bench(&'static str, &'static [usize]),
    Weather,
    /// The `latency` example of the Rust communicator.
    Communicator,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bench(test, [size]) => write!(f, "{test}, {size} B"),
            Self::Bench(test, _) => write!(f, "{test} by size"),
            Self::Weather => f.write_str("weather"),
            Self::Communicator => f.write_str("Rust latency"),
        }
    }
}

/// One launch, which gives one figure for each message size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Trial {
    pub(super) transport: &'static Transport,
    pub(super) program: Program,
    pub(super) ranks: usize,
}

impl Trial {
    pub(super) fn unit(&self) -> &'static str {
        match self.program {
            Program::Bench("rate", _) => "M/s",
            Program::Bench("bandwidth" | "memcpy", _) => "GB/s",
            Program::Bench("start", _) | Program::Weather => "s",
            Program::Bench(..) | Program::Communicator => "µs",
        }
    }

    pub(super) fn more_is_better(&self) -> bool {
        self.unit().ends_with("/s")
    }

    /// Whether its ranks all work at once, on two cores.
    pub(super) fn shares_two_cores(&self) -> bool {
        self.ranks > 2
            && !matches!(
                self.program,
                Program::Bench("latency" | "posted" | "cold", _)
            )
    }

    /// Whether two other processes compute on those cores meanwhile.
    pub(super) fn is_beside_load(&self) -> bool {
        matches!(self.program, Program::Bench("busy", _))
    }
}

/// One of Pioneer's figures, as a ratio to the best of some peers.
pub(super) struct Row {
    /// The name that `--rows` takes.
    pub(super) key: &'static str,
    pub(super) title: &'static str,
    pub(super) subject: Trial,
    pub(super) peers: Vec<Trial>,
    /// The most that a time's ratio may be, or the least that a rate's may.
    pub(super) target: Option<f64>,
}

/// A program and its number of ranks.
type Job = (Program, usize);

fn on((program, ranks): Job, transport: &'static Transport) -> Trial {
    Trial {
        transport,
        program,
        ranks,
    }
}

fn on_each(job: Job, transports: &[&'static Transport]) -> Vec<Trial> {
    transports
        .iter()
        .map(|transport| on(job, transport))
        .collect()
}

const fn bench(test: &'static str, sizes: &'static [usize], ranks: usize) -> Job {
    (Program::Bench(test, sizes), ranks)
}

#[rustfmt::skip]
pub(super) fn rows() -> Vec<Row> {
    let mpich = [MPICH_SHARED_MEMORY, &[&UCX, &TCP]].concat();
    let all = [&mpich, OPEN_MPI_OWN].concat();
    let latency = bench("latency", &[8], 2);
    let rate = bench("rate", &[8], 2);
    let large = bench("bandwidth", &[MIB], 2);
    let medium = bench("bandwidth", &[64 * KIB], 2);
    let alltoall = bench("alltoall", &[64 * KIB], 8);
    let (threads, busy) = (bench("threads", &[4], 2), bench("busy", &[8], 8));
    let start = |ranks| bench("start", &[8], ranks);
    let pairs = |ranks, transport| on(bench("pair", &[KIB], ranks), transport);
    let weather = (Program::Weather, 8);
    let ours = |job| on(job, &PIONEER);
    let ours_open_mpi = |job| on(job, &PIONEER_OPEN_MPI);
    let row = |key, title, subject, peers, target| Row { key, title, subject, peers, target };
    vec![
        row("latency", "8 B latency, against MPICH's shared memory",
            ours(latency), on_each(latency, MPICH_SHARED_MEMORY), Some(1.25)),
        row("latency", "8 B latency, against all of MPICH",
            ours(latency), on_each(latency, &mpich), Some(1.0)),
        row("rate", "8 B message rate, against all of MPICH",
            ours(rate), on_each(rate, &mpich), Some(1.0)),
        row("bandwidth", "1 MiB bandwidth", ours(large), on_each(large, &all), Some(1.6)),
        row("bandwidth-64k", "64 KiB bandwidth", ours(medium), on_each(medium, &all), Some(1.0)),
        row("rust", "8 B latency of the Rust communicator",
            ours((Program::Communicator, 2)), on_each(latency, &all), Some(1.0)),
        row("cold", "First 8 B on a cold channel, against warm tcp",
            ours(bench("cold", &[8], 32)), on_each(latency, &[&TCP]), Some(3.0)),
        row("cold", "Its floor: waking a process that passes a word on",
            on(bench("wake", &[8], 3), &NO_TRANSPORT), on_each(latency, &[&TCP]), None),
        row("weather", "Weather example, 8 ranks on 2 cores",
            ours(weather), on_each(weather, OPEN_MPI_OWN), Some(1.0)),
        row("idle", "8 B latency with 64 idle peers, against none",
            ours(bench("latency", &[8], 66)), vec![ours(latency)], Some(1.2)),
        row("posted", "8 B latency with 1,000 other receives posted, against none",
            ours(bench("posted", &[8], 3)), vec![ours(latency)], Some(1.2)),
        row("memcpy", "1 MiB bandwidth, against a plain copy",
            ours(large), vec![on(bench("memcpy", &[MIB], 2), &ONE_CORE)], None),
        row("cold", "First 8 B on a cold channel among 66 ranks, against warm tcp",
            ours(bench("cold", &[8], 66)), on_each(latency, &[&TCP]), None),
        row("open-mpi", "8 B latency under Open MPI",
            ours_open_mpi(latency), on_each(latency, OPEN_MPI_OWN), None),
        row("open-mpi", "8 B message rate under Open MPI",
            ours_open_mpi(rate), on_each(rate, OPEN_MPI_OWN), None),
        row("open-mpi", "1 MiB bandwidth under Open MPI",
            ours_open_mpi(large), on_each(large, OPEN_MPI_OWN), None),
        row("weather", "Weather example under Open MPI, 8 ranks on 2 cores",
            ours_open_mpi(weather), on_each(weather, OPEN_MPI_OWN), None),
        row("one-lane", "64 KiB all-to-all on one lane, 8 ranks on 2 cores",
            on(alltoall, &ONE_LANE), on_each(alltoall, OPEN_MPI_OWN), Some(3.0)),
        row("one-lane", "Its floor: the same on the usual lanes",
            ours(alltoall), on_each(alltoall, OPEN_MPI_OWN), None),
        row("lanes", "1 KiB all-to-all, for each pair: 112 ranks against 56",
            pairs(112, &ONE_SWITCH), vec![pairs(56, &ONE_SWITCH)], Some(2.5)),
        row("lanes", "Its floor: the same for vader, which has no lanes",
            pairs(112, &VADER), vec![pairs(56, &VADER)], None),
        row("threads", "4 B send beside a waiting thread",
            ours(threads), on_each(threads, &[&TCP]), Some(2.0)),
        row("threads", "4 B send beside a waiting thread, under Open MPI",
            ours_open_mpi(threads), on_each(threads, &[&BTL_TCP]), Some(2.0)),
        row("start", "Start of 32 ranks under Open MPI",
            ours_open_mpi(start(32)), on_each(start(32), &[&UNTUNED]), Some(1.3)),
        row("start", "Start of 96 ranks under Open MPI",
            ours_open_mpi(start(96)), on_each(start(96), &[&UNTUNED]), Some(1.3)),
        row("busy", "8 B allreduce beside two busy processes, 8 ranks on 2 cores",
            ours(busy), on_each(busy, OPEN_MPI_OWN), Some(1.0)),
        row("busy", "The same under Open MPI",
            ours_open_mpi(busy), on_each(busy, OPEN_MPI_OWN), Some(1.0)),
        row("machines", "Weather example, two machines",
            on((Program::Weather, 2), &MACHINES), on_each((Program::Weather, 2), &[&TCP, &BTL_TCP]), None),
        row("machines", "8 B latency between machines with 64 idle peers, against none",
            on(bench("latency", &[8], 130), &MACHINES), vec![on(latency, &MACHINES)], Some(1.2)),
        row("relay", "8 B latency through the relay",
            on(latency, &RELAY), on_each(latency, &[&TCP]), None),
        row("relay", "1 MiB bandwidth through the relay",
            on(large, &RELAY), on_each(large, &[&TCP]), None),
    ]
}

/// The plot's message sizes, which are powers of two.
pub(super) const SWEEP_SIZES: &[usize] = &[
    8,
    64,
    256,
    KIB,
    4 * KIB,
    16 * KIB,
    64 * KIB,
    256 * KIB,
    MIB,
    4 * MIB,
];

/// The trials of the plot: latency, then bandwidth, against message size.
pub(super) fn sweeps() -> [Vec<Trial>; 2] {
    let transports = [
        &PIONEER,
        &MPICH_SHM,
        &OFI_SHM,
        &UCX,
        &TCP,
        &VADER,
        &VADER_COPY,
    ];
    ["latency", "bandwidth"].map(|test| on_each(bench(test, SWEEP_SIZES, 2), &transports))
}
