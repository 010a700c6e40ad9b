//! Mapping a fabric whose links are still coming up.

use std::time::Duration;

use pioneer_fabric::discovery::{DiscoveryError, Nics, discover, discover_settled};
use pioneer_fabric::managed::{Boards, Output};
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::{HostId, Instant};

use super::{Job, config, milliseconds};

/// A ring of three that is mapped from host 0 alone. Each of `late` is plugged in at its time.
struct SlowRing {
    job: Job,
    late: Vec<(&'static str, Duration)>,
}

impl SlowRing {
    fn new(late: &[(&'static str, Duration)]) -> Self {
        let mut job = Job::new(config("ring:3", Boards::Relay, 4));
        late.iter()
            .for_each(|(cable, _)| job.network.cut(cable).unwrap());
        let late = late.to_vec();
        Self { job, late }
    }
}

impl Nics for SlowRing {
    fn connected(&self) -> Vec<usize> {
        vec![0]
    }

    fn ask(
        &mut self,
        _: usize,
        path: &Path,
        query: Query,
    ) -> Result<Option<Reply>, DiscoveryError> {
        self.job.network.query(HostId(0), path.clone(), query);
        self.job.step();
        Ok(self.job.outputs.pop().map(|output| match output {
            Output::Reply { reply, .. } => *reply,
            other => panic!("{other:?}"),
        }))
    }

    fn wait(&mut self, time: Duration) -> Result<(), DiscoveryError> {
        let end = self.job.now + time;
        for (cable, _) in self
            .late
            .extract_if(.., |(_, at)| Instant::ZERO + *at < end)
        {
            self.job.network.repair(cable).unwrap();
        }
        self.job.run_for(time);
        Ok(())
    }
}

#[test]
fn mapping_waits_for_a_board_that_boots_late_and_then_for_its_second_link() {
    let late = [("s0-s2", milliseconds(4500)), ("s1-s2", milliseconds(5500))];
    let hasty = discover(&mut SlowRing::new(&late)).unwrap();
    assert_eq!(hasty.switches().len(), 2);

    let map = discover_settled(&mut SlowRing::new(&late), 3).unwrap();
    assert_eq!(
        (map.switches().len(), map.topology().cables().len()),
        (3, 6)
    );
}

#[test]
fn mapping_gives_up_on_a_board_that_never_comes() {
    let mut ring = SlowRing::new(&[
        ("s0-s2", milliseconds(99_000)),
        ("s1-s2", milliseconds(99_000)),
    ]);
    assert_eq!(discover_settled(&mut ring, 3).unwrap().switches().len(), 2);
    assert_eq!(ring.job.now, Instant::ZERO + Duration::from_secs(20));
}
