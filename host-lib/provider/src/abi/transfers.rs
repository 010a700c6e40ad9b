//! The calls that move data, and their arguments.
//!
//! A context is the caller's own word, which the provider hands back unread, and a descriptor is
//! never needed, so both are plain integers here.

use libc::{c_int, iovec};

use super::fid_ep;

type Ep = *mut fid_ep;
type Address = u64;
type Context = usize;
type Descriptor = usize;
type Vector = *const fi_ioc;

c_structs! {
    struct fi_msg {
        msg_iov: *const iovec,
        desc: Descriptor,
        iov_count: usize,
        addr: Address,
        context: Context,
        data: u64,
    }

    struct fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(Ep, *mut u8, usize, Descriptor, Address, Context) -> isize,
        recvv: unsafe extern "C" fn(Ep, *const iovec, Descriptor, usize, Address, Context) -> isize,
        recvmsg: unsafe extern "C" fn(Ep, *const fi_msg, u64) -> isize,
        send: unsafe extern "C" fn(Ep, *mut u8, usize, Descriptor, Address, Context) -> isize,
        sendv: unsafe extern "C" fn(Ep, *const iovec, Descriptor, usize, Address, Context) -> isize,
        sendmsg: unsafe extern "C" fn(Ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, *mut u8, usize, Address) -> isize,
        senddata:
            unsafe extern "C" fn(Ep, *mut u8, usize, Descriptor, u64, Address, Context) -> isize,
        injectdata: unsafe extern "C" fn(Ep, *mut u8, usize, u64, Address) -> isize,
    }

    struct fi_msg_tagged {
        msg_iov: *const iovec,
        desc: Descriptor,
        iov_count: usize,
        addr: Address,
        tag: u64,
        ignore: u64,
        context: Context,
        data: u64,
    }

    struct fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, Address, u64, u64, Context,
        ) -> isize,
        recvv: unsafe extern "C" fn(
            Ep, *const iovec, Descriptor, usize, Address, u64, u64, Context,
        ) -> isize,
        recvmsg: unsafe extern "C" fn(Ep, *const fi_msg_tagged, u64) -> isize,
        send: unsafe extern "C" fn(Ep, *mut u8, usize, Descriptor, Address, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(
            Ep, *const iovec, Descriptor, usize, Address, u64, Context,
        ) -> isize,
        sendmsg: unsafe extern "C" fn(Ep, *const fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, *mut u8, usize, Address, u64) -> isize,
        senddata: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, u64, Address, u64, Context,
        ) -> isize,
        injectdata: unsafe extern "C" fn(Ep, *mut u8, usize, u64, Address, u64) -> isize,
    }

    struct fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }

    struct fi_msg_rma {
        msg_iov: *const iovec,
        desc: Descriptor,
        iov_count: usize,
        addr: Address,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: Context,
        data: u64,
    }

    struct fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, Address, u64, u64, Context,
        ) -> isize,
        readv: unsafe extern "C" fn(
            Ep, *const iovec, Descriptor, usize, Address, u64, u64, Context,
        ) -> isize,
        readmsg: unsafe extern "C" fn(Ep, *const fi_msg_rma, u64) -> isize,
        write: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, Address, u64, u64, Context,
        ) -> isize,
        writev: unsafe extern "C" fn(
            Ep, *const iovec, Descriptor, usize, Address, u64, u64, Context,
        ) -> isize,
        writemsg: unsafe extern "C" fn(Ep, *const fi_msg_rma, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, *mut u8, usize, Address, u64, u64) -> isize,
        writedata: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, u64, Address, u64, u64, Context,
        ) -> isize,
        injectdata: unsafe extern "C" fn(Ep, *mut u8, usize, u64, Address, u64, u64) -> isize,
    }

    struct fi_ioc {
        addr: *mut u8,
        count: usize,
    }

    struct fi_rma_ioc {
        addr: u64,
        count: usize,
        key: u64,
    }

    struct fi_msg_atomic {
        msg_iov: Vector,
        desc: Descriptor,
        iov_count: usize,
        addr: Address,
        rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize,
        datatype: c_int,
        op: c_int,
        context: Context,
        data: u64,
    }

    struct fi_ops_atomic {
        size: usize,
        write: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, Address, u64, u64, c_int, c_int, Context,
        ) -> isize,
        writev: unsafe extern "C" fn(
            Ep, Vector, Descriptor, usize, Address, u64, u64, c_int, c_int, Context,
        ) -> isize,
        writemsg: unsafe extern "C" fn(Ep, *const fi_msg_atomic, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, *mut u8, usize, Address, u64, u64, c_int, c_int) -> isize,
        readwrite: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, *mut u8, Descriptor,
            Address, u64, u64, c_int, c_int, Context,
        ) -> isize,
        readwritev: unsafe extern "C" fn(
            Ep, Vector, Descriptor, usize, Vector, Descriptor, usize,
            Address, u64, u64, c_int, c_int, Context,
        ) -> isize,
        readwritemsg: unsafe extern "C" fn(
            Ep, *const fi_msg_atomic, Vector, Descriptor, usize, u64,
        ) -> isize,
        compwrite: unsafe extern "C" fn(
            Ep, *mut u8, usize, Descriptor, *mut u8, Descriptor, *mut u8, Descriptor,
            Address, u64, u64, c_int, c_int, Context,
        ) -> isize,
        compwritev: unsafe extern "C" fn(
            Ep, Vector, Descriptor, usize, Vector, Descriptor, usize, Vector, Descriptor, usize,
            Address, u64, u64, c_int, c_int, Context,
        ) -> isize,
        compwritemsg: unsafe extern "C" fn(
            Ep, *const fi_msg_atomic, Vector, Descriptor, usize, Vector, Descriptor, usize, u64,
        ) -> isize,
        writevalid: unsafe extern "C" fn(Ep, c_int, c_int, *mut usize) -> c_int,
        readwritevalid: unsafe extern "C" fn(Ep, c_int, c_int, *mut usize) -> c_int,
        compwritevalid: unsafe extern "C" fn(Ep, c_int, c_int, *mut usize) -> c_int,
    }
}
