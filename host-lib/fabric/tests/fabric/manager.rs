//! The fabric manager.

use pioneer_fabric::{CableId, Engine, Manager, RouteError, RouteOptions};
use pioneer_protocol::{Epoch, HostId};

use crate::fabrics::{Sketch, assert_sound, builtin, cable, judge, routes, walk};

fn manager(spec: &str, engine: Engine, lanes: usize) -> Manager {
    Manager::new(builtin(spec), RouteOptions::new(engine, lanes)).unwrap()
}

#[test]
fn each_change_of_cables_is_one_epoch_and_a_split_names_the_lost_hosts() {
    let mut manager = manager("ring:5", Engine::Auto, 1);
    let [first, second] = [(0, 1), (2, 3)].map(|(a, b)| cable(manager.topology(), a, b));
    assert_eq!(manager.reroute(), None);
    manager.set_cable_up(first, false);
    assert_eq!(
        (manager.reroute(), manager.unreachable_hosts()),
        (Some(Epoch(1)), vec![])
    );
    manager.set_cable_up(second, false);
    assert_eq!(manager.reroute(), Some(Epoch(2)));
    assert_eq!(manager.unreachable_hosts(), [HostId(1), HostId(2)]);
    assert!(manager.routes().route(HostId(1), HostId(2)).is_ok());
    manager.set_cable_up(first, true);
    manager.set_cable_up(second, true);
    assert_eq!(manager.reroute(), Some(Epoch(3)));
    assert_sound(manager.topology(), manager.routes());
}

#[test]
fn routes_stay_loop_free_and_off_dead_cables_whatever_fails() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let (sketch, engine, lanes) = match seed % 4 {
            0 => (Sketch::of("torus:4x3"), Engine::Torus, 4),
            1 => (Sketch::of("fattree:4x3"), Engine::MinHop, 1),
            _ => (Sketch::random(&mut rng), Engine::Auto, rng.usize(1..4)),
        };
        let topology = sketch.build();
        let mut manager = Manager::new(topology.clone(), RouteOptions::new(engine, lanes)).unwrap();
        for _ in 0..3 {
            for cable in (0..topology.cables().len() as u32).map(CableId) {
                manager.set_cable_up(cable, rng.u8(..8) > 0);
            }
            manager.reroute();
            let verdict = judge(&topology, manager.routes());
            assert!(!verdict.credit_loop && manager.routes().classes() <= lanes);
            assert!(
                verdict
                    .loads
                    .keys()
                    .all(|&end| manager.is_cable_up(topology.cable_at(end).unwrap()))
            );
            let lost = manager.unreachable_hosts();
            if let Some(source) = topology.host_ids().find(|host| !lost.contains(host)) {
                for host in topology.host_ids() {
                    assert_eq!(
                        manager.routes().route(source, host).is_err(),
                        lost.contains(&host)
                    );
                }
            }
        }
    }
}

#[test]
fn auto_takes_over_from_an_engine_that_refuses_the_damage_and_says_so() {
    let mut manager = manager("torus:6x5", Engine::Torus, 8);
    for (a, b) in [(0, 1), (3, 4)] {
        manager.set_cable_up(cable(manager.topology(), a, b), false);
    }
    manager.reroute();
    assert_sound(manager.topology(), manager.routes());
    assert!(manager.routes().notes()[0].contains("is split"));
}

#[test]
fn unsound_routes_are_refused() {
    let ring = builtin("ring:5");
    let refused = Manager::new(ring.clone(), RouteOptions::new(Engine::MinHop, 1)).unwrap_err();
    assert!(
        refused
            .to_string()
            .contains("\"s0\" port 1 -> \"s1\" port 2"),
        "{refused}"
    );
    let too_long = Manager::new(builtin("ring:200"), RouteOptions::default()).unwrap_err();
    assert!(
        too_long.to_string().contains("this fabric needs 101"),
        "{too_long}"
    );

    let mut manager = manager("ring:5", Engine::Auto, 1);
    let (looping, sound) = (
        routes(&ring, Engine::MinHop, 1),
        routes(&ring, Engine::UpDown, 1),
    );
    assert!(matches!(
        manager.install(looping),
        Err(RouteError::CreditLoop { .. })
    ));
    assert!(manager.install(routes(&ring, Engine::Torus, 2)).is_err());
    assert!(
        manager
            .install(routes(&builtin("ring:6"), Engine::UpDown, 1))
            .is_err()
    );
    assert_eq!(manager.install(sound.clone()), Ok(Epoch(1)));
    manager.set_cable_up(cable(&ring, 0, 1), false);
    assert!(
        manager
            .install(sound)
            .unwrap_err()
            .to_string()
            .contains("whose cable is down")
    );
}

#[test]
fn routes_stay_inside_a_machine_and_avoid_a_third() {
    // Three machines, each a line of five switches whose ends are two links apart by way of others.
    let mut cables: Vec<_> = (0..15).filter(|s| s % 5 < 4).map(|s| (s, s + 1)).collect();
    cables.extend([(0, 7), (4, 7), (5, 12), (9, 12), (10, 2), (14, 2)]);
    let topology = Sketch::new(&[1; 15], &cables).build();
    for lanes in [1, 4] {
        let mut options = RouteOptions::new(Engine::Auto, lanes);
        options.machines = (0..15).map(|switch| switch / 5).collect();
        let manager = Manager::new(topology.clone(), options).unwrap();
        assert_sound(&topology, manager.routes());
        for (a, b) in (0..15 * 15).map(|pair| (pair / 15, pair % 15)) {
            let exits = walk(&topology, manager.routes(), HostId(a), HostId(b)).unwrap();
            let mut machines: Vec<_> = exits
                .iter()
                .map(|(end, _)| end.switch().unwrap().0 / 5)
                .collect();
            machines.dedup();
            if a / 5 == b / 5 {
                assert_eq!(machines.len(), 1);
            } else if lanes > 1 {
                assert_eq!(machines.len(), 2);
            }
        }
    }
}
