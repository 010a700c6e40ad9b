//! Keeps the compiled models from one start of Renode to the next, which halves its time.
//!
//! Renode fills its own cache in place, which boards that start together could see half done. So
//! each gets a copy. Without the cache everything works, so no failure here is an error.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tracing::debug;

/// Where Renode looks, from its XDG_CONFIG_HOME.
const SETTINGS: &str = "renode/config";
const COMPILED: &str = "renode/compiler-cache";

/// A folder of the user's cache, for one Renode and one text of the models.
#[derive(Debug)]
pub(super) struct Cache(PathBuf);

impl Cache {
    pub(super) fn of(renode: &Path, models: &str) -> Option<Self> {
        let home = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let home = (home.filter(|home| home.is_absolute()))
            .or(env::home_dir().map(|home| home.join(".cache")))?;
        let mut hasher = DefaultHasher::new();
        (renode, renode.metadata().ok()?.modified().ok()?, models).hash(&mut hasher);
        Some(Self(
            home.join(format!("pioneer/renode-{:016x}", hasher.finish())),
        ))
    }

    /// Before Renode starts in `folder`.
    pub(super) fn lend(&self, folder: &Path) {
        let outcome = fs::create_dir_all(folder.join(COMPILED))
            .and_then(|()| {
                fs::write(
                    folder.join(SETTINGS),
                    "[general]\ncompiler-cache-enabled = True\n",
                )
            })
            .and_then(|()| copy_files(&self.0, &folder.join(COMPILED)));
        debug!(cache = ?self.0, ?outcome, "looked for the compiled models");
    }

    /// Once it runs.
    pub(super) fn fill(&self, folder: &Path) {
        if let Some(parent) = self.0.parent().filter(|_| !self.0.exists()) {
            let draft = fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent));
            let outcome = draft.and_then(|draft| {
                copy_files(&folder.join(COMPILED), draft.path())?;
                fs::rename(draft.path(), &self.0)
            });
            debug!(cache = ?self.0, ?outcome, "kept the compiled models");
        }
    }
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::copy(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}
