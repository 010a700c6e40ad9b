//! Has the linker write the bare bytes, which the image then includes.

fn main() {
    println!("cargo::rerun-if-changed=boot.x");
    println!(
        "cargo::rustc-link-arg-bins=-T{}/boot.x",
        env!("CARGO_MANIFEST_DIR")
    );
    println!("cargo::rustc-link-arg-bins=--oformat=binary");
}
