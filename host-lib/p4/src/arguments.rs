//! p4's own options, and starting a job from them.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{ptr, slice};

use crate::error::{Result, natural};

/// Options of the original p4 that mean nothing here. Each is dropped, with its value.
const IGNORED: [&str; 4] = ["-p4gm", "-p4dmn", "-p4ssport", "-p4rdbg"];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) debug_level: Option<c_int>,
    procgroup: Option<PathBuf>,
    /// The command line as it was given.
    command: Vec<OsString>,
}

impl Options {
    /// Takes p4's options out of a program's arguments.
    ///
    /// # Safety
    /// Either pointer is null, or they are `main`'s.
    pub(crate) unsafe fn take(argc: *mut c_int, argv: *mut *mut c_char) -> Result<Self> {
        // SAFETY: the caller's promise.
        let Some(argc) = (unsafe { argc.as_mut() }).filter(|_| !argv.is_null()) else {
            return Ok(Self::default());
        };
        // SAFETY: the caller's promise.
        let words = unsafe { slice::from_raw_parts_mut(argv, natural("argc", *argc)?) };
        let text = |&word: &*mut c_char| {
            // SAFETY: each of `main`'s arguments is a C string.
            OsStr::from_bytes(unsafe { CStr::from_ptr(word) }.to_bytes()).to_owned()
        };
        let command: Vec<_> = words.iter().map(text).collect();

        let (mut options, mut kept) = (Self::default(), 0);
        let mut rest = command.iter().enumerate();
        while let Some((at, word)) = rest.next() {
            let name = word.to_str().unwrap_or_default();
            if name != "-p4pg" && name != "-p4dbg" && !IGNORED.contains(&name) {
                words[kept] = words[at];
                kept += 1;
                continue;
            }
            let (_, value) = rest.next().ok_or_else(|| format!("{name} needs a value"))?;
            if name == "-p4pg" {
                options.procgroup = Some(value.into());
            } else if name == "-p4dbg" {
                let level = value.to_str().and_then(|level| level.parse().ok());
                options.debug_level = Some(level.ok_or("-p4dbg needs a whole number")?);
            }
        }
        words[kept..].fill(ptr::null_mut());
        *argc = kept as c_int;
        Ok(Self { command, ..options })
    }

    /// Replaces a program that was started by hand with the `pioneer run` of its procgroup file.
    /// Returns only to say why it could not.
    pub(crate) fn start_job(self) -> String {
        let program = self.command.first().cloned().unwrap_or("PROGRAM".into());
        let mut own = program.clone();
        own.push(".pg");
        let usual = || {
            [own.into(), PathBuf::from("procgroup")]
                .into_iter()
                .find(|file| file.exists())
        };
        let advice = format!(
            "run `pioneer run --procgroup FILE -- {}`",
            program.display()
        );
        let Some(file) = self
            .procgroup
            .or_else(usual)
            .filter(|_| !self.command.is_empty())
        else {
            return format!("no procgroup file was found; give -p4pg FILE, or {advice}");
        };
        let mut pioneer = Command::new("pioneer");
        pioneer.args(["run", "--procgroup"]).arg(file).arg("--");
        let error = pioneer.args(self.command).exec();
        format!("cannot start pioneer ({error}); put it on PATH, or {advice}")
    }
}
