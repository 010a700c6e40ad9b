//! `pioneer flash`, as far as it goes without a probe.

use std::fs;
use std::process::Output;

use pioneer_rig::Image;

use crate::support::pioneer;

fn flash(arguments: &[&str]) -> Output {
    let mut command = pioneer();
    command.arg("flash").args(arguments).current_dir("/");
    command.output().unwrap()
}

#[track_caller]
fn assert_refused(arguments: &[&str], cause: &str) {
    let output = flash(arguments);
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{error}");
    assert!(error.contains(cause), "{error}");
    assert_eq!(error.lines().count(), 1, "{error}");
    assert!(output.stdout.is_empty());
}

#[test]
fn dry_run_finds_the_image_from_any_folder_and_prints_the_plan() {
    let output = flash(&["--dry-run"]);
    assert!(output.status.success(), "{output:?}");
    let plan = String::from_utf8(output.stdout).unwrap();
    for line in [
        "identity  s0, 4 lanes, 460800 baud, internal oscillator",
        "erase     0x08000000..0x08004000  sector 0, 16 KiB",
        "erase     0x080e0000..0x08100000  sector 11, 128 KiB",
        "write     0x080e0000..0x080e003c  identity, 60 bytes",
        "write     0x08020000..0x08020010  firmware, 16 bytes",
        "write     0x08040000..0x08040010  firmware, 16 bytes",
    ] {
        assert!(plan.lines().any(|found| found == line), "{plan}");
    }
    assert!(plan.contains("write     0x08000000.."), "{plan}");
    assert!(!plan.contains("sector 7,"), "past the slots: {plan}");
}

#[test]
fn settings_that_the_chip_cannot_have_are_refused() {
    for (option, value, cause) in [
        ("--name", &*"long".repeat(9), "1 to 32 bytes"),
        ("--baud", "300", "from 57600 to 2000000"),
        ("--baud", "1950000", "the nearest rate is 1909090"),
        ("--crystal", "32", "from 4 to 26 MHz"),
    ] {
        assert_refused(&["--dry-run", option, value], cause);
    }
}

#[test]
fn bad_images_are_refused_with_the_reason() {
    let good = fs::read(Image::find().unwrap()).unwrap();
    let replaced = |from: &[u8], to: &[u8]| {
        let mut image = good.clone();
        while let Some(at) = image.windows(from.len()).position(|bytes| bytes == from) {
            image[at..][..to.len()].copy_from_slice(to);
        }
        image
    };
    let vectors = [0x0800_0000_u32; 2].map(u32::to_le_bytes).concat();
    let in_ram = [0x2000_0000_u32; 2].map(u32::to_le_bytes).concat();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("image.elf");
    let arguments = ["--dry-run", "--image", path.to_str().unwrap()];

    assert_refused(&arguments, "image.elf: cannot read the image");
    for (image, cause) in [
        (Vec::new(), "not an ELF file"),
        (
            fs::read("/bin/sh").unwrap(),
            "not a program for a 32-bit ARM",
        ),
        (good[..good.len() / 2].to_vec(), "cut short or damaged"),
        (replaced(&vectors, &in_ram), "outside the STM32F405's flash"),
        (replaced(b"PIONEER_CONFIG", b"ANOTHER"), "not Pioneer's"),
    ] {
        fs::write(&path, image).unwrap();
        assert_refused(&arguments, cause);
    }
}

/// No probe has this serial number, so a board on the developer's desk is safe.
#[test]
fn missing_probe_is_reported() {
    let cause = if cfg!(feature = "probe") {
        "no debug probe"
    } else {
        "cannot use debug probes"
    };
    assert_refused(&["--probe", "no-such-serial"], cause);
}
