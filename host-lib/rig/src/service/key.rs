//! The key that signs updates. Its file is an Ed25519 private key in PEM, as OpenSSL writes it.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ed25519_compact::KeyPair;
use pioneer_topology::files;
use pioneer_update::manifest;

use crate::{BoardError, open_file};

const MAX_BYTES: u64 = 64 << 10;

/// A private key. Boards get only its public half.
pub struct UpdateKey(pub(super) KeyPair);

impl UpdateKey {
    /// Reads a key file.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or holds no such key.
    pub fn read(path: &Path) -> Result<Self, BoardError> {
        let fail = |cause: String| BoardError::new(path.display(), cause);
        let text = open_file(path).and_then(|file| files::read_to_string(file, MAX_BYTES));
        let text = text.map_err(|error| fail(format!("cannot read the update key: {error}")))?;
        let text = files::clean(&text);
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        KeyPair::from_pem(&lines.join("\n")).map(Self).map_err(|_| {
            fail(
                "not an update key, which is an Ed25519 private key in PEM with no password; \
                 `pioneer flash --update-key` makes one where there is no file"
                    .to_owned(),
            )
        })
    }

    /// Makes a new key, in a file that only its owner can read. `None` if the file exists.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn create(path: &Path) -> Result<Option<Self>, BoardError> {
        let keys = KeyPair::generate();
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path);
        // A board must never hold a key whose file a crash has lost.
        let written = file.and_then(|mut file| {
            file.write_all(keys.sk.to_pem().as_bytes())?;
            file.sync_all()
        });
        match written {
            Ok(()) => Ok(Some(Self(keys))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(BoardError::new(
                path.display(),
                format!("cannot make the update key: {error}"),
            )),
        }
    }

    /// What a board keeps of it, at [`Image::KEY_ADDRESS`](crate::Image::KEY_ADDRESS).
    pub fn block(&self) -> [u8; manifest::KEY_BLOCK_LEN] {
        manifest::key_block(&self.0.pk)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn openssl_reads_our_keys_and_we_read_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let openssl = |words: &str| {
            let mut openssl = Command::new("openssl");
            let output = openssl.args(words.split(' ')).current_dir(&folder).output();
            let output = output.expect("openssl is missing: `cargo xtask setup` installs it");
            assert!(output.status.success(), "{output:?}");
            output.stdout
        };
        openssl("genpkey -algorithm ed25519 -out theirs");
        UpdateKey::create(&folder.path().join("ours")).unwrap();
        for file in ["theirs", "ours"] {
            let key = UpdateKey::read(&folder.path().join(file)).unwrap();
            let public = openssl(&format!("pkey -in {file} -pubout -outform DER"));
            assert!(public.ends_with(&*manifest::key_in(&key.block()).unwrap()));
        }
    }

    #[test]
    fn new_key_is_private_is_never_replaced_and_opens_however_it_is_saved() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("update.key");
        let key = UpdateKey::create(&path).unwrap().unwrap();
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert!(UpdateKey::create(&path).unwrap().is_none());

        let text = fs::read_to_string(&path).unwrap();
        for saved in [
            text.clone(),
            text.replace('\n', "\r\n"),
            text.replace('\n', " \n  "),
            format!("\u{feff}{}", text.trim_end()),
        ] {
            fs::write(&path, saved).unwrap();
            assert_eq!(UpdateKey::read(&path).unwrap().block(), key.block());
        }
        for wrong in [String::new(), key.0.pk.to_pem(), text.replace("MC4", "")] {
            fs::write(&path, wrong).unwrap();
            let error = UpdateKey::read(&path).err().unwrap().to_string();
            assert!(error.contains("update.key: not an update key"), "{error}");
        }
    }
}
