//! The rig file, which says how real boards are wired to this machine.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{self, Path, PathBuf};

use pioneer_protocol::{BoardConfig, PortId};
use pioneer_topology::files;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::{BoardError, PORTS, open_file};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;

/// A rig file that has been read and checked.
#[derive(Debug)]
pub struct RigFile {
    path: PathBuf,
    /// Its boards, in its order.
    pub boards: Vec<RigBoard>,
}

/// One board of a rig file.
#[derive(Clone, Debug)]
pub struct RigBoard {
    /// The name of its switch.
    pub name: String,
    /// The rate of its ports.
    pub baud: u32,
    /// The serial device of each port that leads to this machine.
    pub ports: BTreeMap<PortId, PathBuf>,
    /// Its debug probe, as `pioneer flash --probe` takes it.
    pub probe: Option<String>,
    /// The rig file's folder, where commands run and relative paths start.
    pub(super) folder: PathBuf,
    pub(super) reset: Option<String>,
    pub(super) power_off: Option<String>,
    pub(super) power_on: Option<String>,
    #[cfg_attr(not(feature = "logs"), expect(dead_code))]
    pub(super) log: Option<String>,
}

impl RigBoard {
    /// Those of its serial devices that exist, each by the one path that has no links.
    pub fn devices(&self) -> Vec<PathBuf> {
        self.ports
            .values()
            .flat_map(|device| device.canonicalize())
            .collect()
    }
}

/// Read first, so that a later version is not reported as a mistake in this one.
#[derive(Deserialize)]
struct Preamble {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: u32,
    baud: Option<Spanned<u32>>,
    #[serde(default)]
    board: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Spanned<String>,
    #[serde(default)]
    ports: BTreeMap<String, Spanned<String>>,
    probe: Option<Spanned<String>>,
    reset: Option<String>,
    power_off: Option<String>,
    power_on: Option<String>,
    log: Option<String>,
}

impl RigFile {
    /// Reads a rig file, and opens none of its ports.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has a mistake, whose line is named.
    pub fn read(path: &Path) -> Result<Self, BoardError> {
        let text = open_file(path).and_then(|file| files::read_to_string(file, MAX_BYTES));
        let mut text = text.map_err(|error| {
            BoardError::new(path.display(), format!("cannot read the rig file: {error}"))
        })?;
        // Cleaning changes strings too, and a valid file's commands and paths must stay as they are.
        if text.parse::<toml::Table>().is_err() {
            text = files::clean(&text);
        }
        Parser { path, text: &text }.rig()
    }

    /// The board of this name.
    ///
    /// # Errors
    ///
    /// If the file has none.
    pub fn board(&self, name: &str) -> Result<&RigBoard, BoardError> {
        let found = self.boards.iter().find(|board| board.name == name);
        found.ok_or_else(|| {
            let names: Vec<_> = self.boards.iter().map(|b| b.name.as_str()).collect();
            let cause = format!("no board is named \"{name}\"; it has {}", names.join(", "));
            BoardError::new(self.path.display(), cause)
        })
    }
}

