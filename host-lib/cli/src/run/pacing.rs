//! `--link-rate`, and what a job says without it.

use anyhow::{Result, ensure};
use pioneer_fabric::Rates;
use pioneer_fabric::managed::Config;

/// Fails if the links of `config` cannot be slowed to `rates`.
pub(super) fn check(rates: Option<Rates>, config: &Config) -> Result<()> {
    ensure!(
        rates.is_none() || !config.boards.are_external(),
        "--link-rate needs crosspoint or relay boards; those of --boards {} keep the rate of their \
         serial lines",
        config.boards
    );
    Ok(())
}

/// Says so if the cables of `config` have rates that the job will not feel.
pub(super) fn note_unenforced(rates: Option<Rates>, config: &Config) {
    let mut cables = config.topology.cables().iter();
    if rates.is_none() && !config.boards.are_external() && cables.any(|it| it.rate().is_some()) {
        note!("the cables' rates are not enforced; `--link-rate cables` slows the links to them");
    }
}
