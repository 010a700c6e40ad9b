//! Captures, as Wireshark reads them.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pioneer_fabric::Builtin;
use pioneer_fabric::managed::{Config, Error};
use pioneer_protocol::{Frame, HostId};
use pioneer_rig::LiveNetwork;

fn capture_to(path: &Path) -> Result<LiveNetwork, Error> {
    let mut config = Config::new("ring:4".parse::<Builtin>().unwrap().build(None).unwrap());
    config.capture = Some(path.to_owned());
    LiveNetwork::start(config)
}

#[test]
fn a_capture_that_cannot_be_written_is_refused_at_the_start() {
    let error = capture_to(Path::new("/dev/full"))
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.starts_with("cannot write the capture /dev/full: No space"),
        "{error}"
    );
}

#[test]
fn tshark_with_its_defaults_finds_every_captured_frame_whole_and_rightly_addressed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job.pcap");
    let mut live = capture_to(&path).unwrap();
    for (from, to, bytes) in [(HostId(1), HostId(3), 10_001), (HostId(3), HostId(2), 3)] {
        assert_eq!(live.network.stream_write(from, to, &vec![7; bytes]), bytes);
        let limit = Duration::from_secs(60);
        assert!((live.run_until(limit, |network| network.stream_is_idle(from, to))).unwrap());
    }
    live.flush_capture().unwrap();

    let mut tshark = Command::new("tshark");
    tshark.arg("-r").arg(&path).args(["-n", "-T", "fields"]);
    for field in [
        "fc.s_id",
        "fc.d_id",
        "fc.sof",
        "fc.crc.status",
        "frame.len",
        "_ws.col.Info",
        "_ws.expert",
    ] {
        tshark.args(["-e", field]);
    }
    let output = tshark
        .output()
        .expect("tshark is missing: `cargo xtask setup` installs it");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8(output.stdout).unwrap();
    let mut rows: Vec<&str> = text.lines().collect();
    rows.sort_by_key(|row| &row[..8]);

    let row = |from: u8, to: u8, sof: &str, payload| {
        format!(
            "00.00.0{from}\t00.00.0{to}\t0xbcb5{sof}\t1\t{}\tUnknown frame\t",
            Frame::len_for(payload)
        )
    };
    let (connect, normal) = ("5555", "5656");
    let mut expected = vec![row(1, 3, connect, 2112)];
    expected.extend([2112, 2112, 2112, 1553].map(|payload| row(1, 3, normal, payload)));
    expected.push(row(3, 2, connect, 3));
    assert_eq!(rows, expected);
}
