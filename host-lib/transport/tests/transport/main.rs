//! The endpoint and the libraries on it, over a real fabric.

mod channels;
mod collectives;
mod devices;
mod lifetimes;
mod machines;
mod matching;
mod messages;
mod proxy;
mod ranks;
mod support;
mod used_endpoint;
