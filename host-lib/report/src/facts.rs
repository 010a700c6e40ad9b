//! The three things that matter most about a run, in words: its time, its balance and its traffic.

use pioneer_fabric::words::{bytes, counted, percent, seconds};

use crate::run::Run;
use crate::summary::{Rank, Summary, by_computing};

/// The busiest rank may compute this much more than the mean in a job that is called even.
const EVEN: f64 = 0.1;
/// A smaller share of time off a processor is not worth a word.
const NOTABLE: f64 = 0.02;
/// What no time of a run includes.
pub(crate) const OUTSIDE: &str = "computing before the first message and after the last";

pub(crate) struct Fact {
    pub(crate) headline: String,
    pub(crate) detail: String,
}

pub(crate) fn facts(summary: &Summary, run: &Run<'_>) -> [Fact; 3] {
    let mut time = time(summary, run);
    let has_ended = run.stuck == 0 && (run.is_predicted || summary.complete);
    if has_ended && is_worth_telling(summary.outside_seconds, summary.seconds) {
        let outside = seconds(summary.outside_seconds);
        time.detail += &format!(" That leaves out {outside} of {OUTSIDE}.");
    }
    [time, balance(summary), traffic(summary, run)]
}

/// Whether so many seconds [`OUTSIDE`] a run would change a reader's picture of it.
pub(crate) fn is_worth_telling(outside: f64, run: f64) -> bool {
    outside > 0.1 * run
}

/// `part` of `whole`, or nothing of nothing.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    match whole > 0.0 {
        true => (part / whole).clamp(0.0, 1.0),
        false => 0.0,
    }
}

/// `1,234,567`
pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1.50 MiB in 1,200 messages`
pub(crate) fn volume(total: u64, messages: u64) -> String {
    let plural = if messages == 1 { "" } else { "s" };
    format!("{} in {} message{plural}", bytes(total), grouped(messages))
}

fn mean(summary: &Summary, time: fn(&Rank) -> f64) -> f64 {
    summary.per_rank.iter().map(time).sum::<f64>() / summary.ranks.max(1) as f64
}

fn time(summary: &Summary, run: &Run<'_>) -> Fact {
    let (total, ideal) = (seconds(summary.seconds), seconds(summary.ideal_seconds));
    let of_run = |time: fn(&Rank) -> f64| share(mean(summary, time), summary.seconds);
    let waiting = percent(of_run(|rank| rank.waiting_seconds));
    if run.stuck > 0 {
        return Fact {
            headline: format!("It would never finish on {}", run.network.describe()),
            detail: format!(
                "It stops after {total}, with {} waiting.",
                counted(run.stuck, "rank", "ranks")
            ),
        };
    } else if run.is_predicted {
        let cost = share(summary.seconds - summary.ideal_seconds, summary.seconds);
        return Fact {
            headline: format!("It would take {total} on {}", run.network.describe()),
            detail: format!(
                "The network costs {} of that: an ideal one would take {ideal}. Ranks wait for \
                 messages {waiting} of the time.",
                percent(cost)
            ),
        };
    }
    let paused = match of_run(|rank| rank.paused_seconds) {
        ..NOTABLE => String::new(),
        paused => format!(", and were off a core {}", percent(paused)),
    };
    let (header, ranks) = (&run.trace.header, summary.ranks);
    let shared = match header.cores as usize {
        cores @ 1.. if cores < ranks && header.machines == 1 => {
            format!("shared {}, and ", counted(cores, "core", "cores"))
        }
        _ => String::new(),
    };
    Fact {
        headline: format!("It ran for {total}, and waited for messages {waiting} of the time"),
        detail: format!(
            "Its {} {shared}computed {} of the time{paused}. With a core for each and an ideal network, \
             it would take {ideal}.",
            counted(ranks, "rank", "ranks"),
            percent(of_run(|rank| rank.computing_seconds)),
        ),
    }
}

fn balance(summary: &Summary) -> Fact {
    if let [only] = &summary.per_rank[..] {
        return Fact {
            headline: "One rank does all the computing".to_owned(),
            detail: format!("It computes for {}.", seconds(only.computing_seconds)),
        };
    }
    let none = Rank::default();
    let most = summary.busiest_rank().unwrap_or(&none);
    let least = summary
        .per_rank
        .iter()
        .min_by(by_computing)
        .unwrap_or(&none);
    let mean = mean(summary, |rank| rank.computing_seconds);
    let times = most.computing_seconds / mean;
    let headline = match times - 1.0 {
        1.0.. => format!("Rank {} computes {times:.1} times the mean", most.rank),
        more @ EVEN.. => format!(
            "Rank {} computes {} more than the mean",
            most.rank,
            percent(more)
        ),
        _ => "The computing is evenly shared".to_owned(),
    };
    let detail = format!(
        "Rank {} computes for {} and rank {} for {}; the mean is {}.",
        most.rank,
        seconds(most.computing_seconds),
        least.rank,
        seconds(least.computing_seconds),
        seconds(mean)
    );
    Fact { headline, detail }
}

fn traffic(summary: &Summary, run: &Run<'_>) -> Fact {
    let commonest = summary.sizes.iter().max_by_key(|size| size.bytes);
    let sizes = commonest.filter(|size| size.bytes > 0).map(|size| {
        format!(
            "Messages of {} to {} carry {} of the bytes.",
            bytes(size.up_to / 2),
            bytes(size.up_to),
            percent(share(size.bytes as f64, summary.bytes as f64))
        )
    });
    let busiest = summary.links.first().map(|link| {
        let busy = (link.utilisation).map(|busy| format!(" and is busy {}", percent(busy)));
        format!(
            "The busiest link, {}, carries {}{}.",
            link.name(),
            bytes(link.bytes),
            busy.map_or(String::new(), |busy| busy + " of the time")
        )
    });
    let moves = if run.stuck > 0 {
        "has to move"
    } else {
        "moves"
    };
    Fact {
        headline: format!("It {moves} {}", volume(summary.bytes, summary.messages)),
        detail: Vec::from_iter(sizes.into_iter().chain(busiest)).join(" "),
    }
}
