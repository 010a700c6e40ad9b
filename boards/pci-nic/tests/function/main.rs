//! The function, driven register by register.

mod contract;
mod hostile;
mod machine;
mod specification;

#[test]
fn seeded_hostile_drivers_reach_no_other_memory_and_meet_every_fault() {
    let (mut fabric, mut faults) = (machine::TestFabric::new(), Vec::new());
    for seed in 0..400 {
        let mut script = [0; 300];
        fastrand::Rng::with_seed(seed).fill(&mut script);
        faults.extend(hostile::run(&mut fabric, &script));
    }
    for fault in pioneer_protocol::pci::Fault::ALL {
        let is_the_drivers = *fault != pioneer_protocol::pci::Fault::Link;
        assert!(faults.contains(fault) || !is_the_drivers, "{fault:?}");
    }
}
