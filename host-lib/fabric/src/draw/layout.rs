//! Where each block goes: on a grid, in levels, around a circle, or wherever keeps cables short.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::f64::consts::TAU;

use super::sketch::{Shape, Sketch};
use crate::words::natural_order;

pub(super) type Point = [f64; 2];

const GAP: f64 = 8.0;
/// A level that would be wider than this stands its boxes on end.
const MAX_ROW_WIDTH: f64 = 1600.0;
/// How many blocks the others keep their distance from, in a layout by stress.
const PIVOTS: usize = 120;

pub(super) struct Layout {
    pub(super) centres: Vec<Point>,
    /// Whether each box stands on end.
    pub(super) is_upright: Vec<bool>,
}

/// Places boxes of `size`, anywhere on the plane.
pub(super) fn place(sketch: &Sketch, size: Point) -> Layout {
    let mut neighbours = vec![Vec::new(); sketch.blocks.len()];
    for &[a, b] in sketch
        .bundles
        .iter()
        .map(|bundle| &bundle.ends)
        .filter(|[a, b]| a != b)
    {
        neighbours[a].push(b);
        neighbours[b].push(a);
    }
    neighbours.iter_mut().for_each(|list| list.sort_unstable());
    let centres = match &sketch.shape {
        Shape::Tree(levels) => return tree(sketch, levels, &neighbours, size),
        Shape::Grid(places) => grid(places, size),
        Shape::Other if neighbours.iter().all(|list| list.len() <= 2) => circle(&neighbours, size),
        Shape::Other => by_stress(&neighbours, size),
    };
    Layout {
        is_upright: vec![false; centres.len()],
        centres,
    }
}

/// x runs across and y down. z runs diagonally within each cell, so no line crosses another box.
fn grid(places: &[[usize; 3]], [width, height]: Point) -> Vec<Point> {
    let depth = places.iter().map(|place| place[2]).max().unwrap_or(0) as f64;
    let step = [width + 2.0 * GAP, height + 2.0 * GAP];
    let centre = |place: &[usize; 3]| {
        [0, 1].map(|axis| {
            place[axis] as f64 * ((depth + 1.0) * step[axis] + 5.0 * GAP)
                + place[2] as f64 * step[axis]
        })
    };
    places.iter().map(centre).collect()
}

fn circle(neighbours: &[Vec<usize>], [width, height]: Point) -> Vec<Point> {
    let count = neighbours.len();
    let radius = (count as f64 * (width.hypot(height) + 4.0 * GAP) / TAU).max(width + 10.0 * GAP);
    let mut centres = vec![None; count];
    let mut angles = (0..count).map(|turn| TAU * turn as f64 / count as f64);
    // Starting from the ends of chains keeps each in one piece.
    for start in (0..count)
        .filter(|&block| neighbours[block].len() < 2)
        .chain(0..count)
    {
        let mut next = Some(start).filter(|&block| centres[block].is_none());
        while let Some(block) = next {
            centres[block] = angles
                .next()
                .map(|angle| [radius * angle.sin(), -radius * angle.cos()]);
            next = neighbours[block]
                .iter()
                .copied()
                .find(|&next| centres[next].is_none());
        }
    }
    centres.into_iter().flatten().collect()
}

