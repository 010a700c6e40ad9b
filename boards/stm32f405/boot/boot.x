/* The boot loader has the first sector. It has no variables, and its stack is the image's, so it
   leaves the crash record alone. */
MEMORY
{
  BOOT : ORIGIN = 0x08000000, LENGTH = 16K
}

ENTRY(reset);
EXTERN(stall);

SECTIONS
{
  .text :
  {
    /* The vector table, as far as the hard fault: nothing else is enabled. */
    LONG(0x2000A000); LONG(reset | 1); LONG(stall | 1); LONG(stall | 1);
    *(.text .text.* .rodata .rodata.*);
  } > BOOT

  .variables : { *(.data .data.* .bss .bss.*); } > BOOT

  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab.*); }
}

ASSERT(SIZEOF(.variables) == 0, "nothing sets up the boot loader's variables");
