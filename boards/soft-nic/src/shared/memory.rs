//! The files of a machine's shared memory: how the fabric makes them, and which a rank gets.

use std::fs::File;
use std::io;
use std::mem::transmute;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{slice, vec};

use pioneer_protocol::HostId;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{SealFlags, fcntl_add_seals};

use super::Shared;
use super::crosspoints::Crosspoints;
use super::layout::{Common, NicMemory, Outgoing, PeerPath, Row};
use super::mapping::{Mapping, longest_file, memory_file, needs_longer_files, prefault, wipe_from};
use super::sync::Fences;
use super::table::{Shape, Table};
use crate::attach::AttachRequest;

/// The most descriptors that one message on a socket can carry.
pub(crate) const MOST_FILES: usize = 253;
const HOSTS_OFFSET: usize = size_of::<Common>();
/// In a job with no more ranks than this on the machine, every pair has its first pages from the
/// start. That is up to 8 MiB, and it grows with the square.
const MOST_PREFAULTED_RANKS: usize = 32;
/// How much of a table the fabric keeps mapped, if it cannot map all.
const MOST_MAPPED_BYTES: usize = 128 << 20;

/// What both sides need to know to find their way in the files.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub(crate) hosts: usize,
    pub(crate) longest_file: usize,
}

impl Dimensions {
    fn rows(self) -> Shape {
        Shape::new(self.hosts, Row::bytes(self.hosts), self.longest_file)
    }

    fn outgoing(self) -> Shape {
        let pairs = self.hosts * self.hosts;
        Shape::new(pairs, size_of::<Outgoing>(), self.longest_file)
    }

    /// The records of `host` in the table of [`Outgoing`].
    fn leaving(self, host: HostId) -> std::ops::Range<usize> {
        host.index() * self.hosts..(host.index() + 1) * self.hosts
    }

    /// Whether one message can carry all the files of a rank.
    fn fits_a_message(self) -> bool {
        let rows = self.rows().files(0..self.hosts).len();
        // Its records may start in the middle of a file, and there are four single descriptors.
        rows + self.outgoing().files(0..self.hosts).len() + 5 <= MOST_FILES
    }
}

/// Owns the mappings, and so keeps a [`Shared`] valid.
pub(crate) struct Memory {
    /// Borrows the fields below. Only [`Memory::shared`] hands it out, with their lifetime.
    shared: Shared<'static>,
    pub(crate) dimensions: Dimensions,
    /// The files of the NICs and of the crosspoints, and their mappings.
    files: [File; 2],
    _mappings: [Mapping; 2],
    bell: OwnedFd,
}

impl Memory {
    /// The fabric's side: new memory for `hosts` NICs and switches with `ports` ports in all.
    pub(crate) fn create(hosts: usize, ports: usize) -> io::Result<Self> {
        let nics = HOSTS_OFFSET + hosts * size_of::<NicMemory>();
        let crosspoints = Crosspoints::words_for(hosts, ports) * size_of::<u64>();
        let with_files = |longest_file: usize| Dimensions {
            hosts,
            longest_file,
        };
        let mut needed = nics.max(crosspoints).max(Row::bytes(hosts));
        while !with_files(needed).fits_a_message() {
            needed += Row::bytes(hosts);
        }
        let dimensions = with_files(longest_file());
        if dimensions.longest_file < needed {
            return Err(needs_longer_files(needed));
        }
        let files = [
            memory_file("pioneer-nics", nics)?,
            memory_file("pioneer-crosspoints", crosspoints)?,
        ];
        let mappings = [Mapping::whole(&files[0])?, Mapping::whole(&files[1])?];
        // This leaves the fabric's mapping as the only one that can ever write the crosspoints.
        fcntl_add_seals(&files[1], SealFlags::FUTURE_WRITE)?;
        let tables = [
            Table::create("pioneer-rows", dimensions.rows())?,
            Table::create("pioneer-queues", dimensions.outgoing())?,
        ];
        if !tables.iter().all(Table::is_mapped_whole) {
            // Better now than in the middle of the job.
            Mapping::private(2 * MOST_MAPPED_BYTES)?;
        }
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let fences = Fences::cheapest();
        Self::over(dimensions, files, mappings, tables, bell, fences)
    }

