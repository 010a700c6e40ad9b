//! Carries packets between the interface and the fabric, one packet a message.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pioneer::Failure;
use pioneer::communicator::{Communicator, Error, Rank, Request, Tag};
use tun_rs::{SyncDevice, VIRTIO_NET_HDR_LEN};

use super::subnet::Subnet;

const PACKET: Tag = 0;
/// Says that the sender's command has ended.
const END: Tag = 1;
/// A message is a packet behind its virtio header, which says what checksums and segmentation the
/// sending kernel has offloaded.
const LONGEST_MESSAGE: usize = VIRTIO_NET_HDR_LEN + (1 << 16);
/// Past this many waiting for one host, its packets are dropped, as a router would.
const QUEUE_PACKETS: usize = 1024;
/// One direction has its turn after this many packets of the other.
const BATCH: usize = 16;
/// How soon an idle host notices that its fabric has gone.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Unfinished requests by host, oldest first, so that a slow host holds up only its own.
type Queues<'a> = BTreeMap<Rank, VecDeque<Request<'a, u8>>>;

pub(super) struct Forwarder<'a> {
    world: &'a Communicator,
    device: Arc<SyncDevice>,
    subnet: Subnet,
    from_device: Receiver<io::Result<Vec<u8>>>,
    sends: Queues<'a>,
    receives: Queues<'a>,
    /// The other hosts whose commands still run.
    running: Vec<Rank>,
}

impl<'a> Forwarder<'a> {
    pub(super) fn start(world: &'a Communicator, device: Arc<SyncDevice>, subnet: Subnet) -> Self {
        let (sender, from_device) = mpsc::sync_channel(BATCH);
        let (reader, waker) = (Arc::clone(&device), world.waker());
        // No call waits for both a file and the NIC, so a thread reads the file and wakes the rank.
        thread::spawn(move || {
            let mut buffer = vec![0; LONGEST_MESSAGE];
            let mut read = || {
                reader
                    .recv(&mut buffer)
                    .map(|length| buffer[..length].to_vec())
            };
            while sender.send(read()).is_ok() {
                waker.wake();
            }
        });
        Self {
            world,
            device,
            subnet,
            from_device,
            sends: Queues::new(),
            receives: Queues::new(),
            running: (0..world.size())
                .filter(|&rank| rank != world.rank())
                .collect(),
        }
    }

    /// Forwards packets until `result` returns `Some`.
    pub(super) fn run_until<T>(
        &mut self,
        mut result: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T> {
        loop {
            let moved = self.send_packets()? | self.accept_packets()?;
            finish(&mut self.sends, |_| {});
            // The kernel refuses a packet that is malformed, or while the interface is down.
            finish(&mut self.receives, |packet| drop(self.device.send(packet)));
            if let Some(result) = result(self) {
                return Ok(result);
            }
            if !moved {
                self.world.park_timeout(LONGEST_SLEEP);
            }
        }
    }

    pub(super) fn announce_end(&self) {
        for rank in (0..self.world.size()).filter(|&rank| rank != self.world.rank()) {
            // A host that is lost need not hear of it.
            let _ = self
                .world
                .process_at_rank(rank)
                .send_with_tag(&[0_u8; 0], END);
        }
    }

    /// Whether every other host has announced its end, or is lost.
    pub(super) fn have_all_ended(&mut self) -> bool {
        let is_lost =
            |rank: &mut Rank| self.world.process_at_rank(*rank).immediate_probe().is_err();
        while self.running.pop_if(is_lost).is_some() {}
        self.running.is_empty()
    }

    fn send_packets(&mut self) -> Result<bool> {
        let mut any = false;
        for message in self.from_device.try_iter().take(BATCH) {
            let mut message = message.context("cannot read from the interface")?;
            let packet = message.get(VIRTIO_NET_HDR_LEN..).unwrap_or_default();
            let destinations = self.subnet.destinations(packet, self.world.size());
            let is_for_one = destinations.len() == 1;
            for rank in destinations.filter(|&rank| rank != self.world.rank()) {
                let queue = self.sends.entry(rank).or_default();
                if queue.len() < QUEUE_PACKETS {
                    let copy = if is_for_one {
                        std::mem::take(&mut message)
                    } else {
                        message.clone()
                    };
                    queue.push_back(
                        self.world
                            .process_at_rank(rank)
                            .immediate_send_with_tag(copy, PACKET)?,
                    );
                }
            }
            any = true;
        }
        Ok(any)
    }

    fn accept_packets(&mut self) -> Result<bool> {
        for accepted in 0..BATCH {
            let status = match self.world.any_process().immediate_probe() {
                Ok(Some(status)) => status,
                Ok(None) => return Ok(accepted > 0),
                Err(Error::Lost {
                    cause: cause @ Failure::FabricGone,
                    ..
                }) => bail!(cause),
                Err(error) => return Err(error.into()),
            };
            let (rank, tag) = (status.source_rank(), status.tag());
            let buffer = vec![0; status.count::<u8>().min(LONGEST_MESSAGE)];
            let receive = self
                .world
                .process_at_rank(rank)
                .immediate_receive_into_with_tag(buffer, tag)?;
            match tag {
                END => self.running.retain(|&other| other != rank),
                _ => self.receives.entry(rank).or_default().push_back(receive),
            }
        }
        Ok(true)
    }
}

/// Ends each host's requests in order, as far as they are ready. One that fails is a lost packet.
fn finish(queues: &mut Queues<'_>, mut deliver: impl FnMut(&[u8])) {
    queues.retain(|_, queue| {
        while let Some(request) = queue.pop_front_if(|request| request.test()) {
            if let Ok((packet, _)) = request.wait() {
                deliver(&packet);
            }
        }
        !queue.is_empty()
    });
}
