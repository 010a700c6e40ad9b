//! The page. It has no script and fetches nothing, and all that is not its own goes through `text`.

use std::ops::Range;

use pioneer_fabric::words::{bytes, counted, percent, seconds};
use pioneer_topology::printable;
use pioneer_trace::Span;
use plotters::style::RGBColor;

use crate::charts::{self, HEAT_COLOURS, SIZE_COLOURS, TIME_COLOURS};
use crate::fabric;
use crate::facts::{facts, grouped};
use crate::forecast::{Comparison, Forecast};
use crate::run::{Run, length};
use crate::summary::Summary;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const TABLE_ROWS: usize = 8;
const TIMELINE_BINS: usize = 256;
/// The close-up shows this many ranks, and about this many calls of each.
const CLOSE_RANKS: usize = 16;
const CLOSE_CALLS: usize = 120;
const CLOSE_BINS: usize = 1024;

/// Anything, as HTML that shows it and does nothing.
fn text(anything: &str) -> String {
    let shown = printable(anything).to_string();
    (shown.replace('&', "&amp;").replace('<', "&lt;")).replace('>', "&gt;")
}

/// The whole report of `run`, as HTML. A predicted run brings its `comparison`.
pub fn page(run: &Run<'_>, summary: &Summary, comparison: Option<&Comparison>) -> String {
    let program = summary.command.first().and_then(|it| it.rsplit('/').next());
    let (program, command) = (
        text(program.unwrap_or("a job")),
        text(&summary.command.join(" ")),
    );
    let kind = if run.is_predicted {
        "predicted"
    } else {
        "recorded"
    };
    let (ranks, network) = (
        counted(summary.ranks, "rank", "ranks"),
        text(&run.network.describe()),
    );
    let warnings = comparison.map_or(&summary.warnings, |it| &it.first.warnings);
    let warning = |it: &String| format!("<p class=\"warning\">Warning: {}.</p>\n", text(it));
    let warnings: String = warnings.iter().map(warning).collect();
    let facts = facts(summary, run).map(|fact| {
        let [headline, detail] = [fact.headline, fact.detail].map(|it| text(&it));
        format!("<li><strong>{headline}</strong> {detail}</li>\n")
    });
    let rates = comparison.filter(|it| !it.rates.is_empty());
    let sections = [
        rates.map_or(String::new(), |it| rate_table(&it.rates)),
        matrix(summary),
        links(run, summary),
        times(run, summary),
        sizes(summary),
        pairs(summary),
    ];
    let (facts, sections, style) = (facts.concat(), sections.concat(), include_str!("page.css"));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{program}, as {kind}</title>
<style>
{style}</style>
</head>
<body>
<h1>{program}<span>, as {kind}</span></h1>
<p>{ranks} on {network}: <code>{command}</code></p>
{warnings}<ol id="facts">
{facts}</ol>
<main>
{sections}</main>
</body>
</html>
"#
    )
}

fn section(id: &str, heading: &str, parts: &[String]) -> String {
    let parts = parts.join("\n");
    format!("<section id=\"{id}\">\n<h2>{heading}</h2>\n{parts}\n</section>\n")
}

fn paragraph(words: &str) -> String {
    format!("<p>{}</p>", text(words))
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let cell = |tag: &str, content: &str| format!("<{tag}>{}</{tag}>", text(content));
    let headings: String = headings.iter().map(|it| cell("th", it)).collect();
    let row = |cells: Vec<String>| cells.iter().map(|it| cell("td", it)).collect::<String>();
    let rows = std::iter::once(headings).chain(rows.map(row));
    let rows: String = rows.map(|cells| format!("<tr>{cells}</tr>\n")).collect();
    format!("<table>\n{rows}</table>")
}

fn key(entries: impl IntoIterator<Item = (RGBColor, String)>) -> String {
    let entries = entries
        .into_iter()
        .map(|(RGBColor(red, green, blue), label)| {
            format!("<span><i style=\"background:rgb({red},{green},{blue})\"></i>{label}</span>")
        });
    format!("<p class=\"key\">{}</p>", entries.collect::<String>())
}

fn rate_table(forecasts: &[Forecast]) -> String {
    let headings = [
        "Rate",
        "Time",
        "Waiting for the network",
        "Busiest link is busy",
    ];
    let rows = forecasts.iter().map(|it| {
        let busy = it.busiest_links.first().and_then(|link| link.utilisation);
        let busy = percent(busy.unwrap_or(0.0));
        vec![it.link_rate.clone(), it.time(), it.network_cost(), busy]
    });
    section("rates", "At each rate", &[table(&headings, rows)])
}

