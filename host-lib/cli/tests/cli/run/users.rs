//! Jobs of users who are not root, and the wall between two users.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::support::job::{Job, assert_refused, traffic};
use crate::support::{Mpi, pioneer};

const OWNER: u32 = 65534;
const STRANGER: u32 = 65533;

#[test]
fn plain_user_runs_a_job_that_another_cannot_reach() {
    let is_root = geteuid().is_root();
    // Other users may be unable to read the build folder. Open MPI is the system's.
    let folder = TempDir::new_in("/tmp").unwrap();
    let (program, app) = (folder.path().join("pioneer"), folder.path().join("app"));
    for (from, to) in [
        (pioneer().get_program(), &program),
        (traffic(Mpi::OpenMpi).as_os_str(), &app),
    ] {
        assert!(
            Command::new("install")
                .arg(from)
                .arg(to)
                .status()
                .unwrap()
                .success()
        );
    }
    let scratch = folder.path().join("tmp");
    fs::create_dir(&scratch).unwrap();
    let as_user = |user: u32| {
        let mut command = Command::new(&program);
        command
            .env("HOME", &scratch)
            .env("TMPDIR", &scratch)
            .env("PATH", "/usr/bin:/bin");
        if is_root {
            command.uid(user).gid(user);
        }
        command
    };
    for path in [folder.path(), &scratch] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        chown(path, is_root.then_some(OWNER), None).unwrap();
    }
    let mut run = as_user(OWNER);
    run.args(["run", "-n", "2", "--stats", "stats.json", "./app", "stop"]);
    let mut job = Job::start_in(folder, &mut run);
    job.rank(1);

    let top = ["top", "--json", "--job", &job.id().to_string()];
    assert!(as_user(OWNER).args(top).output().unwrap().status.success());
    let private = fs::read_dir(&scratch)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert_eq!(
        private.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    if is_root {
        assert_refused(
            &as_user(STRANGER).args(top).output().unwrap(),
            &["no running job"],
        );
        for entry in fs::read_dir(&private).unwrap() {
            let mut stat = Command::new("stat");
            stat.arg(entry.unwrap().path())
                .env("LC_ALL", "C")
                .uid(STRANGER)
                .gid(STRANGER);
            let error = String::from_utf8(stat.output().unwrap().stderr).unwrap();
            assert!(error.contains("Permission denied"), "{error}");
        }
    } else {
        // Written past the harness, which would hide it.
        let notice = b"only root can act as a second user, so the folder's mode stands for that\n";
        std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    job.finish();
}
