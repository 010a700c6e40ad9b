//! What lies between two nodes. Cables stack: a [`Faulty`] one wraps any other.

mod faulty;
mod seam;
mod timed;

pub use faulty::{Faulty, Signal};
pub use seam::{Cable, Length};
pub use timed::{Retrying, Timed};
