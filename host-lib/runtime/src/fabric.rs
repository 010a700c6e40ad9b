//! A fabric that runs in real time, for processes to attach to.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};

use pioneer_fabric::Rates;
use pioneer_fabric::managed::{Config, Error, ManagedNetwork, Stats};
use pioneer_protocol::HostId;
use pioneer_rig::LiveNetwork;
use rustix::event::{EventfdFlags, eventfd};

use crate::machines::Machines;
use crate::pacing::Pacing;
use crate::server::Server;

type Command = Box<dyn FnOnce(&mut Server) + Send>;

/// The switches and NICs of one machine, running on a thread of their own until dropped.
pub struct Fabric {
    socket: PathBuf,
    commands: Option<Sender<Command>>,
    /// Wakes the thread for a command.
    bell: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Fabric {
    /// Starts a fabric whose socket lies in `folder`, which only this user should be able to enter.
    ///
    /// # Errors
    ///
    /// If the settings do not fit, a board cannot be started, or the system is out of some resource.
    pub fn start(config: Config, folder: &Path) -> Result<Self, Error> {
        Self::start_part(config, None, folder)
    }

    /// As [`start`](Self::start), for this machine's part of a fabric if there are `machines`. It
    /// also fails if it cannot listen for the others.
    pub fn start_part(
        config: Config,
        machines: Option<Machines>,
        folder: &Path,
    ) -> Result<Self, Error> {
        let cannot_start =
            |error: io::Error| Error::new(format!("cannot start the fabric: {error}"));
        let socket = folder.join("fabric");
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let bell = Arc::new(eventfd(0, flags).map_err(|error| cannot_start(error.into()))?);
        let (commands, inbox) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let (thread_socket, thread_bell) = (socket.clone(), Arc::clone(&bell));
        let thread =
            thread::Builder::new().name("fabric".into()).spawn(move || {
                match Server::new(config, machines, &thread_socket) {
                    Ok(server) => {
                        let _ = report.send(Ok(()));
                        serve(server, &inbox, &thread_bell);
                    }
                    Err(error) => drop(report.send(Err(error))),
                }
            });
        let fabric = Self {
            socket,
            commands: Some(commands),
            bell,
            thread: Some(thread.map_err(cannot_start)?),
        };
        started.recv().unwrap_or_else(|_| Err(crashed()))?;
        Ok(fabric)
    }

    /// Where ranks attach: the value of `PIONEER_FABRIC`.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        self.ask(Server::stats).unwrap_or_default()
    }

    /// Why the job cannot go on, if that is so.
    pub fn failure(&self) -> Option<String> {
        let failure = self.ask(|server| server.failure.clone());
        failure.unwrap_or_else(|error| Some(error.to_string()))
    }

    /// The lines that the user should see, since the last call.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.ask(|server| std::mem::take(&mut server.warnings));
        warnings.unwrap_or_default()
    }

    /// Runs `act` on the network, to cut, repair, reboot or pause, and returns once that has taken effect.
    pub fn with_network<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut ManagedNetwork) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|server| {
            // Book the traffic so far to the routes that it took, before `act` changes them.
            server.nics.book_traffic(&mut server.live.network);
            act(&mut server.live.network)
        })
    }

    /// Runs `act` on the network and its boards, to carry another program's management queries.
    ///
    /// # Errors
    ///
    /// If the fabric has crashed.
    pub fn with_boards<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut LiveNetwork) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|server| act(&mut server.live))
    }

    /// Slows the links to `rates`. No rank may have attached yet. Fails if the fabric has crashed.
    pub fn slow_down(&self, rates: Rates) -> Result<(), Error> {
        self.ask(move |Server { live, nics, .. }| {
            nics.pacing = Some(Pacing::start(rates, &mut live.network, &nics.backplane));
        })
    }

    /// Writes out the capture, and fails if any of it was lost.
    pub fn flush_capture(&self) -> Result<(), Error> {
        self.ask(|server| server.live.flush_capture())?
    }

    /// Injects a fault: crosspoints set from now on lead to `actual` where the firmware says `intended`.
    pub fn miswire(&self, intended: HostId, actual: HostId) -> Result<(), Error> {
        self.ask(move |server| {
            let topology = server.live.network.topology();
            server.nics.chips.mistake(topology, intended, actual);
        })
    }

    /// Stops the fabric, and gives its final counters.
    pub fn stop(self) -> Stats {
        self.stats()
    }

    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = mpsc::channel();
        let command = move |server: &mut Server| {
            server.work();
            let value = question(server);
            server.work();
            let _ = reply.send(value);
        };
        let commands = self.commands.as_ref().ok_or_else(crashed)?;
        commands.send(Box::new(command)).map_err(|_| crashed())?;
        self.ring();
        answer.recv().map_err(|_| crashed())
    }

    fn ring(&self) {
        // Only a full counter refuses the write, and that wakes the thread as well.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        self.commands = None;
        self.ring();
        // A panic on the thread has been printed, and has shown as a failure.
        let _ = self.thread.take().map(JoinHandle::join);
        let _ = std::fs::remove_file(&self.socket);
    }
}

fn crashed() -> Error {
    Error::new("the fabric has crashed")
}

fn serve(mut server: Server, inbox: &Receiver<Command>, bell: &OwnedFd) {
    loop {
        server.work();
        if !server.wait(bell.as_fd()) {
            continue;
        }
        let _ = rustix::io::read(bell, &mut [0; 8]);
        loop {
            match inbox.try_recv() {
                Ok(command) => command(&mut server),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return,
            }
        }
    }
}
