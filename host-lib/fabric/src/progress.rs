//! Telling the caller how far long work has come.

/// How far a long computation has come. Each stage counts from 0, and a stage may recur.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, such as `"routing"`.
    pub stage: &'static str,
    /// The steps of this stage that are finished.
    pub done: u64,
    /// The steps that this stage has.
    pub total: u64,
}

impl Progress {
    /// For work that is done outside this crate.
    #[doc(hidden)]
    pub fn new(stage: &'static str, done: u64, total: u64) -> Self {
        Self { stage, done, total }
    }
}

pub(crate) type OnProgress<'a> = &'a mut dyn FnMut(Progress);

/// Counts the steps of one stage.
pub(crate) struct Meter<'a> {
    report: OnProgress<'a>,
    progress: Progress,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(report: OnProgress<'a>, stage: &'static str, total: usize) -> Self {
        Self {
            report,
            progress: Progress {
                stage,
                done: 0,
                total: total as u64,
            },
        }
    }

    pub(crate) fn advance(&mut self) {
        self.progress.done += 1;
        (self.report)(self.progress);
    }
}
