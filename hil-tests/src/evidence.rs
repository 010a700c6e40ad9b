//! What a scenario leaves behind when it fails.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

/// A folder that goes when this is dropped, unless it has been kept.
pub(crate) struct Evidence(TempDir);

impl Evidence {
    pub(crate) fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("pioneer-hil-").tempdir();
        folder.map(Self)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn capture(&self) -> PathBuf {
        self.folder().join("capture.pcap")
    }

    /// Prints the report, and leaves it beside the capture.
    pub(crate) fn keep(&mut self, report: &str) {
        self.0.disable_cleanup(true);
        eprintln!("{report}\nThe capture is {}", self.capture().display());
        if let Err(error) = fs::write(self.folder().join("report.txt"), report) {
            eprintln!("The report cannot be saved beside it: {error}");
        }
    }
}
