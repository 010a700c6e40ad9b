//! The crate's behaviour, through its public interface.

mod check;
mod engines;
mod fabrics;
mod files;
mod manager;
mod topology;
mod torus;
