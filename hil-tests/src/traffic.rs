//! What the hosts have sent, against which all that arrives is checked.

use std::collections::BTreeMap;

use pioneer_fabric::managed::ManagedNetwork;
use pioneer_protocol::HostId;

#[derive(Default)]
pub(crate) struct Traffic {
    streams: BTreeMap<(HostId, HostId), Stream>,
}

#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    /// Where each message starts in `bytes`.
    starts: Vec<usize>,
    /// How many of `bytes` the sending NIC has taken, and how many have arrived.
    written: usize,
    arrived: usize,
}

impl Traffic {
    pub(crate) fn add(&mut self, from: HostId, to: HostId, message: &[u8]) {
        let stream = self.streams.entry((from, to)).or_default();
        stream.starts.push(stream.bytes.len());
        stream.bytes.extend_from_slice(message);
    }

    pub(crate) fn arrived(&self, from: HostId, to: HostId) -> usize {
        let stream = self.streams.get(&(from, to));
        stream.map_or(0, |stream| stream.arrived)
    }

    /// Feeds the senders and empties the receivers, of every pair, so that a stray byte shows.
    pub(crate) fn exchange(&mut self, network: &mut ManagedNetwork) -> Result<(), String> {
        for from in network.topology().host_ids() {
            for to in network.topology().host_ids().filter(|&to| to != from) {
                let stream = self.streams.entry((from, to)).or_default();
                stream.written += network.stream_write(from, to, &stream.bytes[stream.written..]);
                let arrivals = network.stream_peek(to, from);
                let count = arrivals.len();
                (stream.accept(arrivals))
                    .map_err(|fault| format!("from host {from} to host {to}, {fault}"))?;
                if count > 0 {
                    network.stream_consume(to, from, count);
                }
            }
        }
        Ok(())
    }

    /// Whether everything has arrived, and its sender knows it.
    pub(crate) fn is_delivered(&self, network: &ManagedNetwork) -> bool {
        self.streams.iter().all(|(&(from, to), stream)| {
            stream.arrived == stream.bytes.len() && network.stream_is_idle(from, to)
        })
    }

    /// A line for each pair that has sent something.
    pub(crate) fn summary(&self) -> impl Iterator<Item = String> {
        let used = self.streams.iter().filter(|(_, s)| !s.bytes.is_empty());
        used.map(|((from, to), stream)| {
            let (arrived, sent) = (stream.arrived, stream.bytes.len());
            format!("host {from} to host {to}: {arrived} of {sent} bytes arrived")
        })
    }
}

impl Stream {
    fn accept(&mut self, arrivals: &[u8]) -> Result<(), String> {
        for &byte in arrivals {
            match self.bytes[..self.written].get(self.arrived) {
                Some(&sent) if sent == byte => self.arrived += 1,
                Some(sent) => {
                    let message = self.starts.partition_point(|&at| at <= self.arrived) - 1;
                    let offset = self.arrived - self.starts[message];
                    return Err(format!(
                        "byte {offset} of message {message} is {byte:#04x}, and was sent as {sent:#04x}"
                    ));
                }
                None => return Err("more has arrived than was sent".to_owned()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Stream;

    #[test]
    fn lost_repeated_and_swapped_messages_are_caught() {
        for (arrivals, verdict) in [
            ("onetwo", Ok(())),
            ("two", Err("byte 0 of message 0")),
            ("oneone", Err("byte 0 of message 1")),
            ("onetow", Err("byte 1 of message 1")),
            ("onetwotwo", Err("more has arrived")),
        ] {
            let mut stream = Stream {
                bytes: b"onetwo".to_vec(),
                starts: vec![0, 3],
                written: 6,
                arrived: 0,
            };
            match (stream.accept(arrivals.as_bytes()), verdict) {
                (Ok(()), Ok(())) => assert_eq!(stream.arrived, 6),
                (Err(fault), Err(start)) => assert!(fault.starts_with(start), "{fault}"),
                (outcome, _) => panic!("{arrivals}: {outcome:?}"),
            }
        }
    }
}
