use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn read(text: &[u8]) -> Result<Procgroup> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    Procgroup::read(file.path(), &["master".into(), "input".into()])
}

#[test]
fn first_line_counts_the_processes_besides_the_master_however_the_file_is_saved() {
    let windows =
        "\u{feff}# ring\r\n\r\nlocal\t1 # two\r\n LOCALHOST 0 gone\r\n127.0.0.1  2\t/bin/sh me";
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [windows.as_bytes(), &utf16, b"local 1\rlocal 2 /bin/sh\r"] {
        let Procgroup { groups, machines } = read(text).unwrap();
        let spelled = |group: &Group| {
            format!(
                "{} {}",
                group.ranks,
                group.command.join(" ".as_ref()).display()
            )
        };
        let groups: Vec<_> = groups.iter().map(spelled).collect();
        assert_eq!(
            groups,
            ["1 master input", "1 master input", "2 /bin/sh input"]
        );
        assert!(machines.is_empty());
    }
}

#[test]
fn machines_keep_the_order_of_the_file_and_may_repeat() {
    let text =
        b"a.invalid:7000 0\na.invalid:7000 1 p\nb.invalid 3 p\nc.invalid 0 p\na.invalid:7000 1 p";
    let machines = read(text).unwrap().machines;
    let machines: Vec<_> = machines
        .iter()
        .map(|(address, ranks)| format!("{address} {ranks}"))
        .collect();
    assert_eq!(
        machines,
        ["a.invalid:7000 2", "b.invalid 3", "a.invalid:7001 1"]
    );
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (text, expected) in [
        ("# nothing", ":1: the file lists no host"),
        ("local 0\r\nlocalhost", ":2: expected `HOST COUNT"),
        ("local -1", ":1: \"-1\" is not a number of processes"),
        ("local,0 1", ":1: \"local,0\" is not a host's name"),
        ("local 0\nnode:0 1", ":2: \"node:0\": the port is a number"),
        ("local 1\n\nlocal 99999", ":3: a job has at most 1024"),
        (
            "local 0\nlocal 1 /no/such",
            ":2: program /no/such not found",
        ),
    ] {
        let error = format!("{:#}", read(text.as_bytes()).err().unwrap());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn endless_and_huge_files_are_refused() {
    let error = Procgroup::read("/dev/zero".as_ref(), &["master".into()]).err();
    assert!(format!("{:#}", error.unwrap()).contains("is not text"));
    let error = read(&b"# a remark\n".repeat(2 << 20)).err();
    assert!(format!("{:#}", error.unwrap()).contains("over the limit of 16 MiB"));
}

/// The bytes that an editor saves: UTF-8 with or without its mark, or UTF-16 in either order.
fn saved(text: &str, encoding: usize) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match encoding {
        0 => text.into(),
        1 => marked.into(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_process_is_on_the_machine_of_its_line(
        lines in vec((select(&["a.invalid", "b.invalid", "c.invalid"][..]), 0..5_usize), 1..8),
        gap in "[ \t]{1,3}",
        remark in "( #[ -~é]{0,9})?",
        newline in "\n{1,2}|\r\n|\r",
        encoding in 0..4_usize,
    ) {
        let line = |(host, count): &(&str, usize)| format!("{host}{gap}{count}{remark}{newline}");
        let text: String = lines.iter().map(line).collect();
        let Procgroup { groups, machines } = read(&saved(&text, encoding)).unwrap();

        let others = lines.iter().flat_map(|&(host, count)| vec![host; count]);
        let expected: Vec<_> = [lines[0].0].into_iter().chain(others).collect();
        let addresses: Vec<_> = machines.iter().map(|(address, _)| address.to_string()).collect();
        let hosts = addresses.iter().map(|address| address.split(':').next().unwrap());
        let placed = hosts.zip(&machines).flat_map(|(host, &(_, ranks))| vec![host; ranks]);
        prop_assert_eq!(groups.iter().map(|group| group.ranks).sum::<usize>(), expected.len());
        prop_assert_eq!(placed.collect::<Vec<_>>(), expected);
        for (at, address) in addresses.iter().enumerate() {
            let clashes = address.contains(':') && addresses[..at].contains(address);
            prop_assert!(!clashes, "{} is listed twice", address);
        }
    }

    #[test]
    fn damaged_file_is_read_or_refused_with_a_line(
        damage in vec((0..40_usize, prop_oneof![any::<u8>(), select(&b" \n#:[]-09"[..])]), 1..4),
        encoding in 0..4_usize,
    ) {
        let mut bytes = saved("local 0\na.invalid:9 12 p me\nb.invalid 1 # c\n", encoding);
        for (at, byte) in damage {
            bytes[at] = byte;
        }
        let text = files::read_to_string(&bytes[..], MAX_BYTES).map_err(|error| error.to_string());
        if let Err(error) = &text {
            prop_assert!(error.contains("not text") || error.contains("compressed"), "{}", error);
            return Ok(());
        }
        match parse(&text.unwrap()) {
            Ok(entries) => for entry in entries {
                prop_assert!(entry.count < MAX_HOSTS && entry.host.parse::<Address>().is_ok());
            },
            Err(error) => {
                let error = error.to_string();
                prop_assert!(error.split_once(':').unwrap().0.parse::<usize>().is_ok(), "{}", error);
            }
        }
    }
}
