//! p4's procgroup files, which list a job's processes as `HOST COUNT [PROGRAM [LOGIN]]`.

use std::ffi::OsString;
use std::fs::File;
use std::net::{IpAddr, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::gethostname;
use pioneer_protocol::nic::MAX_HOSTS;
use pioneer_topology::files;

use super::launch::Group;
use super::machines::Address;
use crate::programs;

/// Far more bytes than a line for each process of the largest job would take.
const MAX_BYTES: u64 = 16 << 20;

/// One line of the file.
#[derive(Debug, PartialEq, Eq)]
struct Entry {
    line: usize,
    host: String,
    count: usize,
    program: Option<String>,
    login: Option<String>,
}

/// The processes of a job, in the order of their ids.
pub(super) struct Procgroup {
    pub(super) groups: Vec<Group>,
    /// Each run of processes on one machine, and their number. Empty if all are on this machine.
    pub(super) machines: Vec<(Address, usize)>,
}

/// The file that a p4 program's own arguments name.
pub(super) fn named_in(command: &[OsString]) -> Option<PathBuf> {
    let option = command.windows(2).rfind(|pair| pair[0] == "-p4pg")?;
    Some(option[1].clone().into())
}

impl Procgroup {
    /// The master runs `command`, and the others their line's program with the same arguments.
    pub(super) fn read(path: &Path, command: &[OsString]) -> Result<Self> {
        let shown = path.display();
        let text = File::open(path)
            .and_then(|file| files::read_to_string(file, MAX_BYTES))
            .with_context(|| format!("cannot read the procgroup file {shown}"))?;
        let entries = parse(&text).map_err(|error| anyhow::anyhow!("{shown}:{error:#}"))?;
        let own_name = gethostname()?.to_string_lossy().into_owned();
        let is_here = |entry: &Entry| is_this_machine(&entry.host, &own_name);
        // Other machines cannot reach this one as `localhost`.
        let mut names = entries
            .iter()
            .filter(|entry| is_here(entry))
            .map(|entry| &entry.host);
        let here = names.find(|host| !is_loopback(host)).unwrap_or(&own_name);

        let mut groups = vec![Group {
            ranks: 1,
            command: command.to_vec(),
        }];
        let mut runs: Vec<(&str, usize)> = Vec::new();
        for (at, entry) in entries.iter().enumerate() {
            let (place, count) = (
                format!("{shown}:{}", entry.line),
                entry.count + usize::from(at == 0),
            );
            let host = if is_here(entry) { here } else { &entry.host };
            match runs.last_mut() {
                Some((last, ranks)) if last.eq_ignore_ascii_case(host) => *ranks += count,
                _ => runs.extend((count > 0).then_some((host.as_str(), count))),
            }
            if let Some(login) = entry.login.as_ref().filter(|_| !is_here(entry)) {
                note!(
                    "warning: {place}: the login {login} is not used; set it for {host} in ~/.ssh/config"
                );
            }
            if entry.count > 0 {
                let mut command = command.to_vec();
                if let Some(program) = &entry.program {
                    command[0] = locate(program, is_here(entry)).context(place)?;
                }
                groups.push(Group {
                    ranks: entry.count,
                    command,
                });
            }
        }
        let is_local = runs.iter().all(|&(host, _)| host == here);
        let machines = if is_local {
            Vec::new()
        } else {
            addresses(&runs).with_context(|| shown.to_string())?
        };
        Ok(Self { groups, machines })
    }
}

/// A program on this machine must exist. A bare name may be a file of the working folder.
fn locate(program: &str, is_here: bool) -> Result<OsString> {
    let beside = Path::new(".").join(program);
    let is_beside = !program.contains('/') && programs::is_executable(&beside);
    let program = if is_beside { beside } else { program.into() };
    if is_here {
        programs::require(&program)?;
    }
    Ok(program.into())
}

/// A machine that comes again after another gets a further fabric process, on another port.
fn addresses(runs: &[(&str, usize)]) -> Result<Vec<(Address, usize)>> {
    let address = |(at, &(host, ranks)): (usize, &(&str, usize))| {
        let earlier = runs[..at]
            .iter()
            .filter(|run| run.0.eq_ignore_ascii_case(host));
        Ok((host.parse::<Address>()?.ports_on(earlier.count())?, ranks))
    };
    runs.iter().enumerate().map(address).collect()
}

fn is_loopback(host: &str) -> bool {
    let is_named = ["local", "localhost"]
        .iter()
        .any(|name| host.eq_ignore_ascii_case(name));
    is_named
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

fn is_this_machine(host: &str, own_name: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        // Only a machine's own addresses can be bound.
        return address.is_loopback() || UdpSocket::bind((address, 0)).is_ok();
    }
    // Either may lack the domain that the other has.
    let mut labels = host.split('.').zip(own_name.split('.'));
    is_loopback(host) || labels.all(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
}

/// An error begins with its line's number.
fn parse(text: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut total) = (Vec::new(), 1_usize);
    // DOS editors end a file with Ctrl-Z.
    for (line, text) in (1..).zip(text.trim_end_matches(['\x1a', '\n']).lines()) {
        let words = text
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        let (host, count, rest) = match &words.collect::<Vec<_>>()[..] {
            [] => continue,
            [host, count, rest @ ..] if rest.len() <= 2 => (*host, *count, rest.to_vec()),
            _ => bail!(
                "{line}: expected `HOST COUNT [PROGRAM [LOGIN]]`, not {:?}",
                text.trim()
            ),
        };
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
        ensure!(
            host.chars().all(is_in_name) && !host.starts_with('-'),
            "{line}: {host:?} is not a host's name"
        );
        host.parse::<Address>()
            .with_context(|| format!("{line}: {host:?}"))?;
        let Ok(count) = count.parse() else {
            bail!("{line}: {count:?} is not a number of processes");
        };
        total = total.saturating_add(count);
        ensure!(
            total <= MAX_HOSTS,
            "{line}: a job has at most {MAX_HOSTS} processes"
        );
        let word = |at: usize| rest.get(at).map(|&word| word.to_owned());
        entries.push(Entry {
            line,
            host: host.into(),
            count,
            program: word(0),
            login: word(1),
        });
    }
    ensure!(
        !entries.is_empty(),
        "1: the file lists no host; begin it with `local 0`"
    );
    Ok(entries)
}

#[cfg(test)]
mod tests;
