//! Spares each rank two readings of the kernel's symbol table.
//!
//! libfabric before 1.19 starts every built-in provider, even those that `FI_PROVIDER` rules out.
//! Its `verbs` then searches /proc/kallsyms twice, which takes longer than all else in `MPI_Init`,
//! and no setting stops it. It loads this library first, though. So libfabric's own pointer to
//! `fopen`, and nobody else's, is turned to a function that finds that file empty.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;

use libc::{FILE, PROT_READ, PROT_WRITE, PT_GNU_RELRO, dl_phdr_info, mprotect};

/// Call it only if this provider is the only one that may be chosen.
pub(crate) fn hide_from_libfabric() {
    // SAFETY: the callback has the signature that it expects, and ignores its last argument.
    unsafe { libc::dl_iterate_phdr(Some(redirect_fopen), std::ptr::null_mut()) };
}

unsafe extern "C" fn redirect_fopen(library: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader describes a library that is mapped, with its name and its segments.
    let (base, name, segments) = unsafe {
        let library = &*library;
        let segments = slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
        let name = CStr::from_ptr(library.dlpi_name).to_string_lossy();
        (library.dlpi_addr as usize, name, segments)
    };
    let is_libfabric = name.ends_with("/libfabric.so.1");
    // This segment has the addresses of the functions that a library calls.
    let tables = segments.iter().filter(|it| it.p_type == PT_GNU_RELRO);
    for table in tables.filter(|_| is_libfabric) {
        let start = base + table.p_vaddr as usize;
        // SAFETY: it has no precondition.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        // The loader has made its whole pages read-only.
        let end = (start + table.p_memsz as usize) / page * page;
        for address in (start.next_multiple_of(size_of::<usize>())..end).step_by(size_of::<usize>())
        {
            let entry = std::ptr::with_exposed_provenance_mut::<*const ()>(address);
            let entrys_page = entry.wrapping_byte_sub(address % page).cast();
            // SAFETY: the entry is mapped, and the function that replaces `fopen` has its signature.
            unsafe {
                if *entry == libc::fopen as *const ()
                    && mprotect(entrys_page, page, PROT_READ | PROT_WRITE) == 0
                {
                    *entry = fopen_but_kallsyms as *const ();
                    mprotect(entrys_page, page, PROT_READ);
                }
            }
        }
    }
    0
}

unsafe extern "C" fn fopen_but_kallsyms(path: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: `fopen`'s contract.
    unsafe {
        match CStr::from_ptr(path) == c"/proc/kallsyms" {
            true => libc::fopen(c"/dev/null".as_ptr(), mode),
            false => libc::fopen(path, mode),
        }
    }
}
