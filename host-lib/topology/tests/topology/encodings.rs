//! Names beyond ASCII, in the encodings that people save them in.

use std::io::{self, Read};

use encoding_rs::WINDOWS_1252;
use pioneer_topology::files::{LoadOptions, load, read_to_string, to_toml};

fn decoded(bytes: &[u8]) -> String {
    read_to_string(bytes, u64::MAX).unwrap()
}

#[test]
fn unicode_is_read_with_or_without_a_byte_order_mark() {
    let text = "# Łódź\n上海 “leaf” 😀\n";
    for saved in [text, &format!("\u{feff}{text}")] {
        assert_eq!(decoded(saved.as_bytes()), text);
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = saved.encode_utf16().flat_map(unit).collect();
            assert_eq!(decoded(&bytes), text);
        }
    }
}

#[test]
fn short_names_in_latin_1_are_not_taken_for_another_encoding() {
    let singles =
        ('\u{a0}'..='ÿ').flat_map(|c| [format!("{c}"), format!("le{c}f"), format!("{c}3")]);
    let words = [
        "Tromsø",
        "Växjö",
        "Hämeenlinna",
        "ação",
        "größe",
        "åäö",
        "Cœur",
        "Bjørn’s",
    ];
    for name in singles.chain(words.map(String::from)) {
        let line = format!("Switch 8 \"{name}\"\n");
        assert_eq!(decoded(&WINDOWS_1252.encode(&line).0), line);
    }
}

#[test]
fn lines_of_one_file_may_differ_in_encoding() {
    let bytes = ["Łódź\r\n".as_bytes(), b"Z\xfcrich\r\n", "Zürich".as_bytes()].concat();
    assert_eq!(decoded(&bytes), "Łódź\nZürich\nZürich\n");
}

#[test]
fn dashes_stay_as_typed_in_names_and_are_hyphens_elsewhere() {
    let read = |bytes: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        load(&file, &LoadOptions::default()).unwrap()
    };
    let toml = "version = 1\nswitches = [\"leaf–3\", 'row A — top', \"leaf-3\"]\ncables = []\n";
    let dump = "Switch 8 \"S–0000000000000010\" # \"leaf–3\"\n\
                Switch 8 \"a\" # \"row A — top\"\nSwitch 8 \"leaf-3\"\n";
    for text in [toml, dump] {
        for bytes in [text.as_bytes(), &WINDOWS_1252.encode(text).0] {
            let topology = read(bytes);
            let names: Vec<_> = topology.switches().iter().map(|node| node.name()).collect();
            assert_eq!(names, ["leaf–3", "row A — top", "leaf-3"]);
            assert!(to_toml(&topology).contains("\"leaf–3\""));
            assert_eq!(read(to_toml(&topology).as_bytes()), topology);
        }
    }
    assert_eq!(read(dump.as_bytes()).switches()[0].guid(), Some(0x10));
}

#[test]
fn an_endless_stream_is_refused_at_its_limit_in_any_encoding() {
    for start in [&b""[..], b"\xff\xfe\n\0"] {
        // In UTF-16 the rest is one endless line.
        let error = read_to_string(start.chain(io::repeat(b'\n')), 1 << 20).unwrap_err();
        assert!(error.to_string().contains("1 MiB"), "{error}");
    }
}
