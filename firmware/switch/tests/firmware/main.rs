//! The firmware's behaviour in virtual time, and the exploration of its states.

mod explore;
mod router;
mod switch;
