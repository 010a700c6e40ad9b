//! Transfers that the kernel copies from buffer to buffer.

use super::*;

/// More than is ever lent at once.
const HUGE: usize = 16 << 20;

/// Runs `test` on a pair that copies once, and has found out that it can.
fn on_a_pair(test: impl FnOnce(Driver, Driver, &Fabric)) {
    let folder = tempfile::tempdir().unwrap();
    let topology = "ring:3".parse::<Builtin>().unwrap().build(None).unwrap();
    let fabric = Fabric::start(Config::new(topology), folder.path()).unwrap();
    let [a, b] = [A, B].map(|host| {
        let nic = InlineNic::copying(SingleCopy::Always, fabric.socket(), host, 3);
        Driver::new(DeviceBox::inline(nic.unwrap()))
    });
    finish(&a, &b, &[(start_transfer(&a, &b, pattern(20_000)), 20_000)]);
    test(a, b, &fabric);
}

fn finish(a: &Driver, b: &Driver, transfers: &[(Region, usize)]) {
    let filled = events(b, transfers.len(), &[a]);
    assert!(filled.iter().all(|event| *event == Seen::Filled(A)));
    let sent = events(a, transfers.len(), &[]);
    assert!(sent.iter().all(|event| *event == Seen::Sent(B)));
    assert!((transfers.iter()).all(|(target, length)| target.bytes() == pattern(*length)));
}

/// How many bytes have come. The test's own thread makes every copy, so it may look.
fn arrived(target: &Region) -> usize {
    target.bytes().iter().filter(|&&byte| byte != 0).count()
}

/// Starts a transfer of ones, and leaves it where its sender could place the next burst.
fn start_sharing(a: &Driver, b: &Driver) -> Region {
    let target = start_transfer(a, b, vec![1; HUGE]);
    wait_until("a burst", || b.poll() && arrived(&target) > 0);
    target
}

/// Has the kernel refuse this thread both calls, as a container may.
fn forbid_copies() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(status, 0);
}

#[test]
fn lent_buffer_is_given_back_only_once_it_has_been_read() {
    on_a_pair(|a, b, _| {
        let target = start_transfer(&a, &b, pattern(20_000));
        (0..100).for_each(|_| _ = a.poll());
        assert!(!a.has_events());
        finish(&a, &b, &[(target, 20_000)]);
    });
}

#[test]
fn sender_copies_too_but_only_while_its_gate_is_open() {
    on_a_pair(|a, b, fabric| {
        let target = start_sharing(&a, &b);
        let read = arrived(&target);
        wait_until("a placed burst", || a.poll() && arrived(&target) > read);
        let close = fabric.with_network(|network| network.close_channel(A, B));
        close.unwrap();
        (fabric.with_network(|network| network.set_paused(true))).unwrap();
        let placed = arrived(&target);
        (0..100).for_each(|_| _ = a.poll());
        assert_eq!(arrived(&target), placed);

        (fabric.with_network(|network| network.set_paused(false))).unwrap();
        assert_eq!(events(&b, 1, &[&a]), [Seen::Filled(A)]);
        assert_eq!(arrived(&target), HUGE);
    });
}

#[test]
fn buffer_of_a_stopped_receiver_is_written_no_more() {
    on_a_pair(|a, b, _| {
        let target = start_sharing(&a, &b);
        b.stop();
        let before = arrived(&target);
        (0..100).for_each(|_| _ = a.poll());
        assert_eq!(arrived(&target), before);
    });
}

#[test]
fn buffer_of_a_stopped_sender_is_read_no_more_and_its_receive_is_lost() {
    on_a_pair(|a, b, _| {
        let target = start_transfer(&a, &b, vec![1; 20_000]);
        drop(a);
        assert_eq!(events(&b, 1, &[]), [Seen::Lost(A, Loss::Exited)]);
        assert_eq!(arrived(&target), 0);
    });
}

#[test]
fn child_of_a_fork_sends_its_own_bytes_and_not_its_parents() {
    on_a_pair(|a, b, _| {
        let (target, mut bytes) = (buffer(20_000), vec![1; 20_000]);
        b.receive_transfer(A, &target, 20_000).unwrap();
        // SAFETY: the child takes no lock but the allocator's, which the C library prepares.
        let child = unsafe { libc::fork() };
        if child == 0 {
            bytes.fill(2);
            let sent = a.send_transfer(B, Source::Owned(bytes.into()), 20_000);
            while sent.is_ok() && !a.has_events() {
                a.poll();
            }
            // SAFETY: it has no precondition.
            unsafe { libc::_exit(0) };
        }
        assert_eq!(events(&b, 1, &[]), [Seen::Filled(A)]);
        waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap();
        assert!(target.bytes() == [2; 20_000]);
    });
}

#[test]
fn transfers_go_on_through_the_ring_when_the_kernel_refuses_in_their_midst() {
    for polls in 0..4 {
        on_a_pair(|a, b, _| {
            let lengths = [300_000, 100, LONG, 20_000];
            let transfers = lengths.map(|it| (start_transfer(&a, &b, pattern(it)), it));
            (0..polls).for_each(|_| _ = a.poll() | b.poll());
            let refused = thread::spawn(move || {
                forbid_copies();
                finish(&a, &b, &transfers);
                finish(&a, &b, &[(start_transfer(&a, &b, pattern(LONG)), LONG)]);
            });
            refused.join().unwrap();
        });
    }
}