fn matrix(summary: &Summary) -> String {
    let (svg, group, most) = charts::heat_map(summary);
    let cells = match group {
        1 => String::new(),
        _ => format!("A cell adds up {group} senders and {group} receivers. "),
    };
    let caption = cells + "Each lighter shade is half the bytes, and white is no message.";
    let classes = (HEAT_COLOURS.into_iter().zip(0..)).step_by(2);
    let shades = key(classes.map(|(colour, halvings)| (colour, bytes(most >> halvings))));
    section(
        "matrix",
        "Who sends to whom",
        &[paragraph(&caption), svg, shades],
    )
}

fn links(run: &Run<'_>, summary: &Summary) -> String {
    let picture = fabric::picture(run);
    let caption =
        paragraph("A line has the colour of its busiest link, and its tooltip has the bytes.");
    let rows = summary.links.iter().take(TABLE_ROWS / 2).map(|link| {
        let cells = [link.name(), bytes(link.bytes)].into_iter();
        cells.chain(link.utilisation.map(percent)).collect()
    });
    let headings =
        &["Busiest links", "Bytes", "Busy"][..2 + usize::from(run.network.rates.is_some())];
    let id = if fabric::is_wide(run) {
        "wide-fabric"
    } else {
        "fabric"
    };
    section(
        id,
        "The fabric's load",
        &[caption, picture, table(headings, rows)],
    )
}

fn times(run: &Run<'_>, summary: &Summary) -> String {
    let kinds = [
        "computing",
        "waiting for messages",
        "off a core, between calls",
    ];
    let kinds = TIME_COLOURS.into_iter().zip(kinds.map(String::from));
    let legend = key(kinds.take(if run.is_predicted { 2 } else { 3 }));
    let (whole, group) = charts::timeline(run, 0..summary.ranks, run.span, TIMELINE_BINS);
    let caption = paragraph(&format!(
        "A row is {}, from the first message on. Its colours share its height as they share the \
         time.",
        counted(group, "rank", "ranks")
    ));
    let busiest = summary.busiest_rank().map_or(0, |it| it.rank);
    let closer = close_up(run, busiest).map_or(String::new(), |(ranks, window)| {
        let before = Span {
            end: window.start,
            ..run.span
        };
        let [long, from] = [window, before].map(|span| seconds(length(span)));
        let (svg, _) = charts::timeline(run, ranks, window, CLOSE_BINS);
        format!("<h3>Close up, with rank {busiest}, which computes most: {long}, from {from} on</h3>\n{svg}")
    });
    section(
        "timeline",
        "Timeline",
        &[caption, legend.clone(), whole, closer],
    ) + &section(
        "ranks",
        "Each rank's time",
        &[legend, charts::rank_times(summary)],
    )
}

/// The ranks around `rank` in the middle of the run, unless the whole timeline is as close.
fn close_up(run: &Run<'_>, rank: usize) -> Option<(Range<usize>, Span)> {
    let first = rank / CLOSE_RANKS * CLOSE_RANKS;
    let ranks = first..run.calls.len().min(first + CLOSE_RANKS);
    let calls = (run.calls[ranks.clone()].iter()).max_by_key(|calls| calls.len())?;
    let later = &calls[calls.len() / 2..];
    let window = Span {
        start: later.first()?.start.max(run.span.start),
        end: later
            .get(CLOSE_CALLS)
            .or(later.last())?
            .end
            .min(run.span.end),
    };
    let is_closer = calls.len() > 2 * CLOSE_CALLS || run.calls.len() > 2 * CLOSE_RANKS;
    (is_closer && window.start < window.end).then_some((ranks, window))
}

fn sizes(summary: &Summary) -> String {
    let shares = ["share of the messages", "share of the bytes"].map(String::from);
    let legend = key(SIZE_COLOURS.into_iter().zip(shares));
    section("sizes", "Message sizes", &[legend, charts::sizes(summary)])
}

fn pairs(summary: &Summary) -> String {
    let rows = summary.pairs.iter().take(TABLE_ROWS).map(|pair| {
        vec![
            format!("{} to {}", pair.source, pair.destination),
            grouped(pair.messages),
            bytes(pair.bytes),
            bytes(pair.bytes / pair.messages),
        ]
    });
    let caption = format!(
        "Pairs that send anything: {}.",
        grouped(summary.pairs.len() as u64)
    );
    let headings = ["Ranks", "Messages", "Bytes", "Mean size"];
    section(
        "pairs",
        "The pairs that send most",
        &[paragraph(&caption), table(&headings, rows)],
    )
}
