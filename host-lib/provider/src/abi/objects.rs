//! The objects that a caller opens. Each starts with a `fid` and points to tables of operations.

use libc::{c_char, c_int, c_void, iovec};

use super::{
    Unsupported, fi_atomic_attr, fi_av_attr, fi_cntr_attr, fi_cq_attr, fi_eq_attr, fi_info,
    fi_mr_attr, fi_ops_atomic, fi_ops_msg, fi_ops_rma, fi_ops_tagged, fi_poll_attr,
};

/// Opens a `Child` of a `Parent`, given its attributes and the caller's context.
type Open<Parent, Attributes, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, *mut c_void) -> c_int;

c_structs! {
    struct fid {
        fclass: usize,
        context: *mut c_void,
        ops: &'static fi_ops,
    }

    struct fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
        ops_open: Unsupported,
    }

    struct fid_fabric {
        fid: fid,
        ops: &'static fi_ops_fabric,
        api_version: u32,
    }

    struct fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        passive_ep: Unsupported,
        eq_open: Open<fid_fabric, fi_eq_attr, fid_eq>,
        wait_open: Unsupported,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }

    struct fid_eq {
        fid: fid,
        ops: &'static fi_ops_eq,
    }

    struct fi_ops_eq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_eq, *mut u32, *mut c_void, usize, u64) -> isize,
        readerr: extern "C" fn() -> isize,
        write: unsafe extern "C" fn(*mut fid_eq, u32, *const c_void, usize, u64) -> isize,
        sread: unsafe extern "C" fn(*mut fid_eq, *mut u32, *mut c_void, usize, c_int, u64) -> isize,
        strerror: Describe,
    }

    struct fid_domain {
        fid: fid,
        ops: &'static fi_ops_domain,
        mr: &'static fi_ops_mr,
    }

    struct fi_ops_domain {
        size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
        scalable_ep: Unsupported,
        cntr_open: Open<fid_domain, fi_cntr_attr, fid_cntr>,
        poll_open:
            unsafe extern "C" fn(*mut fid_domain, *mut fi_poll_attr, *mut *mut fid_poll) -> c_int,
        stx_ctx: Unsupported,
        srx_ctx: Unsupported,
        query_atomic:
            unsafe extern "C" fn(*mut fid_domain, c_int, c_int, *mut fi_atomic_attr, u64) -> c_int,
        query_collective: Unsupported,
    }

    struct fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }

    struct fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(
            *mut fid, *mut c_void, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void,
        ) -> c_int,
        regv: unsafe extern "C" fn(
            *mut fid, *const iovec, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void,
        ) -> c_int,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }

    struct fid_av {
        fid: fid,
        ops: &'static fi_ops_av,
    }

    struct fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(
            *mut fid_av, *const c_void, usize, *mut u64, u64, *mut c_void,
        ) -> c_int,
        insertsvc: Unsupported,
        insertsym: Unsupported,
        remove: unsafe extern "C" fn(*mut fid_av, *mut u64, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, u64, *mut c_void, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(
            *mut fid_av, *const c_void, *mut c_char, *mut usize,
        ) -> *const c_char,
    }

    struct fid_cq {
        fid: fid,
        ops: &'static fi_ops_cq,
    }

    struct fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *const c_void, c_int) -> isize,
        sreadfrom: unsafe extern "C" fn(
            *mut fid_cq, *mut c_void, usize, *mut u64, *const c_void, c_int,
        ) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: Describe,
    }

    struct fi_cq_tagged_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
    }

    struct fi_cq_err_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
    }

    struct fid_cntr {
        fid: fid,
        ops: &'static fi_ops_cntr,
    }

    struct fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
    }

    struct fid_poll {
        fid: fid,
        ops: &'static fi_ops_poll,
    }

    struct fi_ops_poll {
        size: usize,
        poll: unsafe extern "C" fn(*mut fid_poll, *mut usize, c_int) -> c_int,
        poll_add: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
        poll_del: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
    }

    struct fid_ep {
        fid: fid,
        ops: &'static fi_ops_ep,
        cm: &'static fi_ops_cm,
        msg: &'static fi_ops_msg,
        rma: &'static fi_ops_rma,
        tagged: &'static fi_ops_tagged,
        atomic: &'static fi_ops_atomic,
        collective: *const c_void,
    }

    struct fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, usize) -> isize,
        getopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *mut c_void, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *const c_void, usize) -> c_int,
        tx_ctx: Unsupported,
        rx_ctx: Unsupported,
        rx_size_left: Unsupported,
        tx_size_left: Unsupported,
    }

    struct fi_ops_cm {
        size: usize,
        setname: Unsupported,
        getname: unsafe extern "C" fn(*mut fid, *mut c_void, *mut usize) -> c_int,
        getpeer: Unsupported,
        connect: Unsupported,
        listen: Unsupported,
        accept: Unsupported,
        reject: Unsupported,
        shutdown: Unsupported,
    }
}

/// Puts a queue's error number into words.
type Describe =
    unsafe extern "C" fn(*mut fid, c_int, *const c_void, *mut c_char, usize) -> *const c_char;
