//! The files beside a topology mean to a job what they mean to `pioneer fabric`.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::control::link;
use crate::support::job::{Job, assert_refused, run};
use crate::support::{p4, pioneer};

/// Sends one message from host 0 to host 2, in a folder that `prepare` has filled.
fn send_with(options: &str, prepare: impl Fn(&Path)) -> Job {
    let folder = TempDir::new_in("/tmp").unwrap();
    prepare(folder.path());
    let mut command = run(&format!("-n 3 {options}"));
    command.arg(p4::compile(p4::STEPS));
    let mut job = Job::start_in(folder, command.args("0 send 2 2 receive 0".split(' ')));
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    assert_eq!(job.stats()["payload_bytes"], 6);
    job
}

#[test]
fn roots_steer_a_jobs_traffic() {
    for (root, first_hop) in [("s1", "s1"), ("s4", "s5")] {
        let options = "--topology ring:6 --engine updown --roots roots";
        let job = send_with(options, |at| fs::write(at.join("roots"), root).unwrap());
        assert_ne!(link(&job.stats(), "s0", first_hop)["bytes"], 0, "{root}");
    }
}

#[test]
fn torus_config_must_fit_the_jobs_topology() {
    let write = |folder: &Path| {
        let mut route = pioneer();
        route.args("fabric route torus:5x3 --torus-config-out conf".split(' '));
        assert!(route.current_dir(folder).output().unwrap().status.success());
    };
    let options = "--engine torus --torus-config conf --topology";
    let job = send_with(&format!("{options} torus:5x3"), write);
    let mut misfit = run(&format!("{options} torus:6x6"));
    misfit.arg("true").current_dir(&job.folder);
    assert_refused(&misfit.output().unwrap(), &["torus"]);
}

#[test]
fn chassis_are_found_in_the_folder_that_is_named() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fabric/tests/fixtures");
    let job = send_with("--topology towers.topo --ibnl-dir chassis", |at| {
        fs::copy(fixtures.join("towers.topo"), at.join("towers.topo")).unwrap();
        std::os::unix::fs::symlink(&fixtures, at.join("chassis")).unwrap();
    });
    let mut without = run("--topology towers.topo");
    without.arg("true").current_dir(&job.folder);
    assert_refused(&without.output().unwrap(), &["--ibnl-dir"]);
}
