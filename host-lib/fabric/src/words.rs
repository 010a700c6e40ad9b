//! Counts, lists and names, as reports and pictures give them.

use std::cmp::Ordering;
use std::fmt::{self, Display, Formatter};

/// How many names a list shows.
const LISTED: usize = 3;

/// `1 host` or `2 hosts`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Three significant digits, for a number from 1 to 1,024.
fn rounded(number: f64) -> String {
    let decimals = usize::from(number < 99.95) + usize::from(number < 9.995);
    format!("{number:.decimals$}")
}

/// `512 B` or `1.50 MiB`.
pub fn bytes(count: u64) -> String {
    match count.checked_ilog(1024).unwrap_or(0) as usize {
        0 => format!("{count} B"),
        power => {
            let number = rounded(count as f64 / 1024_f64.powi(power as i32));
            format!("{number} {}iB", &" KMGTPE"[power..=power])
        }
    }
}

/// `250 ns` or `1.50 s`.
pub fn seconds(time: f64) -> String {
    let units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)];
    match units.into_iter().find(|(_, size)| time >= 0.9995 * size) {
        Some((unit, size)) => format!("{} {unit}", rounded(time / size)),
        None if time > 0.0 => format!("{:.0} ns", time * 1e9),
        None => "0 s".to_owned(),
    }
}

/// `0.4%` or `37%`, for a share from 0 to 1.
pub fn percent(share: f64) -> String {
    let decimals = usize::from(share > 0.0 && !(0.0995..0.995).contains(&share) && share < 0.9995);
    format!("{:.decimals$}%", 100.0 * share)
}

/// `a`, `a and b`, `a, b and c`, or `a, b, c and 4 more`.
pub(crate) fn listed(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(LISTED);
    let mut words: Vec<_> = items.take(LISTED).map(|item| item.to_string()).collect();
    words.extend((more > 0).then(|| format!("{more} more")));
    match words.pop() {
        Some(last) if !words.is_empty() => format!("{} and {last}", words.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// Writes a heading and the first `shown` lines under it, or with `{:#}` all of them.
pub(crate) fn section(
    f: &mut Formatter<'_>,
    heading: impl Display,
    lines: &[impl Display],
    shown: usize,
) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(f, "\n{heading}:")?;
    }
    // One more line is no longer than saying that there is one more.
    let shown = if f.alternate() || lines.len() == shown + 1 {
        lines.len()
    } else {
        shown
    };
    for line in lines.iter().take(shown) {
        writeln!(f, "  {line}")?;
    }
    if lines.len() > shown {
        writeln!(f, "  and {} more", lines.len() - shown)?;
    }
    Ok(())
}

/// Orders names as people do, with `s9` before `s10`.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let runs = name
            .as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        runs.map(|run| match run[0].is_ascii_digit() {
            true => {
                let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
                (digits.len(), digits)
            }
            false => (usize::MAX, run),
        })
    }
    pieces(a).cmp(pieces(b)).then(a.cmp(b))
}