    /// The side of `host`'s rank: takes from `given` what [`Memory::files`] gave.
    pub(crate) fn open(
        given: &mut vec::IntoIter<OwnedFd>,
        dimensions: Dimensions,
        host: HostId,
        fences: Fences,
    ) -> io::Result<Self> {
        let missing = || io::Error::other("its shared memory did not arrive; raise `ulimit -n`");
        let mut next = || given.next().map(File::from).ok_or_else(missing);
        let (bell, files) = (next()?.into(), [next()?, next()?]);
        let mappings = [Mapping::whole(&files[0])?, Mapping::read_only(&files[1])?];
        let mut table = |shape: Shape, records: std::ops::Range<usize>| {
            let numbers = shape.files(records);
            let files: io::Result<_> = numbers.clone().map(|_| next()).collect();
            files.map(|files| Table::open(shape, numbers.start, files))
        };
        let tables = [
            table(dimensions.rows(), 0..dimensions.hosts)?,
            table(dimensions.outgoing(), dimensions.leaving(host))?,
        ];
        Self::over(dimensions, files, mappings, tables, bell, fences)
    }

    fn over(
        dimensions: Dimensions,
        files: [File; 2],
        mappings: [Mapping; 2],
        [rows, outgoing]: [Table; 2],
        bell: OwnedFd,
        fences: Fences,
    ) -> io::Result<Self> {
        let [nics, crosspoints] = &mappings;
        let shared = || {
            Some(Shared {
                common: nics.slice(0, 1)?.first()?,
                hosts: nics.slice(HOSTS_OFFSET, dimensions.hosts)?,
                rows,
                outgoing,
                crosspoints: Crosspoints::over(crosspoints.all(), dimensions.hosts)?,
                bell: bell.as_fd(),
                fences,
            })
        };
        let shared = shared().ok_or_else(|| io::Error::other("its shared memory is too small"))?;
        Ok(Self {
            // SAFETY: it points into the mappings and names the descriptor, none of which move or
            // end before `Memory` does.
            shared: unsafe { transmute::<Shared<'_>, Shared<'static>>(shared) },
            dimensions,
            files,
            _mappings: mappings,
            bell,
        })
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared<'_> {
        &self.shared
    }

    /// For the fabric: unmaps the parts of the tables, if they have grown many.
    pub(crate) fn trim(&mut self) {
        self.shared.rows.trim(MOST_MAPPED_BYTES);
        self.shared.outgoing.trim(MOST_MAPPED_BYTES);
    }

    /// The descriptors that `host`'s rank needs.
    pub(crate) fn files(&self, host: HostId) -> Vec<BorrowedFd<'_>> {
        let outgoing = self.shared.outgoing.files(self.dimensions.leaving(host));
        let files = [&self.files, self.shared.rows.all_files(), outgoing];
        let files = files.into_iter().flatten().map(File::as_fd);
        [self.bell.as_fd()].into_iter().chain(files).collect()
    }

    /// Faults in the pages that the first messages of a new rank need.
    ///
    /// The faults of sender, fabric and receiver on a pair's first pages cost as much as its channel.
    pub(crate) fn prefault(&self, request: AttachRequest) {
        let (shared, host) = (self.shared(), request.host);
        shared.host(host).prefault(shared.hosts.len());
        prefault(&shared.peer_states(host)[..shared.hosts.len()]);
        for peer in self.peers_to_prefault(request) {
            prefault(&shared.outgoing(host, peer).queues.messages[..1]);
            prefault(slice::from_ref(shared.wire(host, peer).first_page()));
        }
    }

    /// The job's ranks on this machine, or none if there are too many.
    pub(crate) fn peers_to_prefault(&self, request: AttachRequest) -> Vec<HostId> {
        let hosts = self.shared.hosts.len();
        let ranks = match request.ranks as usize {
            0 => hosts,
            ranks => ranks.min(hosts),
        };
        let inbox = &self.shared.host(request.host).inbox.0;
        let peers = (0..ranks as u32).map(HostId);
        let peers: Vec<_> = peers
            .filter(|&peer| inbox.reaches(peer, PeerPath::Shared))
            .collect();
        match peers.len() <= MOST_PREFAULTED_RANKS {
            true => peers,
            false => Vec::new(),
        }
    }

    pub(crate) fn reset_nics(&self) -> io::Result<()> {
        wipe_from(&self.files[0], HOSTS_OFFSET)?;
        self.table_files().try_for_each(|file| wipe_from(file, 0))
    }

    pub(crate) fn touched_bytes(&self) -> u64 {
        let files = self.files.iter().chain(self.table_files());
        let blocks = files.flat_map(File::metadata).map(|file| file.blocks());
        blocks.sum::<u64>() * 512
    }

    fn table_files(&self) -> impl Iterator<Item = &File> {
        (self.shared.rows.all_files().iter()).chain(self.shared.outgoing.all_files())
    }
}
