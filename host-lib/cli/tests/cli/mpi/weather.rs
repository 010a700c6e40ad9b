//! The weather example.

use std::fs;
use std::process::Command;

use super::{Ended, after, on_stock_mpi};
use crate::support::Mpi;
use crate::support::job::{Job, run};

/// No count of ranks divides this grid evenly.
const FORECAST: [&str; 4] = ["--size", "61x37", "--steps", "50"];
/// One column of halo, each way, at each of three stages: two cells deep, three fields.
const HALO_BYTES: u64 = 50 * 3 * 2 * 37 * 2 * 3 * 8;

under_both_mpis!(field_is_the_same_at_any_count_of_ranks_and_on_stock_mpi);

fn field_is_the_same_at_any_count_of_ranks_and_on_stock_mpi(mpi: Mpi) {
    let mut weather = Command::new(mpi.weather());
    weather.args(FORECAST);
    let expected = after("checksum", &on_stock_mpi(mpi, 1, &weather));
    for ranks in [1, 4, 6] {
        let mut command = run(&format!("-n {ranks} --topology ring:3"));
        let ended = Ended::run(command.arg(mpi.weather()).args(FORECAST));
        assert_eq!(ended.printed("checksum"), expected, "{ranks} ranks");
        assert!(ended.printed("mass drift").parse::<f64>().unwrap() < 1e-13);
        if ranks > 1 {
            ended.assert_carried(HALO_BYTES);
            assert_eq!(
                after("checksum", &on_stock_mpi(mpi, ranks, &weather)),
                expected
            );
        }
    }
    let one_step_more = on_stock_mpi(mpi, 1, weather.args(["--steps", "51"]));
    assert_ne!(after("checksum", &one_step_more), expected);
}

#[test]
fn picture_is_a_png_that_decodes_to_a_chart() {
    let mut command = run("-n 2");
    command.arg(Mpi::Mpich.weather()).args(FORECAST);
    let ended = Ended::run(command.args(["--picture", "chart.png"]));
    ended.assert_carried(HALO_BYTES);

    let file = fs::read(ended.job.folder.path().join("chart.png")).unwrap();
    let chunk = |name: &[u8]| {
        let at = file.windows(4).position(|window| window == name).unwrap();
        let length = u32::from_be_bytes(file[at - 4..at].try_into().unwrap());
        &file[at + 4..][..length as usize]
    };
    // The last chunk is always the same, CRC and all.
    assert!(file.starts_with(b"\x89PNG") && file.ends_with(b"IEND\xae\x42\x60\x82"));
    let [width, height] =
        [0, 4].map(|at| u32::from_be_bytes(chunk(b"IHDR")[at..at + 4].try_into().unwrap()));
    let rows = miniz_oxide::inflate::decompress_to_vec_zlib(chunk(b"IDAT")).unwrap();
    assert_eq!((width, rows.len() as u32), (1200, 1201 * height));
    let colours: std::collections::BTreeSet<u8> = rows.into_iter().collect();
    assert!(colours.len() > 100, "{colours:?}");
}

#[test]
fn bad_argument_ends_every_rank_with_one_line() {
    let mut job = Job::start(
        run("-n 2")
            .arg(Mpi::Mpich.weather())
            .args(["--size", "wide"]),
    );
    assert_eq!(job.wait(), Some(2));
    assert_eq!(
        job.read("stderr").matches("weather: --size takes").count(),
        1
    );
    assert!(job.stats()["frames"].as_u64().unwrap() > 0);
}
