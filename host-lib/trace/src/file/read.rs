//! Reads trace files, as far as they go.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::MAX_FILE_BYTES;
use super::chunk::{self, Head};
use super::header::{Ending, Header};
use super::matching::Builder;
use super::model::Trace;

/// Why a trace cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ReadError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty; `pioneer run --trace FILE` records a trace")]
    Empty,
    #[error("this is not a Pioneer trace{0}")]
    Foreign(&'static str),
    #[error(
        "the trace has version {0}, and this release reads version {known}; use a later Pioneer",
        known = chunk::VERSION
    )]
    Newer(u32),
    #[error("a trace holds at most {} GiB; record a shorter run", MAX_FILE_BYTES >> 30)]
    TooLarge,
    #[error("the trace is damaged at byte {0}: {1}")]
    Damaged(u64, String),
    #[error("the trace ends before it has said what the job was")]
    NoHeader,
    #[error("this is part of another job's trace")]
    AnotherJob,
    #[error("the part of machine {0} is given twice")]
    Repeated(u32),
}

impl Trace {
    /// Reads one job from `paths`, each of which holds the parts of one or more machines.
    /// `progress` is told the bytes read so far, and in all.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, is no trace, is damaged or is of another job, or if they are too
    /// large. A file that merely stops early is read, with a line in [`Trace::gaps`].
    pub fn read(
        paths: &[impl AsRef<Path>],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self, ReadError> {
        let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
        let mut reader = Reader {
            total: paths.iter().map(|path| size(path.as_ref())).sum(),
            ..Reader::default()
        };
        for path in paths.iter().map(AsRef::as_ref) {
            reader.file(path, progress).map_err(|cause| ReadError {
                path: path.to_owned(),
                cause,
            })?;
        }
        Ok(reader.finish())
    }
}

#[derive(Default)]
struct Reader {
    builder: Builder,
    header: Option<Header>,
    /// The machines whose parts have begun.
    endings: BTreeMap<u32, Option<Ending>>,
    /// The machine of the current part, between its header and its ending.
    machine: Option<u32>,
    done: u64,
    total: u64,
}

impl Reader {
    fn file(&mut self, path: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<(), Cause> {
        let mut file = BufReader::new(File::open(path)?);
        let (mut bytes, mut checksum, start) = (Vec::new(), 0, self.done);
        let parts = self.endings.len();
        loop {
            let at = self.done - start;
            let damaged = |cause: &str| Cause::Damaged(at, cause.to_owned());
            let is_whole = self.fill(&mut file, &mut bytes, Head::LEN as u32)?;
            let signed = &bytes[..bytes.len().min(chunk::SIGNATURE.len())];
            if at == 0 && (bytes.is_empty() || !chunk::SIGNATURE.starts_with(signed)) {
                return Err(foreign(&bytes));
            } else if !is_whole {
                break;
            } else if self.total.max(self.done) > MAX_FILE_BYTES {
                return Err(Cause::TooLarge);
            } else if let Some(&[a, b, c, d]) = bytes.strip_prefix(chunk::SIGNATURE) {
                match u32::from_le_bytes([a, b, c, d]) {
                    chunk::VERSION => (checksum, self.machine) = (0, None),
                    0 => return Err(damaged("it has no version")),
                    version => return Err(Cause::Newer(version)),
                }
                continue;
            }
            let head = bytes[..].try_into().ok().and_then(Head::decode);
            let head = head.ok_or_else(|| damaged("a chunk's head has a wrong checksum"))?;
            if self.done + u64::from(head.length) > MAX_FILE_BYTES {
                return Err(Cause::TooLarge);
            } else if !self.fill(&mut file, &mut bytes, head.length)? {
                break;
            }
            checksum = chunk::extend_checksum(checksum, &bytes);
            if checksum != head.checksum {
                return Err(damaged("a chunk has a wrong checksum"));
            }
            self.chunk(at, head, &bytes)?;
            progress(self.done, self.total);
        }
        match self.endings.len() > parts {
            true => Ok(()),
            false => Err(Cause::NoHeader),
        }
    }

    /// Reads the next `length` bytes, and says whether the file has that many.
    fn fill(&mut self, file: impl Read, bytes: &mut Vec<u8>, length: u32) -> io::Result<bool> {
        bytes.clear();
        self.done += file.take(length.into()).read_to_end(bytes)? as u64;
        Ok(bytes.len() == length as usize)
    }

    fn chunk(&mut self, at: u64, head: Head, mut payload: &[u8]) -> Result<(), Cause> {
        let damaged = |cause: &dyn ToString| Cause::Damaged(at, cause.to_string());
        match (head.kind, self.machine) {
            (chunk::HEADER, None) => {
                self.begin(serde_json::from_slice(payload).map_err(|error| damaged(&error))?)?;
            }
            (chunk::EVENTS, Some(_)) => {
                let hosts = self.header.as_ref().map_or(0, |header| header.hosts);
                let of_rank = |cause: &str| damaged(&format_args!("rank {} {cause}", head.rank));
                while !payload.is_empty() {
                    let (event, rest) = postcard::take_from_bytes(payload)
                        .map_err(|_| of_rank("has a malformed event"))?;
                    self.builder.add(hosts, head.rank, event).map_err(of_rank)?;
                    payload = rest;
                }
            }
            (chunk::ENDING, Some(machine)) => {
                let ending = serde_json::from_slice(payload).map_err(|error| damaged(&error))?;
                self.endings.insert(machine, Some(ending));
                self.machine = None;
            }
            (chunk::HEADER | chunk::EVENTS | chunk::ENDING, _) => {
                return Err(damaged(&"a chunk is out of place"));
            }
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, header: Header) -> Result<(), Cause> {
        let first = self.header.get_or_insert_with(|| header.clone());
        let identity = |it: &Header| (it.job.clone(), it.machines, it.hosts);
        if identity(first) != identity(&header) || first.topology != header.topology {
            return Err(Cause::AnotherJob);
        } else if self.endings.insert(header.machine, None).is_some() {
            return Err(Cause::Repeated(header.machine));
        }
        self.machine = Some(header.machine);
        Ok(())
    }

    fn finish(self) -> Trace {
        let mut trace = Trace {
            header: self.header.unwrap_or_default(),
            ..Trace::default()
        };
        let (found, machines) = (self.endings.len(), trace.header.machines as usize);
        let endings: Vec<_> = self.endings.into_values().flatten().collect();
        if found < machines {
            let gap = format!("the trace has the ranks of {found} of {machines} machines");
            trace.gaps.push(gap);
        }
        if endings.len() < found {
            (trace.gaps).push("the trace was cut short, and is read as far as it goes".to_owned());
        } else if let Some(Ending { status, .. }) = endings.iter().find(|it| it.status != 0) {
            let gap = format!("the job ended with status {status}, so it may not have finished");
            trace.gaps.push(gap);
        }
        if endings.len() >= machines.max(found) {
            trace.link_bytes = Some(endings.into_iter().flat_map(|it| it.link_bytes).collect());
        }
        self.builder.finish(&mut trace);
        trace
    }
}

/// What a file that starts with `bytes` is instead.
fn foreign(bytes: &[u8]) -> Cause {
    Cause::Foreign(match bytes {
        [] => return Cause::Empty,
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            ": it is compressed, so unpack it first"
        }
        _ if bytes.windows(7).any(|word| word == b"PIONEER") => {
            " any more: it was copied or saved as text"
        }
        _ => "; `pioneer run --trace FILE` records one",
    })
}
