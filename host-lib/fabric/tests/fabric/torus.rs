//! The torus engine.

use pioneer_fabric::files::read_torus_config;
use pioneer_fabric::{Engine, RouteOptions, Routes, Topology, TorusConfig};
use pioneer_protocol::HostId;

use crate::fabrics::{Sketch, assert_sound, builtin, routes, walk};
use crate::files::read_saved;

fn config(text: &str) -> TorusConfig {
    read_saved(&[("f", text.as_bytes())], |path| read_torus_config(path)).unwrap()
}

fn configured(topology: &Topology, config: &TorusConfig) -> Result<Routes, String> {
    let mut options = RouteOptions::new(Engine::Torus, 8);
    options.torus_config = Some(config.clone());
    Routes::compute(topology, &options).map_err(|error| error.to_string())
}

fn radices(config: &TorusConfig) -> Vec<u32> {
    let text = config.to_string();
    let words = text.split_whitespace().skip(1).take(3);
    words.map(|word| word.parse().unwrap()).collect()
}

/// A seed at switch `from` of a [`Sketch`], with its neighbours along x and y.
fn seed(from: u64, [x, y]: [u64; 2]) -> String {
    let [from, x, y] = [from, x, y].map(|switch| 0x100 + switch);
    format!("xp_link {from:#x} {x:#x}\nyp_link {from:#x} {y:#x}\n")
}

#[test]
fn the_size_is_found_from_the_cabling_and_its_config_gives_the_same_routes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for [x, y, z] in [
        [1, 1, 3],
        [1, 1, 7],
        [1, 3, 3],
        [1, 4, 4],
        [1, 2, 9],
        [2, 3, 5],
        [4, 4, 4],
        [3, 4, 6],
    ] {
        let topology = Sketch::of(&format!("torus:{x}x{y}x{z}"))
            .shuffled(&mut rng)
            .build();
        let found = routes(&topology, Engine::Torus, 8);
        let mut radices = radices(found.torus_config().unwrap());
        radices.sort_unstable();
        assert_eq!(radices, [x, y, z]);
        assert_sound(&topology, &found);
        let told = configured(&topology, found.torus_config().unwrap()).unwrap();
        for host in topology.host_ids() {
            assert_eq!(told.route(HostId(0), host), found.route(HostId(0), host));
        }
    }
}

#[test]
fn a_mesh_needs_one_lane() {
    let mut mesh = Sketch::of("torus:5x3x3");
    mesh.cables.retain(|&(a, b)| a < b);
    let topology = mesh.shuffled(&mut fastrand::Rng::with_seed(2)).build();
    let routes = routes(&topology, Engine::Torus, 1);
    assert_sound(&topology, &routes);
    assert!(
        routes
            .torus_config()
            .unwrap()
            .to_string()
            .starts_with("torus 5m 3m 3m\n")
    );
}

#[test]
fn any_damage_that_splits_no_ring_is_routed_around_with_both_qos_levels() {
    for seed in 0..120 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let size = [rng.usize(3..6), rng.usize(3..6), [1, 3, 4][rng.usize(..3)]];
        let place = |s: usize| [s % size[0], s / size[0] % size[1], s / size[0] / size[1]];
        let ring = |switch: usize, dimension: usize| {
            let mut rest = place(switch);
            rest[dimension] = usize::MAX;
            rest
        };
        let mut sketch = Sketch::of(&format!("torus:{}x{}x{}", size[0], size[1], size[2]));
        let (switches, plane) = (sketch.hosts.len(), size[0] * size[1]);
        let first = rng.usize(..switches);
        let mut broken = Vec::new();
        for dead in [first, (first + plane) % switches]
            .into_iter()
            .take(rng.usize(..3))
        {
            sketch = sketch.kill(dead);
            broken.extend((0..3).map(|dimension| ring(dead, dimension)));
        }
        for _ in 0..rng.usize(..7) {
            let (a, b) = sketch.cables[rng.usize(..sketch.cables.len())];
            let ring = ring(a, (0..3).find(|&d| place(a)[d] != place(b)[d]).unwrap());
            if !broken.contains(&ring) {
                broken.push(ring);
                sketch = sketch.cut(a, b);
            }
        }
        let topology = sketch.shuffled(&mut rng).build();
        let routes = routes(&topology, Engine::Torus, 8);
        assert!(!crate::fabrics::report(&topology, &routes).has_findings());
        assert_eq!(routes.qos_levels(), 2);
        if seed % 10 == 0 {
            assert_sound(&topology, &routes);
        }
    }
}

