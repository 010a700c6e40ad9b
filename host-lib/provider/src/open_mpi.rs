//! A component of Open MPI 4 that keeps the windows of `MPI_Win_allocate` on the fabric.
//!
//! `MPI_Win_allocate_shared` needs Open MPI's component `sm`. That also takes every allocated window
//! on one machine, at a priority that no setting changes before Open MPI 5. This component outbids
//! it for those, and hands them to `pt2pt`, which sends messages. `pioneer run` links the provider's
//! file to the name that Open MPI looks for. The 4.x series has frozen these structures.

use std::ffi::{c_int, c_void};

const WIN_FLAVOR_ALLOCATE: c_int = 2;
const PRIORITY_OF_SM: c_int = 100;
const ERR_NOT_SUPPORTED: c_int = -8;

type Handle = *mut c_void;
type Select =
    unsafe extern "C" fn(Handle, Handle, usize, c_int, Handle, Handle, c_int, Handle) -> c_int;

/// A name, and its major, minor and release numbers.
#[repr(C)]
struct Versioned<const LENGTH: usize>([u8; LENGTH], [c_int; 3]);

impl<const LENGTH: usize> Versioned<LENGTH> {
    const fn new(name: &str, version: [c_int; 3]) -> Self {
        let mut padded = [0; LENGTH];
        (padded.split_at_mut(name.len()).0).copy_from_slice(name.as_bytes());
        Self(padded, version)
    }
}

/// `ompi_osc_base_component_t`.
#[repr(C)]
struct Component {
    architecture: [c_int; 3],
    project: Versioned<16>,
    framework: Versioned<32>,
    component: Versioned<64>,
    /// Optional functions: open, close, query, and the registration of settings.
    hooks: [usize; 4],
    flags: [u32; 8],
    metadata: [u32; 9],
    init: extern "C" fn(bool, bool) -> c_int,
    query: extern "C" fn(Handle, Handle, usize, c_int, Handle, Handle, c_int) -> c_int,
    select: Select,
    finalize: extern "C" fn() -> c_int,
}

/// Open MPI writes to a component, so it cannot be constant.
#[unsafe(export_name = "mca_osc_pioneer_component")]
static mut COMPONENT: Component = Component {
    architecture: [2, 1, 0],
    project: Versioned::new("ompi", [4, 0, 0]),
    framework: Versioned::new("osc", [3, 0, 0]),
    component: Versioned::new("pioneer", [0, 1, 0]),
    hooks: [0; 4],
    flags: [0; 8],
    metadata: [0; 9],
    init,
    query,
    select,
    finalize,
};

/// The function with which `pt2pt` makes a window, if Open MPI has loaded that component.
fn select_of_pt2pt() -> Option<Select> {
    // SAFETY: the name is a C string, and what it names is a component that stays loaded for as
    // long as this one is asked anything.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"mca_osc_pt2pt_component".as_ptr());
        (!found.is_null()).then(|| (*found.cast::<Component>()).select)
    }
}

extern "C" fn init(_has_progress_threads: bool, _has_mpi_threads: bool) -> c_int {
    0
}

extern "C" fn finalize() -> c_int {
    0
}

extern "C" fn query(
    _window: Handle,
    _base: Handle,
    _size: usize,
    _unit: c_int,
    _communicator: Handle,
    _info: Handle,
    flavor: c_int,
) -> c_int {
    match flavor == WIN_FLAVOR_ALLOCATE && select_of_pt2pt().is_some() {
        true => PRIORITY_OF_SM + 1,
        false => -1,
    }
}

unsafe extern "C" fn select(
    window: Handle,
    base: Handle,
    size: usize,
    unit: c_int,
    communicator: Handle,
    info: Handle,
    flavor: c_int,
    model: Handle,
) -> c_int {
    // SAFETY: these are the arguments that Open MPI gives any component's `select`.
    select_of_pt2pt().map_or(ERR_NOT_SUPPORTED, |select| unsafe {
        select(window, base, size, unit, communicator, info, flavor, model)
    })
}
