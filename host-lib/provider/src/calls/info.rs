//! `fi_getinfo`: what the provider offers, and whether that meets a caller's hints.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use pioneer::INJECT_LIMIT;

use super::{flags, nic, status, version};
use crate::abi::*;
use crate::buffer::Buffers;
use crate::guard::{self, Attachment};
use crate::state::{Arithmetic, Name};
use crate::{Errno, Outcome};

pub(super) const NAME: &CStr = c"pioneer";

const TWO_SIDED: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const ACCESSES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const RECEIVE_ONLY: u64 =
    FI_RECV | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
const TRANSMIT_ONLY: u64 = FI_SEND | FI_READ | FI_WRITE;
const CAPABILITIES: u64 = TWO_SIDED | ONE_SIDED | REACH | RECEIVE_ONLY | TRANSMIT_ONLY;

const ORDERS: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;
/// The longest atomic operation.
const MAX_ORDERED: usize = Arithmetic::MAX_COUNT * size_of::<u64>();

const MAX_MESSAGE: usize = isize::MAX as usize;
/// Queues grow as they must, so this is only advice on how much to keep in flight.
const QUEUE_DEPTH: usize = 1 << 16;
const OBJECTS: usize = Name::PER_HOST as usize;
/// Alternating bits say that any bit of a tag may be ignored on its own.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// A caller's hints, with zeros, which ask for nothing, for whatever it left out.
struct Hints {
    info: fi_info,
    transmit: fi_tx_attr,
    receive: fi_rx_attr,
    ep: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
}

pub(super) unsafe extern "C" fn getinfo(
    version: u32,
    _node: *const c_char,
    _service: *const c_char,
    _flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    status(guard::catch(|| {
        // SAFETY: libfabric's contract: the hints and their parts are null or readable.
        let hints = unsafe { Hints::read(hints) };
        // SAFETY: as are the names in them.
        let is_ours = |name: *mut c_char| name.is_null() || unsafe { CStr::from_ptr(name) } == NAME;
        let are_ours = is_ours(hints.domain.name) && is_ours(hints.fabric.name);
        if !hints.can_be_met() || !are_ours {
            return Err(Errno(FI_ENODATA));
        }
        let attachment = guard::attach().ok_or(Errno(FI_ENODATA))?;
        let info = &hints.info;
        // SAFETY: libfabric's contract.
        let (source, destination) = unsafe {
            let source = address(info.src_addr, info.src_addrlen)?;
            (source, address(info.dest_addr, info.dest_addrlen)?)
        };
        if source.is_some_and(|source| source != Name::of_nic(attachment.host))
            || destination.is_some_and(|name| Name::from_bytes(name).is_none())
        {
            return Err(Errno(FI_ENODATA));
        }
        let offer = hints.offer(attachment, destination, version)?;
        // SAFETY: libfabric's contract.
        unsafe { out.write(offer) };
        Ok(())
    }))
}

/// Fails with `FI_EINVAL` if the caller has changed an offer to ask for more than there is.
///
/// # Safety
///
/// `info` and its parts must be null or readable.
pub(super) unsafe fn check(info: *const fi_info) -> Outcome {
    // SAFETY: by this function's contract.
    let can_be_met = unsafe { Hints::read(info) }.can_be_met();
    can_be_met.then_some(()).ok_or(Errno(FI_EINVAL))
}

/// The address in a hint, if there is one. Fails with `FI_ENODATA` if it cannot be one of ours.
unsafe fn address(start: *mut c_void, length: usize) -> Outcome<Option<[u8; Name::SIZE]>> {
    match length {
        _ if start.is_null() => Ok(None),
        // SAFETY: the caller passes an address with its length.
        Name::SIZE => Ok(Some(unsafe { start.cast::<[u8; Name::SIZE]>().read() })),
        _ => Err(Errno(FI_ENODATA)),
    }
}

/// Whether this process has loaded an MPI: for all to see, or as MPICH's library by itself.
fn is_under_mpi() -> bool {
    // SAFETY: the names are C strings, and nothing new is loaded.
    unsafe {
        !libc::dlsym(libc::RTLD_DEFAULT, c"MPI_Init".as_ptr()).is_null()
            || !libc::dlopen(
                c"libmpi.so.12".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            )
            .is_null()
    }
}

/// A copy of an attribute structure, or zeros if there is none.
///
/// # Safety
///
/// `attributes` must be null or readable, and `T` all integers and raw pointers.
pub(super) unsafe fn or_zeros<T: Copy>(attributes: *const T) -> T {
    // SAFETY: by this function's contract.
    unsafe { attributes.as_ref().copied().unwrap_or(std::mem::zeroed()) }
}

