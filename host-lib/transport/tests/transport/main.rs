//! The endpoint and the libraries on it, over a real fabric.

mod channels;
mod lifetimes;
mod matching;
mod support;
