//! The log on standard error, which `-v` or `PIONEER_LOG` turns on.

use std::env;
use std::ffi::OsString;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "PIONEER_LOG";

/// The filter in force, if there is a log.
static FILTER: OnceLock<String> = OnceLock::new();

/// Starts the log if it was asked for. `verbosity` counts the `-v`s, which override the variable.
pub(crate) fn init(verbosity: u8) -> Result<()> {
    // A target is matched as a prefix, so `pioneer` covers all our crates and no others.
    let filter = match verbosity {
        0 => (env::var_os(VARIABLE).unwrap_or_default().display()).to_string(),
        1 => "pioneer=info".into(),
        2 => "pioneer=debug".into(),
        _ => "pioneer=trace".into(),
    };
    if filter.is_empty() {
        return Ok(());
    }
    let targets: Targets = filter.parse().map_err(|_| {
        anyhow!("{VARIABLE}={filter} is not a filter; write `debug` or `info,pioneer_rig=trace`")
    })?;
    // Reporting a failed write would panic, and a closed standard error must not end a job.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::outlet::Stderr)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        .init();
    FILTER.get_or_init(|| filter);
    Ok(())
}

/// The variable that gives another `pioneer` process the same log, if this one has any.
pub(crate) fn variable() -> Option<(&'static str, OsString)> {
    Some((VARIABLE, FILTER.get()?.into()))
}
