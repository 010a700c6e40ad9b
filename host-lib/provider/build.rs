//! Keeps the provider in memory once it is loaded.

fn main() {
    // A process attaches to the fabric once, but an MPI may load and unload libfabric many times.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
