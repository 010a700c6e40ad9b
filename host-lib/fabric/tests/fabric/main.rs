//! The crate's behaviour, through its public interface.

mod check;
mod draw;
mod engines;
mod fabrics;
mod files;
mod manager;
mod side_files;
mod sim;
mod torus;
