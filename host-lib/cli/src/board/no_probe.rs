//! Takes the place of `probe.rs` in a build without the feature `probe`.

use std::io;

use anyhow::{Result, bail};
use pioneer_rig::Memory;

use super::plan::Plan;

const MISSING: &str = "this build cannot use debug probes; build it with the feature `probe`";

pub(crate) fn list() -> Result<Vec<String>> {
    bail!(MISSING)
}

pub(super) enum Target {}

impl Target {
    pub(super) fn attach(_wanted: Option<&str>, _under_reset: bool) -> Result<Self> {
        bail!(MISSING)
    }

    pub(super) fn write(&mut self, _plan: &Plan) -> Result<()> {
        match *self {}
    }

    pub(super) fn reset(&mut self) -> Result<()> {
        match *self {}
    }
}

impl Memory for Target {
    fn read(&mut self, _address: u32, _bytes: &mut [u8]) -> io::Result<()> {
        match *self {}
    }
}
