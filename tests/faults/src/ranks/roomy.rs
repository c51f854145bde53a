//! Calls whose receivers give more room than is sent, by a caller with the given prefix.

use std::time::{Duration, Instant};

use plenum::{
    Kind, Library, Result, Settings, Team, launch,
    raw::{Allgather, Alltoall, Bcast, Blocks, Buf, Collective, Gather, Options, Scatter},
};

/// What every output holds before a call.
const UNTOUCHED: u8 = 0xff;

/// Bytes sent, and bytes of room. They straddle the sizes at which algorithms and protocols change.
const SIZES: [(usize, usize); 6] =
    [(10, 256), (1, 2), (24, 700_000), (3000, 40_000), (70_001, 300_000), (600_000, 600_001)];

/// The bytes that `from` sends `to`.
fn message(from: usize, to: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + 7 * from + 31 * to) % 251) as u8).collect()
}

/// One rank's part in a call: its blocks of input, and the expected start of each block of output.
struct Part {
    sends: Vec<Vec<u8>>,
    receives: Vec<Vec<u8>>,
}

/// Runs the collective `name`, in which a pair of ranks has `sent(from)` bytes and `room` for them.
fn call(team: &Team, name: &str, sent: impl Fn(usize) -> usize, room: usize) -> Result<()> {
    let (rank, all, root) = (team.rank(), 0..team.size(), team.size() / 2);
    let send = |to| message(rank, to, sent(rank));
    let receive = |from, to| message(from, to, sent(from));
    let at_root = all.clone().filter(|_| rank == root);
    let Part { sends, receives } = match name.trim_end_matches('v') {
        "bcast" if rank == root => Part { sends: vec![send(0)], receives: vec![] },
        "bcast" => Part { sends: vec![], receives: vec![receive(root, 0)] },
        "scatter" => {
            Part { sends: at_root.map(send).collect(), receives: vec![receive(root, rank)] }
        }
        "gather" => {
            Part { sends: vec![send(0)], receives: at_root.map(|it| receive(it, 0)).collect() }
        }
        "allgather" => {
            Part { sends: vec![send(0)], receives: all.map(|it| receive(it, 0)).collect() }
        }
        _ => Part {
            sends: all.clone().map(send).collect(),
            receives: all.map(|from| receive(from, rank)).collect(),
        },
    };
    let (mut input, mut output) = (sends.concat(), vec![UNTOUCHED; room * receives.len()]);
    // SAFETY: both vectors outlive the call, and are not used during it.
    let [src, dst] =
        [&mut input, &mut output].map(|it| unsafe { Buf::new(it.as_mut_ptr(), it.len()) });
    let blocks = |whole: Buf<'static>, count: usize| {
        let stride = whole.len().checked_div(count).unwrap_or(0);
        match name.ends_with('v') {
            true => Blocks::Varied((0..count).map(|at| whole.slice(at * stride, stride)).collect()),
            false => Blocks::Even { whole, stride },
        }
    };
    let (srcs, dsts) = (blocks(src, sends.len()), blocks(dst, receives.len()));
    let collective = match name.trim_end_matches('v') {
        "bcast" => Collective::Bcast(Bcast { buf: if rank == root { src } else { dst }, root }),
        "scatter" => Collective::Scatter(Scatter { src: srcs, dst, root }),
        "gather" => Collective::Gather(Gather { src, dst: dsts, root }),
        "allgather" => Collective::Allgather(Allgather { src, dst: dsts }),
        _ => Collective::Alltoall(Alltoall { src: srcs, dst: dsts }),
    };
    // SAFETY: there is no callback, and the call has ended before the vectors are used again.
    let request =
        unsafe { team.init(collective, &Options { blocking: true, ..Options::default() }) }?;
    let outcome = request.post().and_then(|()| request.wait());
    request.finalize().and(outcome)?;
    for (block, expected) in output.chunks(room).zip(&receives) {
        let (start, rest) = block.split_at(expected.len());
        assert!(
            start == expected && rest.iter().all(|&byte| byte == UNTOUCHED),
            "{name} in {room}"
        );
    }
    Ok(())
}

const COLLECTIVES: [&str; 9] = [
    "bcast",
    "scatter",
    "scatterv",
    "gather",
    "gatherv",
    "allgather",
    "allgatherv",
    "alltoall",
    "alltoallv",
];

fn join(prefix: &str) -> Result<Team> {
    let settings = Settings::read(Some(prefix).filter(|prefix| !prefix.is_empty()), None)?;
    super::join_with(&Library::with_settings(settings), &mut *launch::bootstrap()?)
}

fn idle(team: &Team, time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        team.progress();
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Calls that an MPI would serve.
pub(super) fn served() -> Result<()> {
    let world = join("OMPI")?;
    let direct_gather = |block: usize| {
        world.with_selection(|table| {
            table.lookup(Kind::Gather, block * world.size()).unwrap().algorithm.name == "direct"
        })
    };
    for (sent, room) in SIZES {
        COLLECTIVES.iter().try_for_each(|name| call(&world, name, |_| sent, room))?;
        // Only the messages show the root that it gives too much room.
        call(&world, "gather", |rank| if rank == world.size() / 2 { room } else { sent }, room)?;
        // As with strings, each rank sends an amount of its own, and the longest fills its room.
        for longest in 0..world.size().min(3) {
            let own = |rank| if rank == longest { room } else { sent.div_ceil(1 + rank % 3) };
            for name in ["gatherv", "allgather", "allgatherv", "alltoallv"] {
                call(&world, name, own, room)?;
            }
            if direct_gather(room)? && direct_gather(sent)? && direct_gather(sent.div_ceil(3))? {
                call(&world, "gather", own, room)?;
            }
        }
    }
    // Enough one-way calls in a row that some end in a barrier.
    for name in ["bcast", "scatter", "scatterv", "gather", "gatherv", "alltoallv"] {
        (0..130).try_for_each(|_| call(&world, name, |_| 10, 40_000))?;
    }
    // The others wait for long enough to ask each other about the call.
    for (name, late) in [("bcast", world.size() / 2), ("scatter", 0), ("gather", 0)] {
        idle(&world, Duration::from_millis(if world.rank() == late { 1200 } else { 0 }));
        call(&world, name, |_| 70_001, 700_000)?;
        world.barrier().run()?;
    }
    Ok(())
}

/// A gather in which one rank sends so little that it alone takes a tree, as an inner rank.
pub(super) fn uneven_tree() -> Result<()> {
    let world = join("OMPI")?;
    // The root is the middle rank.
    let sent = |rank| if rank == 0 { 10 } else { 100_000 };
    call(&world, "gather", sent, 100_000).and_then(|()| world.barrier().run())
}

/// For each collective with `room` for 100,000 bytes, prints the error that it ends in.
pub(super) fn refused(prefix: &str, room: usize) -> Result<()> {
    let world = join(prefix)?;
    for name in COLLECTIVES {
        let team = world.duplicate()?;
        let mut outcome = call(&team, name, |_| 100_000, room);
        if let Err(error) = &outcome {
            team.abort(&error.to_string());
        }
        // A member that only sends may be done before anybody knows.
        while outcome.is_ok() {
            outcome = team.barrier().run();
        }
        println!("case {name} {}", outcome.unwrap_err());
        world.barrier().run()?;
    }
    Ok(())
}
