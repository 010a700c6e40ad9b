//! What a managed network has to tell the user.

use pioneer_protocol::HostId;

/// Why a fabric cannot be built or changed as asked, in one line for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// An error that says `message`.
    pub fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

/// Something that has gone wrong in a running fabric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Alert {
    /// One line that the user should see. The job can go on.
    Warning(String),
    /// One line that says why the fabric cannot go on, such as a board that has died.
    Failed(String),
    /// The fabric has stayed split for too long.
    Unreachable {
        /// The hosts that are cut off from the largest group.
        hosts: Vec<HostId>,
        /// One line for the user, which names them.
        message: String,
    },
}
