//! Reports of a recorded or a predicted [`Run`]: its numbers, a page, and a timeline for Perfetto.
//!
//! This crate serves `pioneer report` and `pioneer predict`.

#![forbid(unsafe_code)]

mod charts;
mod fabric;
mod facts;
mod forecast;
mod load;
mod page;
mod perfetto;
mod run;
mod summary;

pub use forecast::{Comparison, Forecast};
pub use page::page;
pub use perfetto::write_perfetto;
pub use run::{Network, Run};
pub use summary::Summary;
