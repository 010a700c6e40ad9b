//! The one rule by which every engine avoids credit loops.
//!
//! Each link has a *stage*: up comes before down, and x before y before z. Routes whose stages
//! never fall cannot wait for each other in a circle, unless the links of one stage form a ring.
//! So a route moves to a higher lane class at each *back turn*, where the stage falls, and again,
//! for the rest of the ring, when it crosses the ring's *dateline*.

/// The most lane classes that routes use: a set of classes is a `u32`.
pub(crate) const MAX_CLASSES: usize = 32;

/// Gives each hop of a route its lane class.
#[derive(Clone, Debug)]
pub(crate) struct ClassRule {
    /// Each link's stage, 0 to 3.
    pub(crate) stage: Vec<u8>,
    /// Whether each link crosses a dateline. Empty if none does.
    datelines: Vec<bool>,
}

impl ClassRule {
    /// Keeps every route in class 0.
    pub(crate) fn single(links: usize) -> Self {
        Self::new(vec![0; links], Vec::new())
    }

    pub(crate) fn new(stage: Vec<u8>, mut datelines: Vec<bool>) -> Self {
        if !datelines.contains(&true) {
            datelines.clear();
        }
        Self { stage, datelines }
    }

    /// Renumbers the links, leaving out those that `is_kept` rejects.
    pub(crate) fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        let (mut stages, mut datelines) = (0.., 0..);
        self.stage.retain(|_| stages.next().is_some_and(&is_kept));
        self.datelines
            .retain(|_| datelines.next().is_some_and(&is_kept));
    }

    /// The class of a route that starts on `link`.
    #[inline]
    pub(crate) fn first(&self, link: usize) -> u8 {
        u8::from(self.datelines.get(link) == Some(&true))
    }

    /// The class on link `to` of a route that had `class` on link `from`.
    #[inline]
    pub(crate) fn next(&self, class: u8, from: usize, to: usize) -> u8 {
        let back_turn = u8::from(self.stage[to] < self.stage[from]);
        if self.datelines.is_empty() {
            class + back_turn
        } else if self.stage[to] == self.stage[from] {
            class | self.first(to)
        } else {
            (class & !1) + 2 * back_turn + self.first(to)
        }
    }
}

/// The classes in a set.
pub(crate) fn members(mut set: u32) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let class = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(class)
    })
}
