//! Copying memory, which was a quarter of the work of relaying.
//!
//! The compiler's routines assume a core that cannot load a word from any address, and frames are
//! seldom aligned. These replace them. Copying upward over itself is rare, and is left to the
//! compiler's `memmove`.

core::arch::global_asm!(
    ".section .text.copy, \"ax\"",
    ".macro entry name",
    ".global \\name",
    ".thumb_func",
    "\\name:",
    ".endm",
    // r0 is where to, r1 where from, and r2 the count.
    "entry __aeabi_memmove",
    "    subs r3, r0, r1",
    "    cmp r3, r2",
    "    it lo",
    "    blo memmove",
    "entry __aeabi_memcpy",
    "    subs r2, #16",
    "    blo 2f",
    "1:",
    ".irp at, 0, 4, 8, 12",
    "    ldr r3, [r1, #\\at]",
    "    str r3, [r0, #\\at]",
    ".endr",
    "    adds r0, #16",
    "    adds r1, #16",
    "    subs r2, #16",
    "    bhs 1b",
    "2:  adds r2, #12",
    "    blo 4f",
    "3:  ldr r3, [r1], #4",
    "    str r3, [r0], #4",
    "    subs r2, #4",
    "    bhs 3b",
    "4:  adds r2, #4",
    "    beq 6f",
    "5:  ldrb r3, [r1], #1",
    "    strb r3, [r0], #1",
    "    subs r2, #1",
    "    bne 5b",
    "6:  bx lr",
);
