//! Host lists as Slurm and pdsh write them: `n[1-3,7],rack[1-2]n[08-10]`.

use anyhow::{Context, Result, bail, ensure};

/// More names than any cluster has. A longer list is refused before it is written out.
const MAX_NAMES: usize = 1 << 16;

/// Every name in `list`, in order. Brackets round an IPv6 address are kept as they are.
///
/// Fails on an empty name, a bracket that is unmatched, and a range that is not one of numbers.
pub(super) fn expand(list: &str) -> Result<Vec<String>> {
    let mut is_in_brackets = false;
    let patterns = list.split(|character| {
        is_in_brackets = character == '[' || (is_in_brackets && character != ']');
        character == ',' && !is_in_brackets
    });
    let mut names = Vec::new();
    for pattern in patterns.map(str::trim) {
        ensure!(!pattern.is_empty(), "the list has an empty name");
        names.extend(expand_pattern(pattern, MAX_NAMES - names.len())?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>> {
    check_room(1, room)?;
    let mut pieces = pattern.split('[');
    let mut names = vec![literal(pieces.next().unwrap_or_default())?.to_owned()];
    for piece in pieces {
        let (ranges, rest) = piece.split_once(']').context("a `[` is not closed")?;
        if pattern.starts_with('[') && ranges.contains(':') {
            return Ok(vec![pattern.to_owned()]);
        }
        let (numbers, rest) = (expand_ranges(ranges, room / names.len())?, literal(rest)?);
        let longer = names.iter().flat_map(|name| {
            numbers
                .iter()
                .map(move |number| format!("{name}{number}{rest}"))
        });
        names = longer.collect();
    }
    Ok(names)
}

fn literal(text: &str) -> Result<&str> {
    ensure!(!text.contains(']'), "a `]` has no `[`");
    Ok(text)
}

/// The numbers of `1-3,07`, each as wide as its range's first.
fn expand_ranges(ranges: &str, room: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| {
            let is_plain = text.len() <= 18 && text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse::<u64>().ok().filter(|_| is_plain)
        };
        let (Some(low), Some(high)) = (number(first), number(last)) else {
            bail!("{range:?} is neither a number nor a range such as 1-3");
        };
        ensure!(low <= high, "the range {range} runs backwards");
        check_room(high - low + 1, room - numbers.len())?;
        let width = first.len();
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn check_room(count: u64, room: usize) -> Result<()> {
    ensure!(
        count <= room as u64,
        "the list has more than {MAX_NAMES} names"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_written_out_in_order_with_their_zeros() {
        for (list, names) in [
            ("n[1-3,7]", "n1 n2 n3 n7"),
            ("a, n[08-10]:9 ,b", "a n08:9 n09:9 n10:9 b"),
            ("r[1-2]n[9-10].lan", "r1n9.lan r1n10.lan r2n9.lan r2n10.lan"),
            ("10.9.0.[2,1]", "10.9.0.2 10.9.0.1"),
            ("[fd00::1]:9,fd00::2", "[fd00::1]:9 fd00::2"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn mistakes_and_endless_lists_are_refused_with_their_cause() {
        for (list, cause) in [
            ("n[1-3", "not closed"),
            ("n[[1]]", "not closed"),
            ("n1-3]", "has no `[`"),
            ("n[3-1]", "backwards"),
            ("n[]", "neither a number"),
            ("n[a-c]", "neither a number"),
            ("n[1-2-3]", "neither a number"),
            ("a,,b", "empty name"),
            ("n[0-999999999999]", "more than 65536"),
            ("n[1-999]m[1-999]", "more than 65536"),
            ("n[1-65536],m", "more than 65536"),
        ] {
            let error = expand(list).unwrap_err().to_string();
            assert!(error.contains(cause), "{list}: {error}");
        }
    }
}
