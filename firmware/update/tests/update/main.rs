//! Updates on a model of the flash, whose power can fail at any step.

mod board;
mod fallback;
mod power_cuts;
mod refusals;