fn tree(
    sketch: &Sketch,
    levels: &[usize],
    neighbours: &[Vec<usize>],
    [width, height]: Point,
) -> Layout {
    let mut rows = vec![Vec::new(); levels.iter().max().map_or(0, |top| top + 1)];
    for (block, &level) in levels.iter().enumerate() {
        rows[level].push(block);
    }
    // Where the cabling leaves a choice, names go in order, with s9 before s10.
    let by_name =
        |a: &usize, b: &usize| natural_order(&sketch.blocks[*a].label, &sketch.blocks[*b].label);
    rows.iter_mut().for_each(|row| row.sort_by(by_name));
    let pods: Vec<_> = (0..rows.len())
        .map(|level| pods(&rows[level], toward(level), levels, neighbours))
        .collect();
    let is_crowded =
        |row: &Vec<usize>| row.len() as f64 * (width + GAP) > MAX_ROW_WIDTH && width > height;
    let upright: Vec<bool> = rows.iter().map(is_crowded).collect();
    let extent = |level: usize| {
        if upright[level] {
            [height, width]
        } else {
            [width, height]
        }
    };
    let needed = |level: usize| rows[level].len() as f64 * (extent(level)[0] + GAP);
    let span = (0..rows.len()).map(needed).fold(400.0, f64::max);
    let rise = (span / 5.0).clamp(90.0, 700.0);
    let mut heights = vec![0.0];
    for level in 1..rows.len() {
        heights.push(heights[level - 1] - rise - (extent(level - 1)[1] + extent(level)[1]) / 2.0);
    }

    let mut centres = vec![[0.0; 2]; levels.len()];
    let spread = |row: &[usize], centres: &mut [Point]| {
        for (place, &block) in row.iter().enumerate() {
            centres[block] = [
                (place as f64 + 0.5) * span / row.len() as f64,
                heights[levels[block]],
            ];
        }
    };
    rows.iter().for_each(|row| spread(row, &mut centres));
    // Each pod moves to the middle of those it is cabled to, which gathers the subtrees.
    for level in (0..4)
        .flat_map(|_| (0..rows.len()).rev().chain(0..rows.len()))
        .collect::<Vec<_>>()
    {
        let middle = |pod: &&Vec<usize>| {
            let cabled = pod
                .iter()
                .flat_map(|&block| &neighbours[block])
                .filter(|&&next| levels[next] == toward(level));
            let (sum, count) = cabled.fold((0.0, 0.0), |(sum, count), &next| {
                (sum + centres[next][0], count + 1.0)
            });
            if count > 0.0 {
                sum / count
            } else {
                centres[pod[0]][0]
            }
            .round() as i64
        };
        let mut order: Vec<_> = pods[level].iter().collect();
        order.sort_by_cached_key(middle);
        rows[level] = order.into_iter().flatten().copied().collect();
        spread(&rows[level], &mut centres);
    }
    Layout {
        centres,
        is_upright: levels.iter().map(|&level| upright[level]).collect(),
    }
}

/// The level by whose places a level is ordered.
fn toward(level: usize) -> usize {
    if level == 0 { 1 } else { level - 1 }
}

/// Splits `row` into the groups that are each cabled to nearly all of the same blocks of level
/// `other`. No order within one untangles its cables, so it keeps that of `row`.
fn pods(
    row: &[usize],
    other: usize,
    levels: &[usize],
    neighbours: &[Vec<usize>],
) -> Vec<Vec<usize>> {
    let across = |block: usize| {
        let wanted = if levels[block] == other {
            levels[row[0]]
        } else {
            other
        };
        neighbours[block]
            .iter()
            .copied()
            .filter(move |&next| levels[next] == wanted)
    };
    let (mut group_of, mut groups) = (HashMap::new(), Vec::<(Vec<usize>, usize)>::new());
    for &block in row {
        let (mut stack, mut others) = (vec![block], 0);
        while let Some(next) = stack.pop() {
            if let Entry::Vacant(new) = group_of.entry(next) {
                new.insert(groups.len());
                others += usize::from(levels[next] == other);
                stack.extend(across(next));
            }
        }
        if group_of[&block] == groups.len() {
            groups.push((Vec::new(), others));
        }
        groups[group_of[&block]].0.push(block);
    }
    let split = |(blocks, others): (Vec<usize>, usize)| {
        let bundles: usize = blocks.iter().map(|&block| across(block).count()).sum();
        match 3 * bundles >= 2 * blocks.len() * others {
            true => vec![blocks],
            false => blocks.into_iter().map(|block| vec![block]).collect(),
        }
    };
    groups.into_iter().flat_map(split).collect()
}

