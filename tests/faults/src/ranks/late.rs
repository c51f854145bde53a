//! Ranks that are alive but late. One stops itself, and the test decides when it goes on.

use std::{
    ptr, slice, thread,
    time::{Duration, Instant},
};

use plenum::{Context, Error, ErrorKind, Library, Op, Result, Settings, Team, launch};

fn stop() {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(libc::SIGSTOP) };
}

/// Of five ranks, 3 stops and 4 is slow, so that the others wait in an allreduce.
pub(super) fn stall(prefix: Option<&str>) -> Result<()> {
    let library = Library::with_settings(Settings::read(prefix, None)?);
    let world = super::join_with(&library, &mut *launch::bootstrap()?)?;
    world.allgather_value([0u8; 24])?;
    world.barrier().run()?;
    match world.rank() {
        3 => stop(),
        4 => {
            let began = Instant::now();
            while began.elapsed() < Duration::from_secs(8) {
                world.progress();
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        _ => {}
    }
    assert_eq!(world.allreduce_value(1i32, Op::Sum)?, 5);
    Ok(())
}

/// Rank 0 starts a long scatter to ranks that stay outside the library until it has also finished a long
/// bcast to rank 1. Their unread fragments take all of its chunks of shared memory.
pub(super) fn stay_away() -> Result<()> {
    const BLOCK: usize = 1 << 18;
    let mut bootstrap = launch::bootstrap()?;
    let world = super::join_with(&Library::new()?, &mut *bootstrap)?;
    let mut meet_outside = || {
        bootstrap.start(vec![0])?;
        while bootstrap.poll()?.is_none() {
            thread::sleep(Duration::from_millis(5));
        }
        Result::Ok(())
    };
    let bcast = || {
        let mut values = vec![world.rank(); BLOCK];
        world.subset(&[0, 1])?.bcast(&mut values, 0).run()?;
        assert!(values.iter().all(|&value| value == 0));
        Result::Ok(())
    };
    if world.rank() == 1 {
        return bcast().and_then(|()| meet_outside());
    }
    let team = world.subset(&Vec::from_iter((0..world.size()).filter(|&rank| rank != 1)))?;
    let all = Vec::from_iter(0..if team.rank() == 0 { BLOCK * team.size() } else { 0 });
    let mut own = vec![0; BLOCK];
    if team.rank() == 0 {
        plenum::scope(|scope| {
            let scatter = team.scatter(&all, &mut own, 0).start(scope)?;
            bcast().and_then(|()| meet_outside())?;
            scatter.wait().map(drop)
        })?;
    } else {
        meet_outside()?;
        team.scatter(&all, &mut own, 0).run()?;
    }
    assert!(own.into_iter().eq(BLOCK * team.rank()..BLOCK * (team.rank() + 1)));
    Ok(())
}

/// Rank 1 joins a barrier just as rank 0 is about to report it, and rank 2 much later.
pub(super) fn move_during_report() -> Result<()> {
    let world = super::join()?;
    world.barrier().run()?;
    thread::sleep(Duration::from_millis([0, 2300, 6000][world.rank()]));
    world.barrier().run()
}

/// Rank 0 has many calls in flight when rank 1 aborts their team.
pub(super) fn abort_many(calls: usize) -> Result<()> {
    let world = super::join()?;
    let (team, mut values) = (world.duplicate()?, vec![[0i32; 2]; calls]);
    if world.rank() == 1 {
        world.barrier().run()?;
        team.abort("it has had enough");
        return world.barrier().run();
    }
    plenum::scope(|scope| {
        let start = |values| team.allreduce_in_place(values, Op::Sum).start(scope);
        let pending =
            values.iter_mut().map(|it| &mut it[..]).map(start).collect::<Result<Vec<_>>>()?;
        world.barrier().run()?;
        let failed = pending.into_iter().filter_map(|call| call.wait().err());
        println!("aborted {}", failed.filter(|it| it.to_string().contains("had enough")).count());
        world.barrier().run()
    })
}

/// Pages of their own, which are never unmapped.
fn pages(len: usize) -> &'static mut [u8] {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is new, zeroed and given out once.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), len, access, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        slice::from_raw_parts_mut(start.cast(), len)
    }
}

/// Rank 1 stops with calls in flight and others not yet made. The rest time out and seal their
/// buffers, so that any later read or write of them is a crash.
pub(super) fn stop_midway(goes_on: bool) -> Result<()> {
    let world = super::join()?;
    let mut calls = Vec::new();
    for len in [24, 48 << 10, 6 << 20] {
        for kind in 0..4 {
            calls.push((world.duplicate()?, kind, pages(len)));
            calls.push((world.duplicate()?, kind, pages(len)));
        }
    }
    world.barrier().run()?;
    let is_late = world.rank() == 1;
    let (early, late): (Vec<_>, Vec<_>) =
        calls.iter_mut().enumerate().partition(|(number, _)| number % 2 == 0);
    let mut timeouts = 0;
    plenum::scope(|scope| {
        let mut pending = Vec::new();
        for (number, (team, kind, buffer)) in early.into_iter().chain(late) {
            if is_late && number == 1 {
                (0..20).for_each(|_| world.progress());
                stop();
            }
            let team: &Team = team;
            let call = match kind {
                0 => team.allreduce_in_place(buffer, Op::Max),
                1 => team.alltoall_in_place(buffer),
                2 => team.bcast(buffer, 0),
                _ => team.bcast(buffer, 1),
            };
            pending.push(call.timeout(Duration::from_secs(2)).start(scope));
        }
        for error in pending.into_iter().filter_map(|call| call.and_then(|call| call.wait()).err())
        {
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            timeouts += 1;
        }
        Ok::<(), Error>(())
    })
    .or_else(|error| if error.kind() == ErrorKind::TimedOut { Ok(()) } else { Err(error) })?;
    assert!(is_late || timeouts >= 9, "only {timeouts} calls missed the stopped rank");
    for (_, _, buffer) in &mut calls {
        // SAFETY: these are whole pages, which this program does not use again.
        let sealed = unsafe { libc::mprotect(buffer.as_mut_ptr().cast(), buffer.len(), 0) };
        assert_eq!(sealed, 0);
    }
    println!("sealed");
    if goes_on {
        let mut ones = vec![1u8; 1 << 20];
        world.allreduce_in_place(&mut ones, Op::Sum).run()?;
        assert!(ones.iter().all(|&sum| usize::from(sum) == world.size()));
    }
    Ok(())
}

/// Most ranks leave. One waits for the last, which is busy, and only now and then makes progress.
pub(super) fn poll_seldom() -> Result<()> {
    let context = Context::new(&Library::new()?, &mut *launch::bootstrap()?)?;
    let world = context.world()?;
    let last = world.size() - 1;
    if world.rank() == last {
        for _ in 0..9 {
            thread::sleep(Duration::from_secs(1));
            (0..64).for_each(|_| context.progress());
        }
    }
    if [last - 1, last].contains(&world.rank()) {
        world.subset(&[last - 1, last])?.barrier().run()
    } else {
        Ok(())
    }
}
