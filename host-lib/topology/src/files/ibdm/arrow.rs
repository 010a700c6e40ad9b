//! The one kind of line that `.topo` and `.ibnl` files share: `PORT -4x-5G-> TARGET...`.

use pioneer_protocol::LinkRate;

/// InfiniBand's speeds from the slowest, with the gigabits a lane that IBDM calls them by.
const SPEEDS: [(&str, &str); 9] = [
    ("SDR", "2.5"),
    ("DDR", "5"),
    ("QDR", "10"),
    ("FDR10", "FDR10"),
    ("FDR", "14"),
    ("EDR", "25"),
    ("HDR", "50"),
    ("NDR", "100"),
    ("XDR", "200"),
];

/// Turns `5G` or `5` into `DDR`, and leaves anything else as it is.
pub(in crate::files) fn speed_name(word: &str) -> &str {
    let gigabits = word.trim_end_matches(['G', 'g']);
    SPEEDS
        .iter()
        .find(|(_, known)| *known == gigabits)
        .map_or(word, |(name, _)| name)
}

/// A width and a speed, either of which a line may leave to another.
#[derive(Clone, Copy, Default)]
pub(super) struct StatedRate<'a> {
    width: Option<u8>,
    speed: Option<&'a str>,
}

impl<'a> StatedRate<'a> {
    /// Fills what this leaves open from `other`.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            width: self.width.or(other.width),
            speed: self.speed.or(other.speed),
        }
    }

    /// What two ports that are cabled together agree on.
    pub(super) fn slower(self, other: Self) -> Self {
        let rank = |speed: &&str| SPEEDS.iter().position(|(name, _)| name == speed);
        Self {
            width: self.width.into_iter().chain(other.width).min(),
            speed: self.speed.into_iter().chain(other.speed).min_by_key(rank),
        }
    }

    /// IBDM's default is 4x SDR.
    pub(super) fn resolve(self) -> Option<LinkRate> {
        LinkRate::new(self.speed.unwrap_or("SDR"), self.width.unwrap_or(4)).ok()
    }

    fn state(&mut self, word: &'a str) {
        match width(word) {
            Some(width) => self.width = Some(width),
            None => self.speed = Some(speed_name(word)),
        }
    }
}

fn width(word: &str) -> Option<u8> {
    word.strip_suffix(['x', 'X'])?.parse().ok()
}

pub(super) struct Arrow<'a> {
    pub(super) from: &'a str,
    pub(super) rate: StatedRate<'a>,
    pub(super) to: Vec<&'a str>,
}

impl<'a> Arrow<'a> {
    pub(super) fn parse(code: &'a str) -> Option<Self> {
        let (left, right) = code.split_once("->")?;
        let mut rate = StatedRate::default();
        let from = match left
            .split_once(char::is_whitespace)
            .map(|(from, shaft)| (from, shaft.trim()))
        {
            Some((from, "")) => from,
            Some((from, shaft)) => {
                let words = shaft.strip_prefix('-')?.split('-').map(str::trim);
                words
                    .filter(|word| !word.is_empty())
                    .for_each(|word| rate.state(word));
                from
            }
            // With no space before the arrow, only a known rate can be told from the port's name.
            None => {
                let mut from = left;
                while let Some((rest, word)) = from.rsplit_once('-')
                    && (width(word).is_some() || word.ends_with('G') && speed_name(word) != word)
                {
                    rate.state(word);
                    from = rest;
                }
                from
            }
        };
        let is_name = from.starts_with(char::is_alphanumeric) && !from.ends_with(':');
        is_name.then(|| Self {
            from,
            rate,
            to: right.split_whitespace().collect(),
        })
    }
}