struct Parser<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Parser<'_> {
    fn rig(&self) -> Result<RigFile, BoardError> {
        let Some(version) = self.parse::<Preamble>()?.version else {
            return Err(self.fail(
                0..0,
                format!("a rig file starts with `version = {VERSION}`"),
            ));
        };
        if *version.get_ref() != VERSION {
            let cause = format!("this release reads version {VERSION} of the rig file only");
            return Err(self.fail(version.span(), cause));
        }
        let document: Document = self.parse()?;
        let baud = match document.baud {
            None => BoardConfig::DEFAULT_BAUD,
            Some(baud) => (BoardConfig::default().with_baud(*baud.get_ref()))
                .map_err(|error| self.fail(baud.span(), error))?
                .baud(),
        };
        let mut boards = Vec::new();
        let mut devices = BTreeMap::new();
        for (index, entry) in document.board.iter().enumerate() {
            let name = &entry.name;
            if let Some(first) = document.board[..index].iter().find(|e| e.name == *name) {
                let what = format!("board \"{}\"", name.get_ref());
                return Err(self.twice(what, first.name.span(), name.span()));
            }
            if let Some(probe) = &entry.probe {
                let mut earlier = document.board[..index].iter().flat_map(|e| &e.probe);
                if let Some(first) =
                    earlier.find(|e| e.get_ref().eq_ignore_ascii_case(probe.get_ref()))
                {
                    let what = format!("probe \"{}\"", probe.get_ref());
                    return Err(self.twice(what, first.span(), probe.span()));
                } else if probe.get_ref().trim().is_empty() {
                    let cause = "the probe has no name; `pioneer flash --list-probes` gives them";
                    return Err(self.fail(probe.span(), cause));
                }
            }
            boards.push(self.board(entry, baud, &mut devices)?);
        }
        if devices.is_empty() && boards.iter().all(|board| board.probe.is_none()) {
            let cause = "no [[board]] has `ports`, so none can be reached from this machine";
            return Err(BoardError::new(self.path.display(), cause));
        }
        let path = self.path.to_owned();
        Ok(RigFile { path, boards })
    }

    fn board(
        &self,
        entry: &Entry,
        baud: u32,
        devices: &mut BTreeMap<PathBuf, Range<usize>>,
    ) -> Result<RigBoard, BoardError> {
        let name = entry.name.get_ref();
        BoardConfig::new(name).map_err(|error| self.fail(entry.name.span(), error))?;
        let mut folder = path::absolute(self.path).unwrap_or_else(|_| self.path.to_owned());
        folder.pop();
        let mut ports = BTreeMap::new();
        for (key, device) in &entry.ports {
            let Some(port) = (0..PORTS).map(PortId).find(|port| port.to_string() == *key) else {
                let cause = format!("a board has ports 0 to {}, and no \"{key}\"", PORTS - 1);
                return Err(self.fail(device.span(), cause));
            };
            let path = folder.join(device.get_ref());
            if let Some(first) = devices.insert(path.clone(), device.span()) {
                return Err(self.twice(device.get_ref(), first, device.span()));
            }
            ports.insert(port, path);
        }
        Ok(RigBoard {
            name: name.clone(),
            baud,
            ports,
            probe: entry.probe.clone().map(Spanned::into_inner),
            folder,
            reset: entry.reset.clone(),
            power_off: entry.power_off.clone(),
            power_on: entry.power_on.clone(),
            log: entry.log.clone(),
        })
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, BoardError> {
        toml::from_str(self.text)
            .map_err(|error| self.fail(error.span().unwrap_or_default(), error.message()))
    }

    fn twice(&self, what: impl Display, first: Range<usize>, again: Range<usize>) -> BoardError {
        let cause = format!("{what} is named twice (also on line {})", self.line(&first));
        self.fail(again, cause)
    }

    fn fail(&self, span: Range<usize>, cause: impl Display) -> BoardError {
        let place = format!("{}:{}", self.path.display(), self.line(&span));
        BoardError::new(place, cause)
    }

    fn line(&self, span: &Range<usize>) -> usize {
        let before = self.text.bytes().take(span.start);
        before.filter(|&byte| byte == b'\n').count() + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users keep files like this one, so every later release must read it.
    const VERSION_1: &str = r#"version = 1
baud = 115200

[[board]]
name = "left"
ports = { 1 = "/dev/ttyUSB0", 2 = "tty/b" }
reset = "./reset left"
power_off = "./power 1 off"
power_on = "./power 1 on"
log = "pioneer logs --once"

[[board]]
name = "right"
"#;

    fn parse(text: &str) -> Result<RigFile, BoardError> {
        let path = Path::new("/lab/rig.toml");
        Parser { path, text }.rig()
    }

    fn read(bytes: &[u8]) -> RigFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        RigFile::read(file.path()).unwrap()
    }

    #[test]
    fn version_1_opens_however_it_is_saved() {
        let marked = format!("\u{feff}{VERSION_1}");
        let saved: [Vec<u8>; _] = [
            VERSION_1.into(),
            VERSION_1.replace('\n', "\r\n").into(),
            VERSION_1.replace('\n', "\r").into(),
            VERSION_1.replace("\nreset", "\rreset").into(),
            VERSION_1.replace(' ', "\u{a0}").into(),
            format!("```toml\n{VERSION_1}```\n").into(),
            [b"# Z\xfcrich\n", VERSION_1.as_bytes()].concat(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.into(),
        ];
        for bytes in saved {
            let rig = read(&bytes);
            let left = rig.board("left").unwrap();
            assert_eq!(left.baud, 115_200);
            assert_eq!(left.ports[&PortId(1)], Path::new("/dev/ttyUSB0"));
            assert_eq!(left.ports[&PortId(2)], rig.path.with_file_name("tty/b"));
            assert_eq!(left.reset.as_deref(), Some("./reset left"));
            assert!(rig.board("right").unwrap().ports.is_empty());
        }
    }

    #[test]
    fn each_board_may_name_a_probe_of_its_own() {
        let with_probes = |left: &str, right: &str| {
            let text = VERSION_1.replace("\nreset", &format!("\nprobe = '{left}'\nreset"));
            parse(&format!("{text}probe = '{right}'\n"))
        };
        let rig = with_probes("066DFF51", "0483:374b:AB12").unwrap();
        assert_eq!(rig.boards[1].probe.as_deref(), Some("0483:374b:AB12"));
        let error = with_probes("AB12", "ab12").unwrap_err().to_string();
        assert!(error.ends_with(":15: probe \"ab12\" is named twice (also on line 7)"));
        let error = with_probes("", "AB12").unwrap_err().to_string();
        assert!(error.contains(":7: the probe has no name"), "{error}");
    }

    #[test]
    fn a_valid_file_keeps_every_character_of_its_commands() {
        let command = "echo “a\u{a0}b” –\tc\n  indented";
        let text = VERSION_1.replace("\"./reset left\"", &format!("'{0}{command}{0}'", "''"));
        let rig = read(text.as_bytes());
        assert_eq!(rig.board("left").unwrap().reset.as_deref(), Some(command));
    }

    #[test]
    fn each_mistake_is_reported_with_its_line() {
        for (right, wrong, report) in [
            ("version = 1", "", ":1: a rig file starts with"),
            (
                "version = 1",
                "version = 2\nnew = 1",
                ":1: this release reads",
            ),
            ("115200", "300", ":2: the baud rate"),
            ("2 = ", "9 = ", ":6: a board has ports"),
            ("tty/b", "/dev/ttyUSB0", ":6: /dev/ttyUSB0 is named twice"),
            ("reset =", "rest =", ":7: unknown field `rest`"),
            (
                "\"right\"",
                "\"left\"",
                ":13: board \"left\" is named twice",
            ),
            ("\"right\"", "\"\"", ":13: a board's name"),
            ("ports", "# ports", ": no [[board]] has `ports`"),
        ] {
            let error = parse(&VERSION_1.replace(right, wrong)).unwrap_err();
            let expected = format!("/lab/rig.toml{report}");
            assert!(error.to_string().starts_with(&expected), "{error}");
        }
    }

    /// The sample, with a few spans cut out, repeated or overwritten.
    fn damaged(rng: &mut fastrand::Rng) -> String {
        let mut text: Vec<char> = VERSION_1.chars().collect();
        let letters: Vec<char> = "[]{}=,.\"'#\\ \r\n-09aé\u{1b}😀".chars().collect();
        for _ in 0..rng.u8(1..4) {
            let start = rng.usize(..text.len());
            let span = start..text.len().min(start + (1 << rng.u8(..6)));
            let new = match rng.u8(..3) {
                0 => Vec::new(),
                1 => text[span.clone()].repeat(2),
                _ => vec![letters[rng.usize(..letters.len())]],
            };
            text.splice(span, new);
        }
        text.into_iter().collect()
    }

    #[test]
    fn a_damaged_file_gives_a_usable_rig_or_an_error_with_one_of_its_lines() {
        let mut refusals = 0;
        for seed in 0..2000 {
            let text = damaged(&mut fastrand::Rng::with_seed(seed));
            let error = match parse(&text) {
                Ok(rig) => {
                    let mut ports = rig
                        .boards
                        .iter()
                        .flat_map(|board| board.ports.keys())
                        .peekable();
                    assert!(
                        ports.peek().is_some() && ports.all(|port| port.0 < PORTS),
                        "seed {seed}"
                    );
                    continue;
                }
                Err(error) => error.to_string(),
            };
            let (place, cause) = error.split_once(": ").unwrap();
            let is_placed = match place.strip_prefix("/lab/rig.toml:") {
                Some(line) => (1..=text.split('\n').count()).contains(&line.parse().unwrap()),
                None => place == "/lab/rig.toml" && cause.starts_with("no [[board]]"),
            };
            assert!(is_placed && !cause.is_empty(), "seed {seed}: {error}");
            refusals += 1;
        }
        assert!((1000..2000).contains(&refusals), "{refusals} refusals");
    }

    #[test]
    fn a_device_named_in_place_of_the_file_is_not_read() {
        let error = RigFile::read(Path::new("/dev/null")).unwrap_err();
        assert_eq!(
            error.to_string(),
            "/dev/null: cannot read the rig file: it is a device, not a file"
        );
    }
}
