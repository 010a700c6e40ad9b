//! The way to a rig's boards: its serial ports, or the running job that holds them.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pioneer_fabric::discovery::Nics;
use pioneer_protocol::datagram;
use pioneer_protocol::management::{Query, Reply};
use pioneer_rig::{BoardError, Gateway, RigFile, RigMapper};
use pioneer_runtime::Fabric;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use tracing::info;

use super::{Job, Request};

const POLL_PERIOD: Duration = Duration::from_millis(4);

/// What a job is asked to do with its NICs. All but the first are the methods of [`Gateway`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Devices,
    Connected,
    Send(usize, datagram::Path, Vec<Query>),
    Receive(Vec<u32>),
}

impl Call {
    /// The job's side.
    pub(crate) fn answer(&self, fabric: &Fabric) -> Result<Value> {
        let call = self.clone();
        Ok(fabric.with_boards(move |live| match call {
            Self::Devices => to_value(live.devices()),
            Self::Connected => to_value(Nics::connected(live)),
            Self::Send(nic, path, queries) => to_value(live.send_queries(nic, &path, &queries)),
            Self::Receive(numbers) => to_value(live.take_replies(&numbers)),
        })??)
    }
}

/// Goes through the job of this user's that has any of the rig's serial ports, or else opens them.
pub(crate) fn open(path: &Path, rig: &RigFile) -> Result<Box<dyn Gateway>> {
    let wanted: Vec<_> = rig
        .boards
        .iter()
        .flat_map(|board| board.devices())
        .collect();
    for job in Job::all().into_iter().filter(|job| !job.is_suspended()) {
        let held: Vec<PathBuf> = call(&job, Call::Devices).unwrap_or_default();
        if held.iter().any(|device| wanted.contains(device)) {
            info!(
                job = job.id,
                "going through the job that holds the serial ports"
            );
            return Ok(Box::new(job));
        }
    }
    Ok(Box::new(RigMapper::gateway(path)?))
}

fn call<T: DeserializeOwned>(job: &Job, call: Call) -> Result<T, BoardError> {
    job.ask(&Request::Gateway(call)).map_err(|error| {
        let cause = format!("{error}; if it has ended, run this command again");
        BoardError::new("the way to the boards is lost", cause)
    })
}

impl Gateway for Job {
    fn connected(&mut self) -> Result<Vec<usize>, BoardError> {
        call(self, Call::Connected)
    }

    fn send(
        &mut self,
        nic: usize,
        path: &datagram::Path,
        queries: &[Query],
    ) -> Result<Vec<u32>, BoardError> {
        call(self, Call::Send(nic, path.clone(), queries.to_vec()))
    }

    fn receive(&mut self, numbers: &[u32]) -> Result<Vec<(u32, Reply)>, BoardError> {
        thread::sleep(POLL_PERIOD);
        call(self, Call::Receive(numbers.to_vec()))
    }
}
