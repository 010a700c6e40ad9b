//! The engines for trees and for any graph.

use std::collections::BTreeSet;

use pioneer_fabric::{Engine, NoRoute, RouteOptions, Routes, SwitchId, TopologyBuilder};
use pioneer_protocol::HostId;

use crate::fabrics::{Sketch, assert_sound, builtin, judge, report, routes, walk};

#[test]
fn every_engine_but_minhop_is_loop_free_and_reaches_what_is_cabled() {
    let mut loops = 0;
    for seed in 0..400 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let topology = Sketch::random(&mut rng).build();
        let shortest = routes(&topology, Engine::MinHop, 1);
        let minhop = judge(&topology, &shortest);
        loops += u32::from(minhop.credit_loop);
        for engine in [
            Engine::Auto,
            Engine::UpDown,
            Engine::Layered,
            Engine::FatTree,
            Engine::Torus,
        ] {
            let mut options = RouteOptions::new(engine, rng.usize(1..4));
            if rng.u8(..4) == 0 {
                options.roots = topology.switch_ids().filter(|_| rng.bool()).collect();
            }
            let Ok(routes) = Routes::compute(&topology, &options) else {
                assert!(matches!(engine, Engine::FatTree | Engine::Torus));
                continue;
            };
            let verdict = judge(&topology, &routes);
            assert!(
                !verdict.credit_loop && routes.classes() <= options.lanes,
                "{engine}"
            );
            assert_eq!(
                verdict.unreachable_pairs, minhop.unreachable_pairs,
                "{engine}"
            );
        }
        let layered = report(&topology, &routes(&topology, Engine::Layered, 8));
        assert_eq!(layered.mean_hops, report(&topology, &shortest).mean_hops);
    }
    assert!(
        loops > 20,
        "only {loops} fabrics put the engines to the test"
    );
}

#[test]
fn auto_picks_the_engine_for_the_shape_and_balances_perfectly() {
    for (spec, lanes, engine, paths) in [
        ("fattree:8x3", 1, Engine::FatTree, 124),
        ("fattree:4x4", 8, Engine::FatTree, 30),
        ("torus:5x5x5", 8, Engine::Torus, 75),
        ("torus:4x4x2", 4, Engine::Torus, 16),
        ("ring:5", 2, Engine::Torus, 3),
        ("ring:5", 1, Engine::UpDown, 4),
    ] {
        let topology = builtin(spec);
        let routes = routes(&topology, Engine::Auto, lanes);
        assert_eq!(
            (routes.engine(), assert_sound(&topology, &routes)),
            (Some(engine), paths),
            "{spec}"
        );
    }
}

#[test]
fn shifts_on_a_whole_fat_tree_share_no_link() {
    let tree = builtin("fattree:8x3");
    let routes = routes(&tree, Engine::FatTree, 1);
    for shift in 1..128 {
        let mut taken = BTreeSet::new();
        for source in tree.host_ids() {
            let exits = walk(&tree, &routes, source, HostId((source.0 + shift) % 128)).unwrap();
            assert!(
                exits.into_iter().all(|exit| taken.insert(exit)),
                "shift {shift}"
            );
        }
    }
}

#[test]
fn a_part_filled_tree_is_as_balanced_as_its_leaves_allow() {
    for hosts in [45, 70, 90, 121] {
        let mut sketch = Sketch::of("fattree:8x3");
        for (leaf, on_leaf) in sketch.hosts[..32].iter_mut().enumerate() {
            *on_leaf = usize::saturating_sub(hosts, 4 * leaf).min(4);
        }
        let tree = sketch.build();
        // A full leaf's four hosts share four cables up, destination by destination.
        let least = (hosts as u64 - 4).next_multiple_of(4);
        assert_eq!(
            report(&tree, &routes(&tree, Engine::FatTree, 1)).max_paths_per_link,
            least
        );
    }
}

#[test]
fn a_part_filled_chassis_keeps_its_shortest_paths() {
    // 12 leaves of 12 ports, with two cables to each of 6 spines.
    let cables: Vec<_> = (0..144).map(|index| (index / 12, 12 + index % 6)).collect();
    for hosts in 1..=40 {
        let packed = |leaf: usize| usize::saturating_sub(hosts, 12 * leaf).min(12);
        let spread = |leaf: usize| (hosts + 11 - leaf) / 12;
        for on_leaf in [&packed as &dyn Fn(usize) -> usize, &spread] {
            let filling: Vec<_> = (0..12).map(on_leaf).chain([0; 6]).collect();
            let topology = Sketch::new(&filling, &cables).build();
            for engine in [Engine::UpDown, Engine::FatTree] {
                let routes = routes(&topology, engine, 1);
                assert!(assert_sound(&topology, &routes) <= hosts as u64);
                assert!(report(&topology, &routes).max_hops <= 4);
            }
        }
    }
}

