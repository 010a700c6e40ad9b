//! Taking turns on a rig, among the threads of a test and among processes.

use std::fs::File;
use std::path::Path;

use pioneer_rig::RigFile;

/// A lock on a rig file. The kernel unlocks it however its holder ends.
pub(crate) struct Turn(File);

impl Turn {
    /// Waits for as long as another scenario has the rig.
    pub(crate) fn take(rig_file: &Path) -> Result<Self, String> {
        // A path that is no rig file gets the reader's message.
        RigFile::read(rig_file).map_err(|error| error.to_string())?;
        let file = File::open(rig_file).and_then(|file| file.lock().map(|()| file));
        file.map(Self)
            .map_err(|error| format!("cannot lock {}: {error}", rig_file.display()))
    }
}

impl Drop for Turn {
    /// A child between fork and exec holds a copy of the descriptor, so closing is not enough.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
