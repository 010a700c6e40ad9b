//! What `pioneer top` shows, and how it is laid out.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::{fmt, mem};

use indicatif::HumanBytes;
use pioneer_fabric::managed::Stats;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{RenderDirection, Sparkline, Tabs};

use super::tables::{self, Health, Interval, Table};
use crate::control::Status;

const TABLES: usize = 3;
/// More readings than any terminal has columns.
const HISTORY: usize = 500;

pub(super) struct View {
    job: u32,
    earlier: Stats,
    latest: Status,
    answers: bool,
    /// The fabric's rate, newest first.
    history: VecDeque<u64>,
    table: usize,
    first_row: usize,
    busiest_first: bool,
}

impl View {
    pub(super) fn new(job: u32, status: Status) -> Self {
        Self {
            job,
            earlier: status.stats.clone(),
            latest: status,
            answers: true,
            history: VecDeque::new(),
            table: 0,
            first_row: 0,
            busiest_first: false,
        }
    }

    /// Takes a new reading. Without one, the last stays on the screen.
    pub(super) fn update(&mut self, status: Option<Status>) {
        self.answers = status.is_some();
        if let Some(status) = status {
            self.earlier = mem::replace(&mut self.latest, status).stats;
            self.history.push_front(self.rate());
            self.history.truncate(HISTORY);
        }
    }

    pub(super) fn turn(&mut self, by: isize) {
        self.table = (self.table + TABLES).saturating_add_signed(by) % TABLES;
        self.first_row = 0;
    }

    pub(super) fn scroll(&mut self, by: isize) {
        self.first_row = self.first_row.saturating_add_signed(by);
    }

    pub(super) fn toggle_order(&mut self) {
        self.busiest_first = !self.busiest_first;
    }

    fn interval(&self) -> Interval<'_> {
        Interval(&self.earlier, &self.latest.stats)
    }

    fn rate(&self) -> u64 {
        self.interval()
            .per_second(self.earlier.payload_bytes, self.latest.stats.payload_bytes)
    }

    fn summary(&self) -> [String; 3] {
        let Status {
            command,
            topology,
            stats,
        } = &self.latest;
        let state = if self.answers { "" } else { " (ended)" };
        [
            format!(
                "job {}{state}  {topology}  {:.0} s  {command}",
                self.job, stats.seconds
            ),
            format!(
                "{} delivered in {} frames, now {}",
                HumanBytes(stats.payload_bytes),
                stats.frames,
                tables::rate(self.rate()).trim()
            ),
            format!(
                "{} channels opened, {} revoked; {} retransmits, {} reroutes",
                stats.channels_opened, stats.channels_revoked, stats.retransmits, stats.reroutes
            ),
        ]
    }

    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let heights = [Length(3), Length(3), Length(1), Fill(1), Length(1)];
        let [summary, graph, tabs, body, keys] = Layout::vertical(heights).areas(frame.area());
        let [job, traffic, channels] = self.summary().map(Line::from);
        frame.render_widget(Text::from(vec![job.bold(), traffic, channels]), summary);
        let history = Sparkline::default().data(self.history.iter().take(graph.width.into()));
        frame.render_widget(
            history.direction(RenderDirection::RightToLeft).cyan(),
            graph,
        );

        let mut tables = self.interval().tables();
        let titles = tables
            .iter()
            .map(|table| format!("{} ({})", table.title, table.rows.len()));
        frame.render_widget(Tabs::new(titles).select(self.table), tabs);
        self.draw_table(frame, body, &mut tables[self.table]);
        let order = if self.busiest_first {
            "in order"
        } else {
            "busiest first"
        };
        let help = format!("q quit   tab next table   ↑↓ scroll   s {order}");
        frame.render_widget(Line::from(help).dim(), keys);
    }

    fn draw_table(&mut self, frame: &mut Frame, area: Rect, table: &mut Table) {
        if self.busiest_first {
            table
                .rows
                .sort_by_key(|row| (row.health, Reverse(row.load)));
        }
        let room = usize::from(area.height.saturating_sub(1));
        self.first_row = self.first_row.min(table.rows.len().saturating_sub(room));
        let mut lines = table.lines().into_iter().map(Line::from);
        let header = lines.next().map(|header| header.bold().underlined());
        let rows = lines.zip(&table.rows).map(|(line, row)| {
            line.style(match row.health {
                Health::Down => Style::new().red().bold(),
                Health::Troubled => Style::new().yellow(),
                Health::Fine if row.load == 0 => Style::new().dim(),
                Health::Fine => Style::new(),
            })
        });
        let shown = header
            .into_iter()
            .chain(rows.skip(self.first_row).take(room));
        frame.render_widget(shown.collect::<Text>(), area);
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary().join("\n"))?;
        self.interval()
            .tables()
            .iter()
            .try_for_each(|table| write!(f, "\n{table}"))
    }
}