/// Pulls pairs of blocks toward their distance in hops (Zheng, Pawar and Goodman's gradient
/// descent), and then parts those that overlap.
fn by_stress(neighbours: &[Vec<usize>], [width, height]: Point) -> Vec<Point> {
    let count = neighbours.len();
    let mut pairs = Vec::new();
    for (block, list) in neighbours.iter().enumerate() {
        pairs.extend(list.iter().map(|&next| (block, next, 1.0)));
        if block % count.div_ceil(PIVOTS) == 0 {
            let hops = hops_from(block, neighbours).into_iter().enumerate();
            pairs.extend(
                hops.filter(|&(_, hops)| hops > 1.0)
                    .map(|(other, hops)| (block, other, hops)),
            );
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut points: Vec<Point> = (0..count).map(|_| [random.f64(), random.f64()]).collect();
    let farthest = pairs.iter().map(|pair| pair.2).fold(1.0, f64::max);
    for round in 0..30 {
        let step = farthest.powi(2) * (0.05 / farthest.powi(2)).powf(f64::from(round) / 29.0);
        random.shuffle(&mut pairs);
        for &(a, b, hops) in &pairs {
            let apart = [0, 1].map(|axis| points[a][axis] - points[b][axis]);
            let distance = apart[0].hypot(apart[1]).max(1e-9);
            let share = (step / (hops * hops)).min(1.0) * (distance - hops) / (2.0 * distance);
            for axis in [0, 1] {
                points[a][axis] -= share * apart[axis];
                points[b][axis] += share * apart[axis];
            }
        }
    }
    let spaced = spaced_out(&points).into_iter();
    spaced
        .map(|[x, y]| [x * (width + GAP), y * (height + 2.0 * GAP)])
        .collect()
}

/// Unreachable blocks count as one hop beyond the farthest.
fn hops_from(start: usize, neighbours: &[Vec<usize>]) -> Vec<f64> {
    let mut hops = vec![None; neighbours.len()];
    let mut queue = VecDeque::from([(start, 0.0)]);
    let mut farthest = 0.0;
    while let Some((block, distance)) = queue.pop_front() {
        if hops[block].is_none() {
            (hops[block], farthest) = (Some(distance), distance);
            queue.extend(neighbours[block].iter().map(|&next| (next, distance + 1.0)));
        }
    }
    hops.into_iter()
        .map(|hops| hops.unwrap_or(farthest + 2.0))
        .collect()
}

/// Scales the points up, and moves each until no other is within 1 on both axes.
fn spaced_out(points: &[Point]) -> Vec<Point> {
    let side = 2.8 * (points.len() as f64).sqrt();
    let scale = [0, 1].map(|axis| {
        let values = || points.iter().map(|point| point[axis]);
        side / (values().fold(f64::MIN, f64::max) - values().fold(f64::MAX, f64::min)).max(1e-9)
    });
    let square =
        |reach: i32| (-reach..=reach).flat_map(move |x| (-reach..=reach).map(move |y| [x, y]));
    let cell =
        |point: Point, by: [i32; 2]| [0, 1].map(|axis| point[axis].floor() as i32 + by[axis]);
    let mut placed: HashMap<_, Point> = HashMap::new();
    let place = |point: &Point| {
        let moved =
            |by: [i32; 2]| [0, 1].map(|axis| point[axis] * scale[axis] + f64::from(by[axis]));
        let free = (0..).flat_map(square).map(moved).find(|&at| {
            let mut near = square(1).filter_map(|by| placed.get(&cell(at, by)));
            near.all(|other| (0..2).any(|axis| (other[axis] - at[axis]).abs() >= 1.0))
        })?;
        placed.insert(cell(free, [0, 0]), free);
        Some(free)
    };
    points.iter().filter_map(place).collect()
}