#[test]
fn qos_levels_share_links_but_no_class() {
    let torus = Sketch::of("torus:5x5").build();
    let config = config(&format!("torus 5 5 1\n{}", seed(0, [1, 5])));
    let both = configured(&torus, &config).unwrap();
    let [low, high] = [0, 1].map(|level| both.route_at_level(HostId(4), HostId(6), level).unwrap());
    let classes =
        |route: &[pioneer_protocol::Hop]| route.iter().map(|hop| hop.class.0).collect::<Vec<_>>();
    // Over the x dateline, on along x, then into y, and out to the host.
    assert_eq!(
        (classes(&low), classes(&high)),
        (vec![1, 1, 0, 0], vec![3, 3, 2, 2])
    );
    assert!(low.iter().zip(high.iter()).all(|(a, b)| a.port == b.port));
    assert!(
        routes(&torus, Engine::Torus, 3)
            .route_at_level(HostId(4), HostId(6), 1)
            .is_err()
    );
}

#[test]
fn a_config_sets_the_order_of_dimensions_and_its_next_seed_stands_in() {
    let topology = Sketch::of("torus:5x5").kill(0).build();
    let first = format!("torus 5 5 1\n{}", seed(0, [5, 1]));
    assert!(
        configured(&topology, &config(&first))
            .unwrap_err()
            .contains("switch 0x100 is missing")
    );

    for (ahead, corner) in [([17, 13], 17), ([13, 17], 13)] {
        let config = config(&format!("{first}next_seed\n{}", seed(12, ahead)));
        let routes = configured(&topology, &config).unwrap();
        assert_sound(&topology, &routes);
        // With s0 dead, host N - 1 is on switch N.
        let exits = walk(&topology, &routes, HostId(11), HostId(17)).unwrap();
        assert_eq!(exits[1].0.switch().unwrap().0, corner);
    }
}

#[test]
fn links_inside_a_chassis_go_on_z() {
    for (spec, stride, radix) in [
        ("torus:6x5x3", 1, 6),
        ("torus:3x6x5", 3, 6),
        ("torus:4x5", 1, 4),
    ] {
        let mut sketch = Sketch::of(spec);
        for switch in 0..sketch.hosts.len() {
            let first_of_module = switch - switch / stride % 2 * stride;
            sketch
                .chassis
                .insert(switch, format!("module {first_of_module}"));
        }
        let config = routes(&sketch.build(), Engine::Torus, 8)
            .torus_config()
            .unwrap()
            .clone();
        assert_eq!(radices(&config)[2], radix, "{spec}");
        // Out comes the module of the first seed.
        let swapped = sketch.kill(0).kill(stride).build();
        assert_sound(&swapped, &configured(&swapped, &config).unwrap());
    }
}

#[test]
fn refusals_say_why() {
    let refusal = |sketch: Sketch, lanes| {
        Routes::compute(&sketch.build(), &RouteOptions::new(Engine::Torus, lanes))
            .unwrap_err()
            .to_string()
    };
    let split = refusal(Sketch::of("torus:6x5").cut(0, 1).cut(3, 4), 8);
    assert!(
        ["is split", "\"s1\"", "\"s4\""]
            .iter()
            .all(|part| split.contains(part)),
        "{split}"
    );
    assert!(split.contains("x ring"), "{split}");
    assert!(refusal(Sketch::of("ring:5"), 1).contains("needs 2 lanes"));
    assert!(refusal(Sketch::of("fattree:8x2"), 8).contains("is cabled to 8 switches"));
    assert!(refusal(Sketch::of("fattree:6x3"), 8).contains("fits no torus"));

    let torus = builtin("torus:6x4");
    for (text, cause) in [
        ("torus 8 3 1", "does not fit the configured 8x3x1"),
        (
            "torus 4294967295 4294967295 4294967295",
            "it has 24 switches",
        ),
        ("torus 6 3 1", "it has 24 switches"),
        ("mesh 6 4 1", "configured as a mesh"),
    ] {
        assert!(
            configured(&torus, &config(text))
                .unwrap_err()
                .contains(cause),
            "{cause}"
        );
    }
}
