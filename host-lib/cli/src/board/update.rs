//! `pioneer update`: a new image for each board, over the fabric.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use pioneer_rig::{
    Outcome, Progress, RemoteBoard, RigFile, SignedImage, UpdateKey, describe_crash,
};

use crate::control::gateway;

/// Send boards a new image over the fabric, one at a time, with no probe
///
/// A board tries the image, and returns to its old one unless it runs for 3 s and all its links to
/// other switches come back. It works while a job runs on the rig. The first board that fails ends
/// the update: the status is 1 if the image failed its trial or was interrupted, and 2 if it was
/// refused.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer update --boards rig.toml --update-key update.key
  pioneer update --boards rig.toml --update-key update.key --image new.elf s1")]
pub(crate) struct Args {
    /// The rig file
    #[arg(long, value_name = "RIG")]
    boards: PathBuf,
    /// The key that `pioneer flash --update-key` gave the boards
    #[arg(long, value_name = "FILE")]
    update_key: PathBuf,
    /// The firmware's ELF file [default: the one built or installed with pioneer]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// The boards to update [default: all of the rig file's, in its order]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub(crate) fn run(mut args: Args) -> Result<ExitCode> {
    let rig = RigFile::read(&args.boards)?;
    for name in &args.names {
        rig.board(name)?;
    }
    if args.names.is_empty() {
        args.names = rig.boards.iter().map(|board| board.name.clone()).collect();
    }
    let image = super::open_image(args.image)?;
    let signed = SignedImage::new(&image, &UpdateKey::read(&args.update_key)?)?;
    let mut gateway = gateway::open(&args.boards, &rig)?;

    // A board that cannot be updated is found before any other has been.
    for name in &args.names {
        ensure!(
            RemoteBoard::find(&mut *gateway, name)?.status()?.has_key,
            "board {name}: it has no update key, so it takes no update; give it one with \
             `pioneer flash --update-key`"
        );
    }
    for name in &args.names {
        let mut board = RemoteBoard::find(&mut *gateway, name)?;
        let (old, new) = (board.status()?.build, signed.build());
        let failure = match update(&mut board, &signed)? {
            Outcome::Installed => {
                writeln!(io::stdout(), "Updated {name} from build {old} to {new}.")?;
                continue;
            }
            Outcome::Refused(refusal) => bail!("board {name} refuses the update: {refusal}"),
            Outcome::Interrupted => {
                "restarted during the update, which can be run again".to_owned()
            }
            Outcome::RolledBack(None) => {
                format!(
                    "rolled back, as build {new} did not bring its links up in time, or did not find the update key"
                )
            }
            Outcome::RolledBack(Some(crash)) => {
                format!(
                    "rolled back after a {}",
                    describe_crash(&crash, Some(&image))
                )
            }
        };
        note!(
            "board {name} {failure}; it runs build {}",
            board.status()?.build
        );
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn update(board: &mut RemoteBoard, image: &SignedImage) -> Result<Outcome> {
    let bar = super::progress_bar();
    bar.set_length(image.size() as u64);
    let outcome = board.update(image, &mut |progress| {
        let (stage, done) = match progress {
            Progress::Preparing => ("Erasing", 0),
            Progress::Sending(done) => ("Sending", done),
            Progress::Trying => ("Trying", image.size()),
        };
        bar.set_message(stage);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    Ok(outcome?)
}
