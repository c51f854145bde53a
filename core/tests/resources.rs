//! What collectives and teams cost in allocations, memory and descriptors.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    sync::{Mutex, PoisonError},
};

use plenum::{Call, Custom, Op, Result, Settings, Team, launch};

/// Counts for each thread, and so for each rank.
struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Descriptors belong to the whole process, so one job runs at a time.
fn job<T: Send>(ranks: usize, work: impl Fn(&Team) -> Result<T> + Sync) -> Vec<T> {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    // A host with a core for each rank uses the most memory.
    let mut settings = Settings::default();
    settings.set("CROWDED", "no").unwrap();
    launch::threads(ranks, &settings, work).unwrap()
}

/// Buffers for all collectives, with a block for each member.
struct Workload {
    src: Vec<u32>,
    dst: Vec<u32>,
    counts: Vec<usize>,
    custom: Custom<u32>,
}

type Collective = for<'a> fn(&'a Team, &'a mut Workload, usize) -> Call<'a, u32>;

/// Each takes the length of a block.
const COLLECTIVES: [(&str, Collective); 17] = [
    ("allgather", |t, w, n| t.allgather(&w.src[..n], &mut w.dst)),
    ("allgatherv", |t, w, n| t.allgatherv(&w.src[..n], &mut w.dst, &w.counts)),
    ("allreduce", |t, w, _| t.allreduce(&w.src, &mut w.dst, Op::Sum)),
    ("allreduce in place", |t, w, _| t.allreduce_in_place(&mut w.dst, Op::Max)),
    ("custom allreduce", |t, w, n| t.allreduce_in_place(&mut w.dst[..n], &w.custom)),
    ("alltoall", |t, w, _| t.alltoall(&w.src, &mut w.dst)),
    ("alltoall in place", |t, w, _| t.alltoall_in_place(&mut w.dst)),
    ("alltoallv", |t, w, _| t.alltoallv(&w.src, &w.counts, &mut w.dst, &w.counts)),
    ("alltoallv in place", |t, w, _| t.alltoallv_in_place(&mut w.dst, &w.counts)),
    ("bcast", |t, w, _| t.bcast(&mut w.dst, 1)),
    ("gather", |t, w, n| t.gather(&w.src[..n], &mut w.dst, 1)),
    ("gatherv", |t, w, n| t.gatherv(&w.src[..n], &mut w.dst, &w.counts, 1)),
    ("reduce", |t, w, _| t.reduce(&w.src, &mut w.dst, Op::Sum, 1)),
    ("reduce_scatter", |t, w, n| t.reduce_scatter(&w.src, &mut w.dst[..n], Op::Sum)),
    ("reduce_scatterv", |t, w, n| t.reduce_scatterv(&w.src, &w.counts, &mut w.dst[..n], Op::Sum)),
    ("scatter", |t, w, n| t.scatter(&w.src, &mut w.dst[..n], 1)),
    ("scatterv", |t, w, n| t.scatterv(&w.src, &w.counts, &mut w.dst[..n], 1)),
];

impl Workload {
    fn new(team: &Team, block: usize) -> Self {
        let (src, counts) = (vec![1; block * team.size()], vec![block; team.size()]);
        Self { dst: src.clone(), src, counts, custom: Custom::new(u32::max) }
    }
}

/// Pools grow whenever the ranks' timing sets a new record, and a long wait is looked into, so the
/// steady state is a whole stretch of calls without an allocation. One for each call would rule it out.
#[test]
fn the_steady_state_allocates_nothing() {
    for (ranks, block, calls) in [(2, 2, 200), (3, 1000, 50), (3, 100_000, 4)] {
        job(ranks, |team| {
            let mut workload = Workload::new(team, block);
            for (name, collective) in COLLECTIVES {
                let mut stretch = || {
                    let before = ALLOCATIONS.get();
                    for _ in 0..calls / 2 {
                        collective(team, &mut workload, block).run()?;
                        team.fanin(0).run()?;
                        team.fanout(0).run()?;
                        let workload = &mut workload;
                        plenum::scope(|scope| {
                            collective(team, workload, block).start(scope).map(drop)
                        })?;
                        team.barrier().run()?;
                    }
                    team.allreduce_value(ALLOCATIONS.get() - before, Op::Sum)
                };
                let settles = (0..50).any(|_| stretch().unwrap() == 0);
                assert!(settles, "{name} of {block} on {ranks} ranks keeps allocating");
            }
            Ok(())
        });
    }
}

fn descriptors() -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path())
}

/// The bytes that back each of this process's arenas.
fn arenas() -> Vec<u64> {
    let is_arena =
        |path: &_| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:"));
    let files = descriptors().filter(is_arena).filter_map(|path| fs::metadata(path).ok());
    let by_inode: HashMap<_, _> = files.map(|file| (file.ino(), 512 * file.blocks())).collect();
    by_inode.into_values().filter(|&bytes| bytes > 64 << 10).collect()
}

#[test]
fn shared_memory_stays_under_8_mib_a_rank_whatever_the_size() {
    for (ranks, bytes) in [(2, 32 << 20), (5, 20 << 20), (8, 24 << 20)] {
        let used = job(ranks, |team| {
            let block = bytes / 4 / ranks;
            let mut workload = Workload::new(team, block);
            for (_, collective) in COLLECTIVES {
                collective(team, &mut workload, block).run()?;
                team.barrier().run()?;
            }
            // An arena never shrinks, so this is the most that it ever had.
            let used = arenas();
            team.barrier().run().map(|()| used)
        });
        assert_eq!(used[0].len(), ranks);
        let most = used[0].iter().max().unwrap();
        println!("{ranks} ranks: at most {most} bytes of shared memory a rank");
        assert!(*most < 8 << 20, "{most} bytes on {ranks} ranks");
    }
}

#[test]
fn a_live_team_costs_under_4_kib_and_no_descriptor() {
    const TEAMS: usize = 1000;
    for (what, shuffled) in [("the same members", false), ("members in a new order", true)] {
        let costs = job(8, |world| {
            let (mut order, mut rng) = (Vec::from_iter(0..8), fastrand::Rng::with_seed(0));
            let mut teams = Vec::with_capacity(TEAMS);
            world.barrier().run()?;
            let (open, bytes) = (descriptors().count(), LIVE_BYTES.get());
            for _ in 0..TEAMS {
                if shuffled {
                    rng.shuffle(&mut order);
                }
                let team = world.subset(&order)?;
                assert_eq!(team.allreduce_value(1, Op::Sum)?, 8);
                teams.push(team);
            }
            let cost = (LIVE_BYTES.get() - bytes) / TEAMS as isize;
            // Other ranks may be reading `/proc` for a moment.
            assert!(descriptors().count() <= open + 16);
            world.barrier().run().map(|()| cost)
        });
        println!("a team of 8 with {what}: {costs:?} bytes a rank");
        assert!(costs.iter().all(|&bytes| bytes < 4096));
    }
}

#[test]
fn a_hundred_thousand_teams_leave_memory_flat() {
    job(3, |world| {
        let cycles = |count| {
            for cycle in 0..count {
                let outer = world.duplicate()?;
                let inner = outer.subset(&[2, 0, 1])?;
                if cycle % 16 == 0 {
                    assert_eq!(inner.allreduce_value(1, Op::Sum)?, 3);
                }
            }
            Result::Ok(LIVE_BYTES.get())
        };
        let (warm, after) = (cycles(1000)?, cycles(100_000)?);
        assert!(after - warm < 16 << 10, "memory grew by {} bytes", after - warm);
        Ok(())
    });
}
