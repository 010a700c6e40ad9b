/* The STM32F405xG. The link fails if the image or its variables outgrow their regions.

   The core-coupled RAM is left alone, since QEMU lacks it. */
MEMORY
{
  /* The budget for the image. The chip has 1024K. */
  FLASH  : ORIGIN = 0x08000000, LENGTH = 64K
  /* The last sector, so that the identity and the image are erased apart. */
  CONFIG : ORIGIN = 0x080E0000, LENGTH = 128K
  /* Lowest, so that an overflow faults instead of overwriting variables. */
  STACK  : ORIGIN = 0x20000000, LENGTH = 48K
  RAM    : ORIGIN = 0x2000C000, LENGTH = 80K
}

_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);

PIONEER_CONFIG = ORIGIN(CONFIG);
