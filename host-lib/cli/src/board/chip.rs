//! Telling an STM32F405 from other chips, before anything is erased.

use anyhow::{Context, Result, ensure};
use pioneer_rig::Memory;

const CPUID: u32 = 0xE000_ED00;
const DBGMCU_IDCODE: u32 = 0xE004_2000;
/// The upper half of this word is the size of flash in KiB.
const FLASH_SIZE: u32 = 0x1FFF_7A20;

const CORTEX_M4: u32 = 0xC24;
/// Shared with the F407, F415 and F417, which run the same image.
const F405: u32 = 0x413;
/// The first revision of the F405 gives the id of the F2 series, whose core is a Cortex-M3.
const F405_REVISION_A: u32 = 0x411;
const FLASH_KIB: u32 = 1024;
const REVISION_A: u32 = 0x1000;

fn word(memory: &mut impl Memory, address: u32) -> Result<u32> {
    let mut bytes = [0; 4];
    let read = memory.read(address, &mut bytes);
    read.context("wrong chip: it cannot be identified as an STM32F405")?;
    Ok(u32::from_le_bytes(bytes))
}

/// The firmware's clock set-up turns on the flash's prefetch, which revision A does not support.
pub(super) fn check_revision(memory: &mut impl Memory) -> Result<()> {
    let id = word(memory, DBGMCU_IDCODE)?;
    ensure!(
        id & 0xFFF != F405_REVISION_A && id >> 16 != REVISION_A,
        "wrong chip: it is revision A of the STM32F405, whose flash prefetch is faulty; any later \
         revision will do"
    );
    Ok(())
}

pub(super) fn check(memory: &mut impl Memory) -> Result<()> {
    let mut word = |address| word(memory, address);
    let core = (word(CPUID)? >> 4) & 0xFFF;
    ensure!(
        core == CORTEX_M4,
        "wrong chip: its core ({core:#05x}) is not the Cortex-M4 of an STM32F405"
    );
    let device = word(DBGMCU_IDCODE)? & 0xFFF;
    ensure!(
        [F405, F405_REVISION_A].contains(&device),
        "wrong chip: its device id is {device:#05x}, and an STM32F405 has {F405:#05x}"
    );
    let kib = word(FLASH_SIZE)? >> 16;
    ensure!(
        kib >= FLASH_KIB,
        "wrong chip: it has {kib} KiB of flash, and the identity goes in the last sector of \
         {FLASH_KIB} KiB"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    struct Registers([u32; 3]);

    impl Memory for Registers {
        fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
            let addresses = [CPUID, DBGMCU_IDCODE, FLASH_SIZE];
            let index = addresses.iter().position(|&a| a == address).unwrap();
            bytes.copy_from_slice(&self.0[index].to_le_bytes());
            Ok(())
        }
    }

    #[test]
    fn revision_a_is_not_flashed_under_either_of_its_ids() {
        let check = |id| check_revision(&mut Registers([0, id, 0]));
        for id in [0x2000_6411, 0x1000_6413] {
            assert!(check(id).unwrap_err().to_string().contains("revision A"));
        }
        for id in [0x1001_6413, 0x1007_6413, 0x100F_6413] {
            check(id).unwrap();
        }
    }

    #[test]
    fn only_an_f405_with_all_its_flash_is_accepted() {
        let (m3, m4, full, half) = (0x412F_C230, 0x410F_C241, 0x0400_C000, 0x0200_C000);
        check(&mut Registers([m4, 0x1007_6413, full])).unwrap();
        check(&mut Registers([m4, 0x2000_6411, full])).unwrap();
        for (registers, cause) in [
            ([m3, 0x2000_6411, full], "its core (0xc23)"),
            ([m4, 0x1000_6431, half], "its device id is 0x431"),
            ([m4, 0x1007_6413, half], "it has 512 KiB"),
        ] {
            let error = check(&mut Registers(registers)).unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("wrong chip: {cause}")),
                "{error}"
            );
        }
    }
}
