//! A hostile driver of the PCI function. The function's own tests run the same one with fixed seeds.

#![no_main]

#[path = "../../boards/pci-nic/tests/function/hostile.rs"]
mod hostile;
#[path = "../../boards/pci-nic/tests/function/machine.rs"]
mod machine;

use std::sync::{LazyLock, Mutex};

use libfuzzer_sys::fuzz_target;
use machine::TestFabric;

static FABRIC: LazyLock<Mutex<TestFabric>> = LazyLock::new(|| Mutex::new(TestFabric::new()));

fuzz_target!(|script: &[u8]| {
    hostile::run(&mut FABRIC.lock().unwrap(), script);
});
