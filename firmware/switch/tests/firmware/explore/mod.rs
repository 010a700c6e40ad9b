//! Exhaustive searches of the real state machines. `docs/verification.md` describes them.

mod link;
mod relays;
mod ring;
mod scenario;
mod switches;
mod world;

use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;
use std::num::NonZero;
use std::thread;

use link::{Cargo, LinkModel, RESENDS, RESUMES};
use relays::Relays;
use ring::Ring;
use scenario::{Bug, Job, Scenario};
use stateright::{Checker, Expectation, HasDiscoveries, Model};
use switches::Switches;
use world::{
    ALL_DELIVERED, CANCEL_CROSSES_GRANT, EPOCH_FLUSHES, FAULT_BREAKS_CHANNEL, NO_DEADLOCK, NO_LEAK,
    NO_LOSS, NO_MISDELIVERY, REVOCATION_CROSSES_DATA, RingModel, TIMES_OUT,
};

/// Visits every state of `model`. Nothing may break, and each of `situations` must come about.
fn verify<M>(model: M, situations: &[&'static str])
where
    M: Model<
            State: Clone + Debug + Hash + PartialEq + Send + Sync,
            Action: Clone + Debug + PartialEq,
        >,
    M: Send + Sync + 'static,
{
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let checker = model
        .checker()
        .threads(threads)
        .finish_when(HasDiscoveries::AnyFailures);
    let checker = checker.spawn_dfs().join();
    for property in checker.model().properties() {
        if let (Expectation::Always, Some(path)) =
            (property.expectation, checker.discovery(property.name))
        {
            panic!(
                "\"{}\" is broken by {:#?}",
                property.name,
                path.into_actions()
            );
        }
    }
    for situation in situations {
        assert!(
            checker.discovery(situation).is_some(),
            "it never happens that {situation}"
        );
    }
    let name = thread::current().name().unwrap_or_default().to_owned();
    println!("{name}: {} states", checker.unique_state_count());
}

fn verify_ring<R: Ring>(scenario: Scenario, situations: &[&'static str]) {
    verify(
        RingModel::<R>(scenario, PhantomData),
        &[&[ALL_DELIVERED], situations].concat(),
    );
}

fn assert_breaks(scenario: Scenario, property: &'static str) {
    let checker = RingModel::<Relays>(scenario, PhantomData).checker();
    let checker = checker.finish_when(HasDiscoveries::AnyOf([property].into()));
    let found = checker.spawn_dfs().join().discovery(property);
    assert!(
        found.is_some(),
        "the search found no way to break \"{property}\""
    );
}

/// Three ways to host 2. The first two share the link from switch 1.
const FAR: Job = Job::new(0, 2);
const NEAR: Job = Job::new(1, 1);
const LOCAL: Job = Job::new(2, 0);

/// Each needs two links, so together they close the ring.
const ROUND: [Job; 3] = [Job::new(0, 2), Job::new(1, 2), Job::new(2, 2)];

#[test]
fn one_lane_with_cancels_and_revocations() {
    let scenario = Scenario::new(
        1,
        &[FAR.frames(2).cancelling(), NEAR.frames(2).cancelling()],
    );
    verify_ring::<Relays>(scenario, &[CANCEL_CROSSES_GRANT, REVOCATION_CROSSES_DATA]);
}

#[test]
fn one_lane_with_any_link_down_or_reboot() {
    let scenario = Scenario::new(1, &[FAR, NEAR]).with_any_link_down_or_reboot();
    verify_ring::<Relays>(scenario, &[FAULT_BREAKS_CHANNEL]);
}

#[test]
fn one_lane_with_time_outs() {
    verify_ring::<Relays>(Scenario::new(1, &[FAR, NEAR]).with_timeouts(), &[TIMES_OUT]);
}

#[test]
fn one_lane_with_two_route_sets_that_close_the_ring_together() {
    let scenario = Scenario::new(1, &[ROUND[0], ROUND[1], ROUND[2].in_epoch(1)]);
    verify_ring::<Relays>(scenario, &[EPOCH_FLUSHES]);
}

#[test]
fn two_lanes_with_cancels_and_revocations() {
    let scenario = Scenario::new(2, &[FAR.frames(2), LOCAL.cancelling(), LOCAL]);
    verify_ring::<Relays>(scenario, &[CANCEL_CROSSES_GRANT, REVOCATION_CROSSES_DATA]);
}

#[test]
fn two_lanes_with_three_channels_for_one_link() {
    let scenario = Scenario::new(2, &[FAR.frames(2), NEAR, NEAR]);
    verify_ring::<Relays>(scenario, &[REVOCATION_CROSSES_DATA]);
}

#[test]
fn two_lanes_with_any_link_down_or_reboot() {
    let scenario = Scenario::new(2, &[NEAR, NEAR]).with_any_link_down_or_reboot();
    verify_ring::<Relays>(scenario, &[FAULT_BREAKS_CHANNEL]);
}

#[test]
fn two_lanes_in_two_classes_all_round_the_ring() {
    verify_ring::<Relays>(Scenario::new(2, &ROUND).with_two_classes(), &[]);
}

#[test]
fn whole_switches_with_any_lost_packet() {
    let scenario = Scenario::new(1, &[FAR.frames(2), NEAR]).with_any_loss();
    verify_ring::<Switches>(scenario, &[REVOCATION_CROSSES_DATA]);
}

#[test]
fn whole_switches_with_any_link_down_or_reboot() {
    let scenario = Scenario::new(2, &[FAR]).with_any_link_down_or_reboot();
    verify_ring::<Switches>(scenario, &[FAULT_BREAKS_CHANNEL]);
}

#[test]
fn one_link_with_any_two_faults() {
    let cargo: [&[Cargo]; 2] = [&[Cargo::Frame, Cargo::Token], &[]];
    verify(LinkModel { cargo, faults: 2 }, &[RESENDS, RESUMES]);
}

#[test]
fn routes_with_a_cycle_are_found_to_deadlock() {
    assert_breaks(Scenario::new(1, &ROUND), NO_DEADLOCK);
}

#[test]
fn each_planted_bug_is_found() {
    for (bug, lanes, jobs, property) in [
        (Bug::ForgetsToRelease, 1, &[FAR.cancelling()][..], NO_LEAK),
        (Bug::ForgetsToRevoke, 1, &[FAR, NEAR], NO_DEADLOCK),
        (Bug::CancelOvertakesFrames, 1, &[FAR, NEAR], NO_LOSS),
        (Bug::SendsOnLaneZero, 2, &[FAR, NEAR], NO_MISDELIVERY),
    ] {
        assert_breaks(Scenario::new(lanes, jobs).with_bug(bug), property);
    }
}

/// The searches that take minutes.
mod large {
    use super::*;

    const CROSSINGS: [&str; 3] = [
        CANCEL_CROSSES_GRANT,
        REVOCATION_CROSSES_DATA,
        FAULT_BREAKS_CHANNEL,
    ];

    #[test]
    #[ignore = "run on demand"]
    fn one_lane_with_cancels_revocations_and_faults() {
        let scenario = Scenario::new(1, &[FAR.frames(2).cancelling(), NEAR.cancelling()]);
        verify_ring::<Relays>(scenario.with_any_link_down_or_reboot(), &CROSSINGS);
    }

    #[test]
    #[ignore = "run on demand"]
    fn two_lanes_with_cancels_revocations_and_faults() {
        let scenario = Scenario::new(2, &[FAR.frames(2).cancelling(), NEAR]).with_two_classes();
        verify_ring::<Relays>(scenario.with_any_link_down_or_reboot(), &CROSSINGS);
    }

    #[test]
    #[ignore = "run on demand"]
    fn whole_switches_with_revocations_and_faults() {
        let scenario = Scenario::new(1, &[FAR.frames(2), NEAR]).with_any_link_down_or_reboot();
        verify_ring::<Switches>(scenario, &[REVOCATION_CROSSES_DATA, FAULT_BREAKS_CHANNEL]);
    }

    #[test]
    #[ignore = "run on demand"]
    fn one_link_with_traffic_both_ways() {
        let cargo: [&[Cargo]; 2] = [&[Cargo::Frame, Cargo::Token, Cargo::Frame], &[Cargo::Token]];
        verify(LinkModel { cargo, faults: 2 }, &[RESENDS, RESUMES]);
    }
}
