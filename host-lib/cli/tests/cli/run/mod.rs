//! `pioneer run` itself, and the commands that talk to a running job.

mod control;
mod doctor;
mod ending;
mod files;
mod joining;
mod limits;
mod machines;
mod signals;
mod slurm;
mod starting;
mod succession;
mod users;
