//! `pioneer run` itself, and the commands that talk to a running job.

mod control;
mod doctor;
mod ending;
mod machines;
mod starting;
mod users;
