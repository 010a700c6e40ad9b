//! A PCI function that Linux's `vfio-pci` has handed to this process.

use std::ffi::{CString, c_int, c_void};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::without_provenance_mut;
use std::sync::atomic::{Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use pioneer_protocol::pci::{BAR_BYTES, Register};
use rustix::event::{EventfdFlags, eventfd};
use vfio_bindings::bindings::vfio::*;

use super::bus::{Bus, PAGE};
use crate::device::Access;

/// The requests of `linux/vfio.h`, counted from `VFIO_BASE`.
#[derive(Clone, Copy)]
enum Request {
    SetIommu = 2,
    SetContainer = 4,
    GetDevice = 6,
    GetRegionInfo = 8,
    SetIrqs = 10,
    MapDma = 13,
    UnmapDma = 14,
}

/// The command register, and its bits for memory space and bus mastering.
const COMMAND: (u64, u16) = (0x04, 0b110);

/// Linux resets the function when the device is opened, and again when it is closed.
pub(crate) struct Vfio {
    registers: MmapRaw,
    interrupt: OwnedFd,
    _device: File,
    _group: File,
    container: File,
}

impl Vfio {
    /// Opens the function with this address, such as `0000:00:08.0`.
    pub(crate) fn open(address: &str) -> io::Result<Self> {
        let group = open_group(address)?;
        let container = open(Path::new("/dev/vfio/vfio"))?;
        let (name, mut descriptor) = (CString::new(address)?, container.as_raw_fd());
        // SAFETY: each request gets the argument that it takes, and the last gives a new descriptor.
        let device = unsafe {
            ioctl(&group, Request::SetContainer, (&raw mut descriptor).cast()).map_err(because(
                "bind every function of its IOMMU group to vfio-pci",
            ))?;
            let kind = without_provenance_mut(VFIO_TYPE1v2_IOMMU as usize);
            ioctl(&container, Request::SetIommu, kind)
                .map_err(because("it needs an IOMMU that remaps interrupts"))?;
            let device = ioctl(&group, Request::GetDevice, name.as_ptr().cast_mut().cast());
            File::from_raw_fd(device.map_err(because("bind it to vfio-pci"))?)
        };
        let command = region(&device, VFIO_PCI_CONFIG_REGION_INDEX)?.offset + COMMAND.0;
        let mut bits = [0; 2];
        device.read_exact_at(&mut bits, command)?;
        let bits = u16::from_le_bytes(bits) | COMMAND.1;
        device.write_all_at(&bits.to_le_bytes(), command)?;
        let bar = region(&device, VFIO_PCI_BAR0_REGION_INDEX)?.offset;
        let registers = (MmapOptions::new().offset(bar).len(BAR_BYTES)).map_raw(&device);
        Ok(Self {
            registers: registers.map_err(because("its BAR 0 is not a Pioneer NIC's"))?,
            interrupt: connect_interrupt(&device).map_err(because("it needs MSI-X"))?,
            _device: device,
            _group: group,
            container,
        })
    }

    fn register(&self, register: Register) -> *mut u32 {
        let start = self.registers.as_mut_ptr();
        start.wrapping_add(register as usize).cast()
    }
}

impl Bus for Vfio {
    fn read(&self, register: Register) -> u32 {
        // SAFETY: every register lies inside the mapping, and is aligned.
        u32::from_le(unsafe { self.register(register).read_volatile() })
    }

    fn write(&self, register: Register, value: u32) {
        fence(Ordering::SeqCst);
        // SAFETY: as in `read`.
        unsafe { self.register(register).write_volatile(value.to_le()) };
    }

    fn allocate(&mut self, length: usize) -> io::Result<MmapRaw> {
        let memory = MmapOptions::new().len(length).no_reserve_swap().map_anon();
        Ok(memory?.into())
    }

    unsafe fn map(&self, address: u64, memory: *mut [u8], access: Access) -> io::Result<()> {
        let skipped = memory.addr() % PAGE;
        let mut map = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            // A send buffer may be constant data, which cannot be pinned for writing.
            flags: match access {
                Access::Read => VFIO_DMA_MAP_FLAG_READ,
                Access::Write => VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
            },
            vaddr: (memory.expose_provenance() - skipped) as u64,
            iova: address - skipped as u64,
            size: (skipped + memory.len()).next_multiple_of(PAGE) as u64,
        };
        // SAFETY: that is the request's argument, and the caller lends the memory.
        unsafe { ioctl(&self.container, Request::MapDma, (&raw mut map).cast()) }.map(drop)
    }

    fn unmap(&self, address: u64, length: usize) {
        let mut unmap = vfio_iommu_type1_dma_unmap {
            argsz: size_of::<vfio_iommu_type1_dma_unmap>() as u32,
            iova: address,
            size: length as u64,
            ..Default::default()
        };
        // SAFETY: that is the request's argument. It fails only for part of a mapping.
        let _ = unsafe { ioctl(&self.container, Request::UnmapDma, (&raw mut unmap).cast()) };
    }

    fn interrupt(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }
}

fn open_group(address: &str) -> io::Result<File> {
    let function = Path::new("/sys/bus/pci/devices").join(address);
    if address.is_empty() || !function.exists() {
        let cause = "there is no such function; `lspci -D` lists them";
        return Err(io::Error::new(ErrorKind::NotFound, cause));
    }
    let group = fs::read_link(function.join("iommu_group"))
        .map_err(because("it is in no IOMMU group; turn the IOMMU on"))?;
    open(&Path::new("/dev/vfio").join(group.file_name().unwrap_or_default()))
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).open(path);
    file.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::ResourceBusy => "another process has it; is each rank's number set?",
            ErrorKind::PermissionDenied => "have root give you that file",
            _ => "bind the function to vfio-pci",
        };
        let cause = format!("{}: {error}; {advice}", path.display());
        io::Error::new(error.kind(), cause)
    })
}

fn because(advice: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{error}; {advice}"))
}

fn region(device: &File, index: u32) -> io::Result<vfio_region_info> {
    let mut region = vfio_region_info {
        argsz: size_of::<vfio_region_info>() as u32,
        index,
        ..Default::default()
    };
    // SAFETY: that is the request's argument.
    unsafe { ioctl(device, Request::GetRegionInfo, (&raw mut region).cast()) }?;
    Ok(region)
}

fn connect_interrupt(device: &File) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct OneVector(vfio_irq_set, c_int);

    let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let set = vfio_irq_set {
        argsz: size_of::<OneVector>() as u32,
        flags: VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
        index: VFIO_PCI_MSIX_IRQ_INDEX,
        count: 1,
        ..Default::default()
    };
    let mut vector = OneVector(set, interrupt.as_raw_fd());
    // SAFETY: that is the request's argument.
    unsafe { ioctl(device, Request::SetIrqs, (&raw mut vector).cast()) }?;
    Ok(interrupt)
}

/// # Safety
/// `argument` is what the request takes.
unsafe fn ioctl(file: &File, request: Request, argument: *mut c_void) -> io::Result<c_int> {
    let request = libc::_IO(VFIO_TYPE.into(), VFIO_BASE + request as u32);
    // SAFETY: the caller's promise.
    match unsafe { libc::ioctl(file.as_raw_fd(), request, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}