#[test]
fn ftree_routes_a_damaged_tree_with_hosts_on_its_spines() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sketch = Sketch::of("fattree:8x3").kill(79).kill(40);
    for _ in 0..12 {
        sketch.cables.remove(rng.usize(..sketch.cables.len()));
    }
    sketch.hosts[64..70].fill(1);
    let topology = sketch.shuffled(&mut rng).build();
    let paths = assert_sound(&topology, &routes(&topology, Engine::FatTree, 1));
    let unbounded = report(&topology, &routes(&topology, Engine::MinHop, 1)).max_paths_per_link;
    assert!(paths <= unbounded * 11 / 10, "{paths} against {unbounded}");
}

#[test]
fn ftree_says_why_a_fabric_is_no_tree() {
    let mut sketch = Sketch::of("fattree:4x2");
    sketch.cables.push((4, 5));
    let error =
        Routes::compute(&sketch.build(), &RouteOptions::new(Engine::FatTree, 1)).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("\"s4\" and \"s5\" are on the same level"),
        "{error}"
    );
}

#[test]
fn updown_turns_at_the_given_root() {
    let ring = builtin("ring:6");
    for root in 0..6 {
        let mut options = RouteOptions::new(Engine::UpDown, 1);
        options.roots = vec![SwitchId(root)];
        let routes = Routes::compute(&ring, &options).unwrap();
        // The switch opposite the root is the bottom, which no route passes through.
        assert_eq!(
            routes
                .route(HostId((root + 2) % 6), HostId((root + 4) % 6))
                .unwrap()
                .len(),
            5
        );
    }
}

#[test]
fn a_cable_carries_paths_in_proportion_to_its_data_rate() {
    let mut sketch = Sketch::new(&[10, 10], &[(0, 1), (0, 1)]);
    sketch
        .rates
        .extend([(0, "4xQDR".parse().unwrap()), (1, "1xQDR".parse().unwrap())]);
    let topology = sketch.build();
    let loads = judge(&topology, &routes(&topology, Engine::Auto, 1)).loads;
    assert_eq!(loads.into_values().collect::<Vec<_>>(), [80, 20, 80, 20]);
}

#[test]
fn layered_says_when_one_lane_makes_it_updown() {
    let routes = routes(&builtin("ring:5"), Engine::Layered, 1);
    assert!(routes.notes()[0].contains("routes as updown does"));
}

#[test]
fn bad_requests_get_errors() {
    let ring = builtin("ring:200");
    assert!(Routes::compute(&ring, &RouteOptions::new(Engine::Auto, 0)).is_err());
    let routes = routes(&ring, Engine::Auto, 2);
    assert!(matches!(
        routes.route(HostId(0), HostId(100)),
        Err(NoRoute::TooLong(_))
    ));
    assert!(
        report(&ring, &routes)
            .to_string()
            .contains("at most 64 switches")
    );
    assert_eq!(
        routes.route(HostId(0), HostId(200)),
        Err(NoRoute::Unreachable)
    );
    assert_eq!(
        ["updn", "torus-2QoS"].map(str::parse),
        [Ok(Engine::UpDown), Ok(Engine::Torus)]
    );
    assert!(
        "dfsssp"
            .parse::<Engine>()
            .unwrap_err()
            .to_string()
            .contains("layered")
    );
}

#[test]
fn an_empty_fabric_has_nothing_to_find() {
    let empty = TopologyBuilder::new().build();
    assert!(!report(&empty, &routes(&empty, Engine::Auto, 1)).has_findings());
}

#[test]
fn progress_counts_each_stage_to_its_end() {
    let mut finished = Vec::new();
    Routes::compute_with_progress(
        &builtin("fattree:4x2"),
        &RouteOptions::default(),
        &mut |step| {
            finished.extend((step.done == step.total).then_some(step.stage));
        },
    )
    .unwrap();
    assert_eq!(finished, ["routing", "checking"]);
}

#[test]
fn auto_spreads_the_paths_of_a_random_fabric_near_the_mean() {
    // Two shuffled rings give each of 32 switches four cables.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut order: Vec<usize> = (0..32).collect();
    let mut cables = Vec::new();
    for _ in 0..2 {
        rng.shuffle(&mut order);
        cables.extend((0..32).map(|index| (order[index], order[(index + 1) % 32])));
    }
    let topology = Sketch::new(&[2; 32], &cables).build();
    let paths = assert_sound(&topology, &routes(&topology, Engine::Auto, 8));
    assert!(paths <= 142, "{paths}");
}
