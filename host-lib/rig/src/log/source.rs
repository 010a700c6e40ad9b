//! Putting a crash into words, with the file and line from the image's debugging information.

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use pioneer_protocol::service::{BuildId, Crash, CrashKind};

use crate::Image;

/// One line about a crash. Only the image that crashed can say which file and line an address is.
pub fn describe_crash(crash: &Crash, image: Option<&Image>) -> String {
    let kind = match crash.kind {
        CrashKind::Panic => "panic",
        CrashKind::HardFault => "hard fault",
        CrashKind::Hang => "hang",
        _ => "crash",
    };
    let build = match crash.build {
        BuildId(0) => "before the image had started".to_owned(),
        build => format!("in build {build}"),
    };
    if !crash.file.is_empty() {
        return format!(
            "{kind} at {}:{}, {build}",
            crash.file.escape_debug(),
            crash.line
        );
    } else if crash.address == 0 {
        return format!("{kind} {build}");
    }
    let address = format!("{:#010x}", crash.address);
    let Some(image) = image.filter(|image| image.build() == Some(crash.build)) else {
        return format!("{kind} at {address}, {build}; --image with its ELF file shows the line");
    };
    // After a jump to nowhere, the link register still shows the caller.
    let caller = (crash.link & !1).saturating_sub(1);
    match (source_of(image, crash.address), source_of(image, caller)) {
        (Some(place), _) => format!("{kind} at {place} ({address}), {build}"),
        (None, Some(place)) => format!("{kind} at {address}, called from {place}, {build}"),
        (None, None) => format!("{kind} at {address}, {build}"),
    }
}

/// The innermost place that is the firmware's own, and not a library's that was inlined into it.
fn source_of(image: &Image, address: u32) -> Option<String> {
    let elf = image.parse()?;
    let dwarf = Dwarf::load(|id| {
        let bytes = elf
            .section_by_name(id.name())
            .and_then(|section| section.data().ok());
        Ok::<_, ()>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
    });
    let context = addr2line::Context::from_dwarf(dwarf.ok()?).ok()?;
    let mut frames = context.find_frames(address.into()).skip_all_loads().ok()?;
    let mut places = Vec::new();
    while let Ok(Some(frame)) = frames.next() {
        if let Some(addr2line::Location {
            file: Some(file),
            line: Some(line),
            ..
        }) = frame.location
        {
            places.push(format!("{}:{line}", file.escape_debug()));
        }
    }
    let is_library = |place: &str| {
        ["/library/", "/registry/"]
            .iter()
            .any(|part| place.contains(part))
    };
    places
        .iter()
        .find(|place| !is_library(place))
        .or(places.first())
        .cloned()
}
