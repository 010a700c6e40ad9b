//! `pioneer top`: a live view of a running fabric.

mod tables;
mod view;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};

use self::view::View;
use crate::control::{Job, JobSelector, Request, Status};

const REFRESH: Duration = Duration::from_millis(500);
const PAGE: isize = 20;

/// Watch a running fabric's links, channels, rates, waits and errors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer top\n  pioneer top --json --job 4711")]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobSelector,
    /// Print the tables once, as happens when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print the counters once, in the format of `pioneer run --stats`
    #[arg(long, conflicts_with = "once")]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let job = args.job.find()?;
    let status: Status = job.ask(&Request::Status)?;
    let mut out = io::stdout();
    if args.json {
        write!(out, "{}", crate::fabric::printable_json(&status.stats)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut view = View::new(job.id, status);
    if args.once || !out.is_terminal() {
        // A rate needs two readings.
        thread::sleep(REFRESH);
        view.update(job.ask(&Request::Status).ok());
        write!(out, "{view}")?;
    } else {
        let outcome = watch(&mut ratatui::try_init()?, &job, &mut view);
        ratatui::restore();
        outcome?;
    }
    Ok(ExitCode::SUCCESS)
}

fn watch(terminal: &mut DefaultTerminal, job: &Job, view: &mut View) -> Result<()> {
    let mut due = Instant::now() + REFRESH;
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        if event::poll(due.saturating_duration_since(Instant::now()))? {
            match event::read()?.as_key_press_event() {
                Some(key) if quits(key) => return Ok(()),
                Some(key) => press(key.code, view),
                None => {}
            }
        }
        if Instant::now() >= due {
            view.update(job.ask(&Request::Status).ok());
            due = Instant::now() + REFRESH;
        }
    }
}

fn quits(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
        || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
}

fn press(key: KeyCode, view: &mut View) {
    match key {
        KeyCode::Tab | KeyCode::Right => view.turn(1),
        KeyCode::BackTab | KeyCode::Left => view.turn(-1),
        KeyCode::Down | KeyCode::Char('j') => view.scroll(1),
        KeyCode::Up | KeyCode::Char('k') => view.scroll(-1),
        KeyCode::PageDown => view.scroll(PAGE),
        KeyCode::PageUp => view.scroll(-PAGE),
        KeyCode::Char('s') => view.toggle_order(),
        _ => {}
    }
}
