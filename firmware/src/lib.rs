//! The Pioneer switch, with no heap, I/O or clock.
