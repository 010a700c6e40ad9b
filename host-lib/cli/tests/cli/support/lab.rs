//! Boards in Renode, as `pioneer emulate` keeps them, and images that are changed to go wrong.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::thread;
use std::time::{Duration, Instant};

use pioneer_rig::Image;

use super::job::Job;
use super::pioneer;

/// Thumb instructions: one that is undefined, and a loop. Renode sleeps through a shorter loop.
pub(crate) const FAULT: &[u8] = &[0x00, 0xDE];
pub(crate) const HANG: &[u8] = &[0x00, 0xBF, 0xFD, 0xE7];
/// `mov.w r0, #0x30000000; adds r0, #1; bx r0`
pub(crate) const WILD_JUMP: &[u8] = &[0x4F, 0xF0, 0x40, 0x50, 0x01, 0x30, 0x00, 0x47];

/// `ldr.w pc, [pc, #AT]`, with the function's address behind it, wherever that is aligned.
pub(crate) fn jump(from: &str, to: &str) -> Vec<u8> {
    let [from, to] = [from, to].map(|name| default_image().address_of(name).unwrap());
    let (at, padding) = if from & 2 == 0 { (0, 0) } else { (4, 2) };
    [
        &[0xDF, 0xF8, at, 0xF0],
        &[0; 2][..padding],
        &to.to_le_bytes(),
    ]
    .concat()
}

/// A running `pioneer emulate`, whose folder has `rig.toml`.
pub(crate) struct Lab(pub(crate) Job);

impl Lab {
    pub(crate) fn start(options: &str) -> Self {
        let mut emulate = pioneer();
        emulate.args(["emulate", "--rig-out", "rig.toml"]);
        let lab = Self(Job::start(emulate.args(options.split(' '))));
        wait_for_renode("the boards run", || !lab.0.read("stderr").is_empty());
        assert!(lab.path("rig.toml").exists(), "{}", lab.0.read("stderr"));
        lab
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.folder.path().join(file)
    }

    pub(crate) fn run(&self, words: &str) -> Output {
        let mut command = self.0.neighbour(words);
        command.current_dir(self.0.folder.path()).output().unwrap()
    }
}

/// Renode needs seconds of a core, of which a busy machine may give it a twentieth.
pub(crate) fn wait_for_renode(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(900),
            "waited in vain until {what}"
        );
        thread::sleep(Duration::from_millis(50));
    }
}

/// All that a command printed, which must have ended with `status`.
#[track_caller]
pub(crate) fn printed(output: Output, status: i32) -> String {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

pub(crate) fn default_image() -> Image {
    Image::open(&Image::find().unwrap()).unwrap()
}

/// `cargo xtask setup` builds it from the repository's history.
pub(crate) fn released_image() -> PathBuf {
    Image::find().unwrap().with_file_name("released.elf")
}

/// Writes the default image with `code` at the start of a function, and gives its build id.
pub(crate) fn patched_image(path: &Path, function: &str, code: &[u8]) -> String {
    let image = default_image();
    let address = image.address_of(function).unwrap() & !1;
    let segment = image
        .segments()
        .iter()
        .rfind(|segment| segment.address <= address)
        .unwrap();
    let mut elf = fs::read(image.path()).unwrap();
    let start = memchr::memmem::find(&elf, &segment.bytes).unwrap();
    elf[start + (address - segment.address) as usize..][..code.len()].copy_from_slice(code);
    fs::write(path, elf).unwrap();
    Image::open(path).unwrap().build().unwrap().to_string()
}

/// Writes an image that works as the default one does, but is another build, and gives its id.
pub(crate) fn next_image(path: &Path) -> String {
    // No interrupt that lacks a handler is ever enabled.
    patched_image(path, "DefaultHandler", FAULT)
}