impl Hints {
    unsafe fn read(hints: *const fi_info) -> Self {
        // SAFETY: the caller passes libfabric's hints, and these are all attribute structures.
        unsafe {
            let info = or_zeros(hints);
            Self {
                info,
                transmit: or_zeros(info.tx_attr),
                receive: or_zeros(info.rx_attr),
                ep: or_zeros(info.ep_attr),
                domain: or_zeros(info.domain_attr),
                fabric: or_zeros(info.fabric_attr),
            }
        }
    }

    fn can_be_met(&self) -> bool {
        let Self {
            info,
            transmit,
            receive,
            ep,
            domain,
            ..
        } = self;
        let counts = [
            domain.cq_cnt,
            domain.ep_cnt,
            domain.cntr_cnt,
            domain.tx_ctx_cnt,
            domain.rx_ctx_cnt,
        ];
        let contexts = [
            ep.tx_ctx_cnt,
            ep.rx_ctx_cnt,
            domain.max_ep_tx_ctx,
            domain.max_ep_rx_ctx,
        ];
        let ordered = [
            ep.max_order_raw_size,
            ep.max_order_war_size,
            ep.max_order_waw_size,
        ];
        let absent = [
            ep.auth_key_size,
            domain.auth_key_size,
            domain.max_ep_stx_ctx,
            domain.max_ep_srx_ctx,
        ];
        let are_within = |values: &[usize], limit| values.iter().all(|&value| value <= limit);
        (info.caps | transmit.caps | receive.caps | domain.caps) & !CAPABILITIES == 0
            && transmit.op_flags & !flags::TRANSMIT == 0
            && receive.op_flags & !flags::RECEIVE == 0
            && (transmit.msg_order | receive.msg_order) & !ORDERS == 0
            && transmit.comp_order | receive.comp_order == 0
            && info.addr_format == FI_FORMAT_UNSPEC
            && matches!(ep.r#type, 0 | FI_EP_RDM)
            && ep.protocol == FI_PROTO_UNSPEC
            && transmit.inject_size <= INJECT_LIMIT
            && transmit.iov_limit.max(receive.iov_limit) <= Buffers::MOST
            && transmit.rma_iov_limit.max(domain.mr_iov_limit) <= 1
            && are_within(&counts, OBJECTS)
            && are_within(&contexts, 1)
            && are_within(&ordered, MAX_ORDERED)
            && are_within(&absent, 0)
            && ep.max_msg_size <= MAX_MESSAGE
            && domain.data_progress != FI_PROGRESS_AUTO
            && (domain.mr_mode != FI_MR_BASIC || info.caps & ONE_SIDED == 0)
            && domain.mr_key_size <= size_of::<u64>()
            && domain.cq_data_size <= size_of::<u32>()
    }

    fn capabilities(&self) -> u64 {
        let mut caps = self.info.caps;
        if caps == 0 {
            caps = TWO_SIDED | ONE_SIDED | FI_DIRECTED_RECV;
        }
        if caps & (TWO_SIDED | ONE_SIDED) == 0 {
            caps |= TWO_SIDED;
        }
        if caps & TWO_SIDED != 0 && caps & (FI_SEND | FI_RECV) == 0 {
            caps |= FI_SEND | FI_RECV;
        }
        if caps & ONE_SIDED != 0 && caps & ACCESSES == 0 {
            caps |= ACCESSES;
        }
        if caps & FI_MSG != 0 {
            caps |= FI_MULTI_RECV;
        }
        caps | REACH
    }

    fn offer(
        &self,
        attachment: &Attachment,
        destination: Option<[u8; Name::SIZE]>,
        asked_version: u32,
    ) -> Outcome<*mut fi_info> {
        let caps = self.capabilities();
        allocate(fi_info {
            next: null_mut(),
            caps,
            mode: 0,
            addr_format: FI_FORMAT_UNSPEC,
            src_addrlen: Name::SIZE,
            dest_addrlen: destination.map_or(0, |_| Name::SIZE),
            src_addr: allocate(Name::of_nic(attachment.host))?.cast(),
            dest_addr: destination.map_or(Ok(null_mut()), allocate)?.cast(),
            handle: null_mut(),
            tx_attr: allocate(self.transmit_attributes(caps))?,
            rx_attr: allocate(self.receive_attributes(caps))?,
            ep_attr: allocate(self.ep_attributes())?,
            domain_attr: allocate(self.domain_attributes(asked_version))?,
            fabric_attr: allocate(fi_fabric_attr {
                fabric: null_mut(),
                name: allocate_name(),
                // libfabric fills these in.
                prov_name: null_mut(),
                prov_version: 0,
                api_version: 0,
            })?,
            nic: nic::describe(attachment),
        })
    }

    fn transmit_attributes(&self, caps: u64) -> fi_tx_attr {
        let mut op_flags = self.transmit.op_flags;
        // MPICH asks for this default for the sake of its one-sided calls, which meet it anyway.
        // It would make every `MPI_Send` wait for its receiver's next poll.
        if op_flags & FI_DELIVERY_COMPLETE != 0 && is_under_mpi() {
            op_flags &= !FI_DELIVERY_COMPLETE;
        }
        fi_tx_attr {
            op_flags,
            caps: caps & !(RECEIVE_ONLY | REACH),
            mode: 0,
            msg_order: ORDERS,
            inject_size: INJECT_LIMIT,
            size: self.transmit.size.max(QUEUE_DEPTH),
            iov_limit: Buffers::MOST,
            rma_iov_limit: 1,
            // A class is only a wish, and the offer says that there is none.
            tclass: FI_TC_UNSPEC,
            ..self.transmit
        }
    }

    fn receive_attributes(&self, caps: u64) -> fi_rx_attr {
        fi_rx_attr {
            caps: caps & !(TRANSMIT_ONLY | REACH),
            mode: 0,
            msg_order: ORDERS,
            size: self.receive.size.max(QUEUE_DEPTH),
            iov_limit: Buffers::MOST,
            ..self.receive
        }
    }

    fn ep_attributes(&self) -> fi_ep_attr {
        fi_ep_attr {
            r#type: FI_EP_RDM,
            protocol: FI_PROTO_UNSPEC,
            protocol_version: 1,
            max_msg_size: MAX_MESSAGE,
            msg_prefix_size: 0,
            max_order_raw_size: MAX_ORDERED,
            max_order_war_size: MAX_ORDERED,
            max_order_waw_size: MAX_ORDERED,
            mem_tag_format: asked_or(self.ep.mem_tag_format, ANY_TAG_FORMAT),
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            auth_key_size: 0,
            auth_key: null_mut(),
        }
    }

    fn domain_attributes(&self, asked_version: u32) -> fi_domain_attr {
        // This was the name for no mode bits, before there were any.
        let is_scalable = self.domain.mr_mode == FI_MR_SCALABLE || asked_version < version(1, 5);
        fi_domain_attr {
            domain: null_mut(),
            name: allocate_name(),
            // MPICH gives up if it is offered more than it asked for.
            threading: asked_or(self.domain.threading, FI_THREAD_SAFE),
            control_progress: asked_or(self.domain.control_progress, FI_PROGRESS_MANUAL),
            data_progress: FI_PROGRESS_MANUAL,
            resource_mgmt: FI_RM_ENABLED,
            av_type: asked_or(self.domain.av_type, FI_AV_TABLE),
            mr_mode: if is_scalable { FI_MR_SCALABLE } else { 0 },
            mr_key_size: size_of::<u64>(),
            cq_data_size: size_of::<u32>(),
            cq_cnt: OBJECTS,
            ep_cnt: OBJECTS,
            tx_ctx_cnt: OBJECTS,
            rx_ctx_cnt: OBJECTS,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            max_ep_stx_ctx: 0,
            max_ep_srx_ctx: 0,
            cntr_cnt: OBJECTS,
            mr_iov_limit: 1,
            caps: REACH,
            mode: 0,
            auth_key: null_mut(),
            auth_key_size: 0,
            max_err_data: 0,
            mr_cnt: u32::MAX as usize,
            tclass: FI_TC_UNSPEC,
        }
    }
}

fn asked_or<T: Default + PartialEq>(asked: T, otherwise: T) -> T {
    if asked == T::default() {
        otherwise
    } else {
        asked
    }
}

/// Moves a structure to C's heap, since `fi_freeinfo` frees it.
fn allocate<T>(value: T) -> Outcome<*mut T> {
    // SAFETY: `calloc` takes no pointers.
    let place = unsafe { libc::calloc(1, size_of::<T>() + ROOM_TO_GROW) }.cast::<T>();
    if place.is_null() {
        return Err(Errno(FI_ENOMEM));
    }
    // SAFETY: it is large enough, and aligned for any C structure.
    unsafe { place.write(value) };
    Ok(place)
}

fn allocate_name() -> *mut c_char {
    // SAFETY: `NAME` is a C string.
    unsafe { libc::strdup(NAME.as_ptr()) }
}
