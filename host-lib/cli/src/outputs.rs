//! Keeps a command from writing over another file that it names.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail};

/// A file, and what it is to the command: `--stats`, or `the program`.
pub(crate) type Named<'a> = (&'a str, Option<&'a Path>);

#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    Unmade(PathBuf),
}

/// A pipe or a device has none, since it may take several outputs.
fn identity(path: &Path) -> Option<Identity> {
    match path.metadata() {
        Ok(file) => (file.is_file()).then(|| Identity::Inode(file.dev(), file.ino())),
        Err(_) => {
            let folder = path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
            Some(Identity::Unmade(folder.join(path.file_name()?)))
        }
    }
}

/// Fails if one of `outputs` is one of `inputs`, or another output.
pub(crate) fn check_distinct(outputs: &[Named<'_>], inputs: &[Named<'_>]) -> Result<()> {
    // An input that is no file may be a name, such as `ring:4`.
    let inputs = inputs.iter().filter(|it| it.1.is_some_and(Path::exists));
    let mut taken: Vec<_> =
        (inputs.map(|&(role, path)| (role.to_owned(), path.and_then(identity)))).collect();
    for (role, path) in outputs.iter().filter_map(|it| Some((it.0, it.1?))) {
        let own = identity(path);
        if let Some((other, _)) = taken.iter().find(|it| own.is_some() && it.1 == own) {
            bail!(
                "{role} {} would replace {other}; write to another file",
                path.display()
            );
        }
        taken.push((format!("the file of {role}"), own));
    }
    Ok(())
}
