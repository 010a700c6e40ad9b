//! How a rank finds its own job's fabric among those that its user runs on a machine.
//!
//! Each fabric describes its job in a file of its private folder. A rank speaks only to the one whose
//! file matches, so no other job can hold it up, and there it proves the key.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pioneer_runtime::{Key, Reminder};
use serde::{Deserialize, Serialize};

use crate::control::{self, Request};
use crate::folder;
use crate::run::job::JOIN_TIMEOUT;

const FILE: &str = "membership.json";

/// What all the ranks of one job on one machine have in common.
#[derive(Serialize, Deserialize)]
pub(super) struct Membership {
    /// The launcher's name for the job, or else its list of machines.
    job: String,
    /// Whether the name is the launcher's, which no other job has.
    is_unique: bool,
    /// The rank that starts the machine's fabric.
    first_rank: usize,
    /// Shows whether two keys are the same. Empty if the key comes from Slurm: the other ranks
    /// never see that one, and their step's name is enough inside a private folder.
    fingerprint: String,
    /// The options that shape the fabric, each with its value.
    options: Vec<String>,
    #[serde(skip)]
    key: Option<Key>,
}

impl Membership {
    pub(super) fn new(
        (name, machines): (Option<String>, String),
        first_rank: usize,
        key: Option<Key>,
        options: Vec<String>,
    ) -> Self {
        Self {
            is_unique: name.is_some(),
            job: name.unwrap_or(machines),
            first_rank,
            fingerprint: key.iter().map(|key| key.sign("fingerprint")).collect(),
            options,
            key,
        }
    }

    /// What `rank` shows to its fabric.
    pub(super) fn proof(&self, rank: usize) -> String {
        let claim = format!("rank {rank} of {}", self.job);
        self.key
            .as_ref()
            .map(|key| key.sign(&claim))
            .unwrap_or(claim)
    }

    /// Lets the machine's other ranks find the fabric in `folder`. Fails if a job that they could
    /// not tell from this one is running.
    pub(super) fn publish(&self, folder: &Path) -> Result<()> {
        if let Some((twin, _)) = (self.namesakes()).find(|(_, m)| m.fingerprint == self.fingerprint)
        {
            bail!(
                "job {} already runs rank {} here with the same machines and key; give each job \
                 a key of its own",
                twin.id,
                self.first_rank
            );
        }
        let path = folder.join(FILE);
        fs::write(&path, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Waits for the fabric, and gives its folder and its socket.
    ///
    /// Fails at once if the job's fabric has another key or other options, and otherwise after
    /// [`JOIN_TIMEOUT`].
    pub(super) fn attach(&self, rank: usize) -> Result<(PathBuf, PathBuf)> {
        let request = Request::Join {
            rank,
            process: process::id(),
            proof: self.proof(rank),
        };
        let (started, mut reminder, first) = (Instant::now(), Reminder::default(), self.first_rank);
        loop {
            let mut cause = anyhow!("rank {first} has not started it, or has another TMPDIR");
            for (job, theirs) in self.namesakes() {
                if theirs.fingerprint != self.fingerprint {
                    ensure!(
                        !self.is_unique,
                        "rank {rank} has another key than rank {first}"
                    );
                    cause = anyhow!("the one that runs here has another key");
                    continue;
                }
                self.check_options(rank, &theirs)?;
                match job.ask(&request) {
                    Ok(paths) => return Ok(paths),
                    Err(refusal) => cause = refusal,
                }
            }
            ensure!(
                started.elapsed() < JOIN_TIMEOUT,
                "rank {rank} found no fabric on its machine in {} s: {cause}",
                JOIN_TIMEOUT.as_secs()
            );
            if reminder.is_due(started.elapsed()) {
                note!("rank {rank} is waiting for its machine's fabric: {cause}");
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn check_options(&self, rank: usize, first: &Self) -> Result<()> {
        for (one, other, [has, lacks]) in [
            (self, first, [rank, self.first_rank]),
            (first, self, [self.first_rank, rank]),
        ] {
            if let Some(option) = one.options.iter().find(|&o| !other.options.contains(o)) {
                bail!(
                    "rank {has} has `{option}`, which differs from rank {lacks}; give every rank \
                     the same options"
                );
            }
        }
        Ok(())
    }

    /// The running fabrics that have this job's name and first rank.
    fn namesakes(&self) -> impl Iterator<Item = (control::Job, Self)> {
        folder::list().into_iter().filter_map(|(id, folder)| {
            let theirs: Self = serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()?;
            let matches = (&theirs.job, theirs.first_rank) == (&self.job, self.first_rank);
            Some((matches.then(|| control::Job::at(id, folder))??, theirs))
        })
    }
}
