//! Has the C compiler check our declarations against libfabric's own headers.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use super::{ROOM_TO_GROW, attributes, constants, objects, transfers};

/// Where we take one field of a C structure to be.
pub(super) struct Field {
    pub(super) parent: &'static str,
    pub(super) name: &'static str,
    pub(super) offset: usize,
    pub(super) size: usize,
}

const HEADERS: [&str; 5] = [
    "fi_atomic.h",
    "fi_cm.h",
    "fi_errno.h",
    "fi_tagged.h",
    "providers/fi_prov.h",
];

/// C expressions that hold if our declarations are right.
fn claims() -> Vec<String> {
    let mut claims = Vec::new();
    let fields = [attributes::FIELDS, objects::FIELDS, transfers::FIELDS];
    for field in fields.into_iter().flatten() {
        let (parent, name) = (field.parent, field.name.trim_start_matches("r#"));
        let (offset, size) = (field.offset, field.size);
        claims.push(format!("offsetof(struct {parent}, {name}) == {offset}"));
        claims.push(format!("sizeof(((struct {parent} *)0)->{name}) == {size}"));
        claims.push(format!("sizeof(struct {parent}) <= {ROOM_TO_GROW}"));
    }
    for (name, value) in constants::CONSTANTS {
        claims.push(format!("(uint64_t){name} == {value}ull"));
    }
    claims
}

fn compile(headers: &Path, claims: &[String]) -> Output {
    assert!(
        headers.join("rdma/fabric.h").exists(),
        "{} has no libfabric headers: run `cargo xtask test`",
        headers.display()
    );
    let includes = HEADERS.iter().map(|h| format!("#include <rdma/{h}>\n"));
    let asserts = claims
        .iter()
        .map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source: String = includes.chain(asserts).collect();
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-w", "-xc", "-", "-I"])
        .arg(headers)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    let mut input = compiler.stdin.take().expect("a pipe");
    std::thread::spawn(move || input.write_all(source.as_bytes()));
    compiler.wait_with_output().expect("the compiler ends")
}

fn assert_matches(headers: &Path) {
    let output = compile(headers, &claims());
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaints}");
}

#[test]
fn declarations_match_the_systems_headers() {
    assert_matches(Path::new("/usr/include"));
}

#[test]
fn declarations_match_conda_forges_headers() {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools");
    assert_matches(&tools.join("libfabric-headers/include"));
}

#[test]
fn a_wrong_offset_is_caught() {
    let wrong = ["offsetof(struct fi_info, caps) == 0".to_owned()];
    let output = compile(Path::new("/usr/include"), &wrong);
    assert!(String::from_utf8_lossy(&output.stderr).contains(&wrong[0]));
}
