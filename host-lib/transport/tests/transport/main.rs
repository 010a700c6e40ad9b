//! The endpoint and the libraries on it, over a real fabric.

mod channels;
mod collectives;
mod devices;
mod lifetimes;
mod matching;
mod messages;
mod ranks;
mod support;
mod used_endpoint;
