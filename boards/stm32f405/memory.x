/* The STM32F405xG. The link fails if the image or its variables outgrow their regions.

   The core-coupled RAM is left alone, since QEMU lacks it and DMA cannot reach it. */
MEMORY
{
  /* An update replaces neither the boot loader nor its map of flash, in boot/src/flash.rs. */
  BOOT   : ORIGIN = 0x08000000, LENGTH = 16K
  FLASH  : ORIGIN = 0x08004000, LENGTH = 112K
  SLOT_A : ORIGIN = 0x08020000, LENGTH = 128K
  SLOT_B : ORIGIN = 0x08040000, LENGTH = 128K
  /* The last sector, so that the identity and the image are erased apart. */
  CONFIG : ORIGIN = 0x080E0000, LENGTH = 128K
  /* Lowest, so that an overflow faults instead of overwriting variables. */
  STACK  : ORIGIN = 0x20000000, LENGTH = 40K
  RAM    : ORIGIN = 0x2000A000, LENGTH = 88K - 256
  /* Outside RAM, which each start clears. Every image must have it here. Its last word is the
     boot loader's count of the watchdog's resets. */
  RECORD : ORIGIN = 0x2001FF00, LENGTH = 256
}

_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);

PIONEER_CONFIG = ORIGIN(CONFIG);
PIONEER_IMAGE = ORIGIN(FLASH);
PIONEER_IMAGE_END = __sidata + (__edata - __sdata);
PIONEER_RECORD = ORIGIN(RECORD);

/* The chip turns these three into hard faults by itself, but Renode does not. */
MemoryManagement = HardFault;
BusFault = HardFault;
UsageFault = HardFault;

SECTIONS
{
  .boot : { KEEP(*(.boot)); } > BOOT
}

/* A gap would hold ones on a chip and zeros in QEMU, and so change the build id. */
SECTIONS
{
  .padding : { KEEP(*(.padding)); . = ALIGN(16); } > FLASH
} INSERT AFTER .text;

SECTIONS
{
  .slot_a : { KEEP(*(.slot_a)); } > SLOT_A
  .slot_b : { KEEP(*(.slot_b)); } > SLOT_B
} INSERT AFTER .uninit;
