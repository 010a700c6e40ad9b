//! A rank of the trial job. It loads the MPI's library itself, so no compiler is needed.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::process::ExitCode;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

/// Long enough for a rendezvous.
const BYTES: usize = 64 << 10;
/// Each rank sends one message, and puts as much into the other's window.
pub(super) const BYTES_IN_ALL: u64 = 4 * BYTES as u64;

/// One rank of `pioneer doctor`'s job
#[derive(clap::Args)]
pub(crate) struct Args {
    library: PathBuf,
}

/// A handle is an `int` in MPICH and a pointer elsewhere. As an argument either takes one word.
type Handle = usize;

struct Handles {
    world: Handle,
    byte: Handle,
    no_info: Handle,
}

impl Handles {
    fn of(mpi: &Library, args: &Args) -> Self {
        // SAFETY: only the symbol's address is taken.
        let address = |name: &str| Some(unsafe { mpi.get::<*mut c_void>(name) }.ok()?.addr());
        let names = ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_info_null"];
        let [world, byte, no_info] = match names.map(address) {
            // The standard ABI of MPI 5.
            _ if crate::programs::file_name(&args.library).starts_with("libmpi_abi") => {
                [0x101, 0x247, 0x130]
            }
            [Some(world), Some(byte), Some(no_info)] => [world, byte, no_info],
            // MPICH's ABI, which its whole family keeps.
            _ => [0x4400_0000, 0x4c00_010d, 0x1c00_0000],
        };
        Self {
            world,
            byte,
            no_info,
        }
    }
}

/// Calls a function of the library with arguments of these types. It must return zero.
macro_rules! call {
    ($mpi:ident.$name:ident($($argument:expr => $type:ty),*)) => {{
        let function = $mpi.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?;
        let status = function($($argument),*);
        ensure!(status == 0, "{} gave the error {status}", stringify!($name));
    }};
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    // SAFETY: it is an MPI's library, which a program of the user's would load as well. Its
    // components look for its symbols, and it is never unloaded.
    let mpi = &*Box::leak(Box::new(unsafe {
        Library::open(Some(&args.library), RTLD_LAZY | RTLD_GLOBAL)
    }?));
    let Handles {
        world,
        byte,
        no_info,
    } = Handles::of(mpi, args);
    let pattern = |rank: c_int| -> Vec<u8> {
        let bytes = (0..BYTES as c_int).map(|index| (index % 251 + rank) as u8);
        bytes.collect()
    };
    let (mut rank, mut size, count) = (0, 0, BYTES as c_int);
    let (mut received, mut exposed) = (vec![0; BYTES], vec![0; BYTES]);
    let (mut window, mut status) = (0, [0; 16]);
    // SAFETY: these are the standard's signatures. Every buffer is large enough, and outlives
    // `MPI_Finalize`. An `int` handle is written to the low half of a word that was zero.
    unsafe {
        call!(mpi.MPI_Init(null_mut() => *mut c_int, null_mut() => *mut c_void));
        call!(mpi.MPI_Comm_rank(world => Handle, &mut rank => &mut c_int));
        call!(mpi.MPI_Comm_size(world => Handle, &mut size => &mut c_int));
        ensure!(
            size == 2,
            "the launcher has started two jobs of one rank, so it is another MPI's"
        );
        let (peer, own) = (1 - rank, pattern(rank));
        call!(mpi.MPI_Sendrecv(
            own.as_ptr() => *const u8, count => c_int, byte => Handle, peer => c_int, 0 => c_int,
            received.as_mut_ptr() => *mut u8, count => c_int, byte => Handle, peer => c_int,
            0 => c_int, world => Handle, &mut status => &mut [u64; 16]
        ));
        call!(mpi.MPI_Win_create(
            exposed.as_mut_ptr() => *mut u8, BYTES => usize, 1 => c_int, no_info => Handle,
            world => Handle, &mut window => &mut Handle
        ));
        call!(mpi.MPI_Win_fence(0 => c_int, window => Handle));
        call!(mpi.MPI_Put(
            own.as_ptr() => *const u8, count => c_int, byte => Handle, peer => c_int, 0 => usize,
            count => c_int, byte => Handle, window => Handle
        ));
        call!(mpi.MPI_Win_fence(0 => c_int, window => Handle));
        call!(mpi.MPI_Win_free(&mut window => &mut Handle));
        call!(mpi.MPI_Finalize());
    }
    ensure!(received == pattern(1 - rank), "a message arrived changed");
    ensure!(exposed == received, "a one-sided put arrived changed");
    Ok(ExitCode::SUCCESS)
}
