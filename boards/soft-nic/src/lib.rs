//! The Pioneer NIC in software, behind its registers.
