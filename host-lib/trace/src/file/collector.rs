//! The fabric's side: a thread that empties the ranks' rings into the file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::header::{Ending, Header};
use super::writer::Writer;
use super::{MAX_FILE_BYTES, chunk};
use crate::record::ring::{CAPACITY, MappedRing};

/// The longest that an event waits in its ring, and so what is lost if this process is killed.
const LONGEST_PERIOD: Duration = Duration::from_millis(50);
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
/// What each part keeps free of [`MAX_FILE_BYTES`], for its ending.
const ENDING_BYTES: u64 = 512 << 10;

/// Records the ranks of one machine until it is [finished](Self::finish) or dropped.
pub struct Collector {
    ending: Sender<Ending>,
    thread: JoinHandle<io::Result<u64>>,
}

impl Collector {
    /// Writes `header` to `out`, and makes a ring for each of `ranks` in `folder`, which must be
    /// where the fabric's socket is.
    ///
    /// Fails if either cannot be written.
    pub fn start(
        folder: &Path,
        ranks: &[u16],
        header: &Header,
        out: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        let file = File::create_new(MappedRing::path(folder))?;
        let zeros = vec![0; MappedRing::offset(1) as usize];
        let rings = ranks.iter().map(|&rank| {
            // In a hole of the file, a full disk would kill the rank with SIGBUS.
            file.write_all_at(&zeros, MappedRing::offset(rank.into()))?;
            Ok((rank, MappedRing::new(&file, rank.into())?))
        });
        let rings = Rings(rings.collect::<io::Result<_>>()?);
        let writer = Writer::new(BufWriter::with_capacity(CAPACITY, out), header)?;
        let limit = (MAX_FILE_BYTES / u64::from(header.machines.max(1))) - ENDING_BYTES;
        let (ending, endings) = mpsc::channel();
        let collect = move || rings.collect(writer, limit, &endings);
        let thread = thread::Builder::new().name("trace".into()).spawn(collect)?;
        Ok(Self { ending, thread })
    }

    /// Writes what is left and ends the part. Gives how many bytes of events it has.
    ///
    /// Fails if the recording stopped early, because the file could not be written or is full.
    pub fn finish(self, ending: Ending) -> io::Result<u64> {
        let _ = self.ending.send(ending);
        let outcome = self.thread.join();
        outcome.unwrap_or_else(|_| Err(io::Error::other("its thread has crashed")))
    }
}

struct Rings(Vec<(u16, MappedRing)>);

impl Rings {
    fn collect(
        &self,
        mut writer: Writer<impl Write>,
        limit: u64,
        endings: &Receiver<Ending>,
    ) -> io::Result<u64> {
        let (mut period, mut events, mut total) = (LONGEST_PERIOD, Vec::new(), 0);
        loop {
            let ending = endings.recv_timeout(period);
            let mut fullest = 0;
            for (rank, mapped) in &self.0 {
                events.clear();
                mapped.ring().take(&mut events);
                if writer.written() + events.len() as u64 > limit {
                    writer.flush()?;
                    let (all, own) = (MAX_FILE_BYTES >> 30, limit >> 20);
                    let cause =
                        format!("a trace holds {all} GiB, and this machine's part {own} MiB");
                    return Err(io::Error::other(cause));
                } else if !events.is_empty() {
                    writer.chunk(chunk::EVENTS, *rank, &events)?;
                }
                fullest = fullest.max(events.len());
                total += events.len() as u64;
            }
            writer.flush()?;
            if let Some((rank, _)) = self.0.iter().find(|(_, it)| it.ring().is_closed()) {
                let cause = format!("writing it stalled for so long that rank {rank} went on");
                return Err(io::Error::other(cause));
            }
            match ending {
                Ok(ending) => return writer.finish(&ending).map(|_| total),
                Err(RecvTimeoutError::Disconnected) => return Ok(total),
                Err(RecvTimeoutError::Timeout) if fullest > CAPACITY / 4 => period /= 4,
                Err(RecvTimeoutError::Timeout) => period += period / 2,
            }
            period = period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        }
    }
}

/// No rank may wait for room that will never come.
impl Drop for Rings {
    fn drop(&mut self) {
        self.0.iter().for_each(|(_, mapped)| mapped.ring().close());
    }
}
