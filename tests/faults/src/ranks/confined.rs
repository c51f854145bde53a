//! Ranks that put themselves in a hard place.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd},
    process,
};

use plenum::{
    Context, Custom, Library, MAX_REQUESTS, Machine, Op, Result, Team, launch,
    raw::{Barrier, Collective, Options},
};

use super::soak;

/// Forks with a call in flight. The child tries the team, drops it and exits as usual.
pub(super) fn fork() -> Result<()> {
    let world = super::join()?;
    let mut ones = vec![1usize; 1 << 17];
    let child = plenum::scope(|scope| {
        let pending = world.allreduce_in_place(&mut ones, Op::Sum).start(scope)?;
        // SAFETY: the program has no other thread, and the C library's allocator survives a fork.
        let child = unsafe { libc::fork() };
        pending.wait().map(|_| child)
    });
    if child.as_ref().is_ok_and(|&child| child != 0) {
        let mut status = -1;
        // SAFETY: it only fills `status`.
        unsafe { libc::waitpid(child?, &mut status, 0) };
        assert_eq!(status, 0, "the child's status");
        assert!(ones.iter().all(|&sum| sum == world.size()));
        assert_eq!(world.allreduce_value(1, Op::Sum)?, world.size());
        return Ok(());
    }
    println!("child {}", world.barrier().run().unwrap_err());
    drop(world);
    process::exit(0);
}

/// Closes descriptors 0, 1 and 2, joins the job, and writes to them between allreduces. Then it puts
/// its output back, and prints which of the three it found taken by the library.
pub(super) fn without_standard_descriptors() -> Result<()> {
    let output = io::stdout().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: these calls take any descriptor, and nothing in this program owns the standard ones.
    let (close, is_open, write, restore) = unsafe {
        (
            |fd| _ = libc::close(fd),
            |fd| libc::fcntl(fd, libc::F_GETFD) >= 0,
            |fd| libc::write(fd, [b'x'; 8192].as_ptr().cast(), 8192),
            |fd| _ = libc::dup2(output.as_raw_fd(), fd),
        )
    };
    (0..=2).for_each(close);
    let world = Context::new(&Library::new()?, &mut *launch::bootstrap()?)?.world()?;
    let mut faults = 0;
    for len in [1, 1000, 100_000].repeat(4) {
        let mut values = Vec::from_iter(0..len);
        world.allreduce_in_place(&mut values, Op::Sum).run()?;
        faults += (0..len).filter(|&at| values[at] != at * world.size()).count();
        faults += (0..=2).filter(|&fd| write(fd) >= 0).count();
    }
    let taken = Vec::from_iter((0..=2).filter(|&fd| is_open(fd)));
    (1..=2).for_each(restore);
    super::say_ready(&world)?;
    world.barrier().run()?;
    drop(world);
    assert_eq!((faults, fs::read_link("/proc/self/fd/0").ok()), (0, None));
    println!("taken {taken:?}");
    Ok(())
}

/// Denies `process_vm_readv` and `process_vm_writev`, as container runtimes do.
pub(super) fn without_process_vm() -> Result<()> {
    use libc::*;
    let step = |code: u32, jt, k: u32| sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 2, SYS_process_vm_readv as u32),
        step(BPF_JMP | BPF_JEQ, 1, SYS_process_vm_writev as u32),
        step(BPF_RET, 0, SECCOMP_RET_ALLOW),
        step(BPF_RET, 0, SECCOMP_RET_ERRNO | EPERM as u32),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the filter, and the last call is given no memory.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &raw const program), 0);
        assert_eq!(process_vm_readv(getpid(), std::ptr::null(), 0, std::ptr::null(), 0, 0), -1);
    }
    assert_eq!(io::Error::last_os_error().raw_os_error(), Some(EPERM));
    soak::run(0, None)
}

/// Allocates so many MiB of its own once it has joined.
pub(super) fn allocate(mib: usize) -> Result<()> {
    let world = super::join()?;
    let mut own = Vec::<u8>::new();
    own.try_reserve(mib << 20).unwrap();
    std::hint::black_box(&own);
    sum_long_vectors(&world)
}

/// Locks its present and future memory, and prints how much shared memory is then resident.
pub(super) fn lock_memory() -> Result<()> {
    // SAFETY: it changes no memory's contents.
    assert_eq!(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) }, 0);
    let world = super::join()?;
    sum_long_vectors(&world)?;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.split_whitespace().skip_while(|&word| word != "RssShmem:").nth(1);
    println!("shared KiB {}", resident.unwrap());
    Ok(())
}

/// Reduces one element of 64 KiB, which a small segment cannot carry.
pub(super) fn wide_element() -> Result<()> {
    type Wide = [[u64; 128]; 64];
    let world = super::join()?;
    sum_long_vectors(&world)?;
    let mut element = vec![[[world.rank() as u64; 128]; 64]];
    world.allreduce_in_place(&mut element, &Custom::new(Wide::max)).run()?;
    assert!(element[0] == [[world.size() as u64 - 1; 128]; 64]);
    Ok(())
}

fn sum_long_vectors(world: &Team) -> Result<()> {
    let mut values = Vec::from_iter(0..1 << 17);
    world.allreduce_in_place(&mut values, Op::Sum).run()?;
    assert!(values.iter().enumerate().all(|(at, &sum)| sum == at * world.size()));
    Ok(())
}

pub(super) fn under_quota() -> Result<()> {
    println!("quota {:?}", Machine::detect().quota);
    soak::run(0, None)
}

/// Makes requests until one is refused, and then once more after finalizing one.
pub(super) fn hoard_requests() -> Result<()> {
    let team = Context::alone(&Library::new()?)?.world()?;
    // SAFETY: there is no callback.
    let init = || unsafe { team.init(Collective::Barrier(Barrier), &Options::default()) };
    (1..MAX_REQUESTS).for_each(|_| _ = init().unwrap());
    let last = init().unwrap();
    let refusal = init().map(drop);
    last.finalize().unwrap();
    team.barrier().run().unwrap();
    refusal
}
