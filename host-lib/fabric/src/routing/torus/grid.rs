//! The places of a torus, and which switch is at each.

use std::fmt;

/// Coordinates along x, y and z.
pub(super) type Place = [usize; 3];

/// The radices of a torus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size(pub(super) [usize; 3]);

impl Size {
    pub(super) fn volume(self) -> usize {
        self.0.iter().product()
    }

    /// The dimensions that have more than one switch.
    pub(super) fn dimensions(self) -> impl Iterator<Item = usize> {
        (0..3).filter(move |&dimension| self.0[dimension] > 1)
    }

    pub(super) fn places(self) -> impl Iterator<Item = Place> {
        let [x, y, _] = self.0;
        (0..self.volume()).map(move |index| [index % x, index / x % y, index / x / y])
    }

    /// The place `steps` further along `dimension`, wrapping around.
    pub(super) fn step(self, mut place: Place, dimension: usize, steps: isize) -> Place {
        let radix = self.0[dimension] as isize;
        place[dimension] = (place[dimension] as isize + steps).rem_euclid(radix) as usize;
        place
    }

    /// The dimension along which two places are neighbours, if they are.
    pub(super) fn dimension_between(self, a: Place, b: Place) -> Option<usize> {
        let dimension = (0..3).find(|&dimension| a[dimension] != b[dimension])?;
        [1, -1]
            .iter()
            .any(|&steps| self.step(a, dimension, steps) == b)
            .then_some(dimension)
    }

    fn index(self, [x, y, z]: Place) -> usize {
        x + self.0[0] * (y + self.0[1] * z)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "{x}x{y}x{z}")
    }
}

/// Switches put on the places of a torus. A place with none stands for a dead switch.
#[derive(Clone, Debug)]
pub(super) struct Grid {
    pub(super) size: Size,
    place_of: Vec<Option<Place>>,
    switch_at: Vec<Option<usize>>,
}

impl Grid {
    pub(super) fn new(size: Size, switches: usize) -> Self {
        Self {
            size,
            place_of: vec![None; switches],
            switch_at: vec![None; size.volume()],
        }
    }

    pub(super) fn place_of(&self, switch: usize) -> Option<Place> {
        self.place_of[switch]
    }

    pub(super) fn switch_at(&self, place: Place) -> Option<usize> {
        self.switch_at[self.size.index(place)]
    }

    pub(super) fn put(&mut self, switch: usize, place: Place) {
        self.place_of[switch] = Some(place);
        self.switch_at[self.size.index(place)] = Some(switch);
    }

    pub(super) fn take(&mut self, switch: usize) -> Option<Place> {
        let place = self.place_of[switch].take()?;
        self.switch_at[self.size.index(place)] = None;
        Some(place)
    }

    /// The same switches on a grid of `size`, each where `moved` puts it.
    pub(super) fn rearranged(&self, size: Size, moved: impl Fn(Place) -> Place) -> Self {
        let mut grid = Self::new(size, self.place_of.len());
        for (switch, place) in self.place_of.iter().enumerate() {
            if let Some(place) = *place {
                grid.put(switch, moved(place));
            }
        }
        grid
    }
}
