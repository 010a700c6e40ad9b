//! `pioneer run` itself, and the commands that talk to a running job.

mod control;
mod doctor;
mod ending;
mod files;
mod machines;
mod starting;
mod succession;
mod users;
