//! The faults that a user can inject, as `--fault` spells them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Something that goes wrong in a fabric. Times run from the first data frame.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// `loss=0.01`: each frame is dropped on each link with this probability.
    Loss(f64),
    /// `corrupt=0.01`: each frame is damaged on each link with this probability.
    Corrupt(f64),
    /// `cut=s0-s1@0.5s`: every cable between two nodes goes down and stays down.
    Cut {
        /// Two names joined by a hyphen. Names may hold hyphens too.
        between: String,
        /// When it happens.
        at: Duration,
    },
    /// `reboot=s1@0.5s`: a switch loses all its state and starts again.
    Reboot {
        /// The name of the switch.
        switch: String,
        /// When it happens.
        at: Duration,
    },
}

/// A fault that is misspelt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FaultError(String);

impl FromStr for Fault {
    type Err = FaultError;

    fn from_str(text: &str) -> Result<Self, FaultError> {
        match text.split_once('=') {
            Some(("loss", value)) => probability(value).map(Self::Loss),
            Some(("corrupt", value)) => probability(value).map(Self::Corrupt),
            Some(("cut", value)) => match timed(value, "cut=s0-s1@0.5s")? {
                (between, at) if between.contains('-') => Ok(Self::Cut { between, at }),
                _ => Err(FaultError(
                    "a cut names both ends of the cable, as in cut=s0-s1@0.5s".into(),
                )),
            },
            Some(("reboot", value)) => {
                timed(value, "reboot=s1@0.5s").map(|(switch, at)| Self::Reboot { switch, at })
            }
            _ => Err(FaultError(format!(
                "unknown fault {text:?}: use loss=0.01, corrupt=0.01, cut=s0-s1@0.5s or \
                 reboot=s1@0.5s"
            ))),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loss(probability) => write!(f, "loss={probability}"),
            Self::Corrupt(probability) => write!(f, "corrupt={probability}"),
            Self::Cut { between, at } => write!(f, "cut={between}@{}s", at.as_secs_f64()),
            Self::Reboot { switch, at } => write!(f, "reboot={switch}@{}s", at.as_secs_f64()),
        }
    }
}

fn probability(text: &str) -> Result<f64, FaultError> {
    let value = text.parse().ok().filter(|p| (0.0..=1.0).contains(p));
    value.ok_or_else(|| FaultError(format!("{text:?} is not a probability from 0 to 1")))
}

fn timed(text: &str, example: &str) -> Result<(String, Duration), FaultError> {
    let (name, time) = text
        .rsplit_once('@')
        .filter(|(name, _)| !name.is_empty())
        .ok_or_else(|| FaultError(format!("give a name and a time, as in {example}")))?;
    let at = duration(time).ok_or_else(|| {
        FaultError(format!(
            "{time:?} is not a time: use a number and s, ms, us or ns, as in {example}"
        ))
    })?;
    Ok((name.to_owned(), at))
}

fn duration(text: &str) -> Option<Duration> {
    let units = [
        ("ns", 1e9),
        ("us", 1e6),
        ("µs", 1e6),
        ("ms", 1e3),
        ("s", 1.0),
    ];
    let (number, per_second) = units
        .into_iter()
        .find_map(|(unit, per_second)| Some((text.strip_suffix(unit)?, per_second)))
        .or((text == "0").then_some((text, 1.0)))?;
    // The bound keeps every later sum of times far from overflow.
    let seconds = number.parse::<f64>().ok()? / per_second;
    (0.0..=1e6)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_print_as_they_parse() {
        for text in ["loss=0.01", "corrupt=1", "cut=s0-s1@0.5s", "reboot=s1@2s"] {
            assert_eq!(text.parse::<Fault>().unwrap().to_string(), text);
        }
        assert_eq!(
            "reboot=s1@250us".parse::<Fault>(),
            "reboot=s1@0.00025s".parse()
        );
    }

    #[test]
    fn misspelt_faults_name_the_cause() {
        for (text, cause) in [
            ("lose=0.1", "unknown fault"),
            ("loss=2", "not a probability"),
            ("loss=NaN", "not a probability"),
            ("cut=s0@1s", "both ends"),
            ("cut=s0-s1", "a name and a time"),
            ("reboot=s1@5", "not a time"),
            ("reboot=s1@-1s", "not a time"),
        ] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
