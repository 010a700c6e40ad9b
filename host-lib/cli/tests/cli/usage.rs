//! Help and mistakes on the command line.

use crate::support::pioneer;

fn assert_examples_under(path: &[&str]) {
    let output = pioneer().args(path).arg("--help").output().unwrap();
    let help = String::from_utf8(output.stdout).unwrap();
    assert!(help.contains("Example"), "{path:?} gives no example");
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        assert_examples_under(&[path, &[command]].concat());
    }
}

#[test]
fn help_gives_an_example_for_every_command() {
    assert_examples_under(&[]);
}

#[test]
fn unknown_command_is_bad_input() {
    let output = pioneer().arg("frobnicate").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(output.stdout.is_empty());
}
