//! Operations that go on while the caller does something else.

use std::fmt;

use super::lend::Loan;
use super::progress::{Progress, WaitPolicy, WaitTimer};
use super::{Equivalence, Error, Source, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Send,
    Receive,
}

/// A send or a receive that has been started. It owns its buffer until it has ended.
///
/// A send goes on when its request is dropped. A receive is cancelled, or if it already has a
/// message, discards it. Neither dropping nor [forgetting](std::mem::forget) a request frees memory
/// that the NIC still uses.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
/// # fn main() { on_ranks(2, |world| {
/// let peer = world.process_at_rank(1 - world.rank());
/// let receive = peer.immediate_receive_into(vec![0_usize; 10_000])?;
/// let send = peer.immediate_send(vec![world.rank(); 10_000])?;
/// let (halo, _) = receive.wait()?;
/// send.wait()?;
/// assert_eq!(halo, vec![peer.rank(); 10_000]);
/// # Ok(()) }); }
/// ```
#[must_use = "a receive is cancelled when its request is dropped"]
pub struct Request<'a, T: Equivalence> {
    /// `None` once the request has been waited for.
    loan: Option<Loan<'a, T>>,
    peer: Source<'a>,
    direction: Direction,
}

impl<'a, T: Equivalence> Request<'a, T> {
    pub(super) fn new(loan: Loan<'a, T>, peer: Source<'a>, direction: Direction) -> Self {
        Self {
            loan: Some(loan),
            peer,
            direction,
        }
    }

    /// Waits for the operation to end, and gives its buffer back.
    ///
    /// Fails as a blocking call of [`Source`] or [`Process`](super::Process) would have.
    pub fn wait(mut self) -> Result<(Vec<T>, Status), Error> {
        let policy = match self.direction {
            Direction::Send => self.peer.send_policy(),
            Direction::Receive => WaitPolicy::WhileAnyOf(self.peer.senders()),
        };
        let loan = self.loan.take().expect("a request is waited for once");
        let (mut buffer, outcome) = loan.finish(policy);
        let status = self.peer.check_outcome::<T>(outcome)?;
        buffer.truncate(status.count::<T>());
        Ok((buffer, status))
    }

    /// Advances every operation, and says whether [`wait`](Self::wait) would now return at once.
    pub fn test(&self) -> bool {
        let mut progress = self.peer.communicator.progress().borrow_mut();
        if !self.has_ended(&progress) && !progress.advance() {
            progress.endpoint.idle();
        }
        self.has_ended(&progress)
    }

    fn has_ended(&self, progress: &Progress) -> bool {
        let loan = self.loan.as_ref();
        loan.is_none_or(|loan| progress.has_ended(loan.id()))
    }
}

impl<T: Equivalence> Drop for Request<'_, T> {
    fn drop(&mut self) {
        if let (Some(loan), Direction::Receive) = (&self.loan, self.direction) {
            let progress = self.peer.communicator.progress();
            progress.borrow_mut().cancel(loan.id());
        }
    }
}

impl<T: Equivalence> fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("direction", &self.direction)
            .field("peer", &self.peer)
            .finish_non_exhaustive()
    }
}

/// What [`Request::wait`] gives.
type Waited<T> = Result<(Vec<T>, Status), Error>;

/// Waits for whichever request ends first, removes it, and gives its index and its result.
///
/// Gives `None` if there is no request.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
/// # fn main() { on_ranks(3, |world| {
/// use pioneer::communicator::wait_any;
///
/// if world.rank() > 0 {
///     return world.process_at_rank(0).send(&world.rank());
/// }
/// let mut requests = vec![
///     world.process_at_rank(1).immediate_receive_into(vec![0_usize])?,
///     world.process_at_rank(2).immediate_receive_into(vec![0_usize])?,
/// ];
/// while let Some((_index, result)) = wait_any(&mut requests) {
///     let (values, status) = result?;
///     assert_eq!(values, [status.source_rank()]);
/// }
/// # Ok(()) }); }
/// ```
pub fn wait_any<T: Equivalence>(requests: &mut Vec<Request<'_, T>>) -> Option<(usize, Waited<T>)> {
    let index = first_to_end(requests)?;
    Some((index, requests.remove(index).wait()))
}

fn first_to_end<T: Equivalence>(requests: &[Request<'_, T>]) -> Option<usize> {
    let progress_of = |index: usize| requests[index].peer.communicator.progress();
    let first = requests.first()?.peer.communicator.progress();
    let all = || 0..requests.len();
    let ended = || all().find(|&index| requests[index].has_ended(&progress_of(index).borrow()));
    let is_stuck = |index: usize| {
        let senders = requests[index].peer.senders();
        progress_of(index).borrow_mut().has_drained(senders)
    };
    let mut timer = WaitTimer::default();
    loop {
        if let Some(index) = ended() {
            return Some(index);
        }
        while !first.borrow_mut().advance() {
            if first.borrow_mut().idle(&mut timer) {
                // If none can complete, the caller waits for the first, which gives the error.
                if all().all(is_stuck) {
                    return ended().or(Some(0));
                }
                // Requests of another endpoint advance only when that endpoint is polled.
                all().for_each(|index| _ = progress_of(index).borrow_mut().advance());
                break;
            }
        }
    }
}
