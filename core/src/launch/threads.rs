//! Ranks as threads of one process, for tests and examples.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        OnceLock,
        mpsc::{Receiver, Sender, TryRecvError, channel},
    },
    thread,
};

use plenum_components::error;

use crate::{Bootstrap, Context, Error, Library, Result, Settings, Team};

/// Runs `work` on `ranks` threads, each with a context of its own and the team of all, and gives
/// their results in order of rank.
///
/// A rank that fails or panics aborts the team, so that the others do not wait for it. The error is
/// the first that any rank returned, and a panic goes on in the caller.
///
/// ```
/// let sums = plenum::launch::threads(3, &Default::default(), |team| {
///     team.allreduce_value(team.rank(), plenum::Op::Sum)
/// })?;
/// assert_eq!(sums, [3, 3, 3]);
/// # Ok::<(), plenum::Error>(())
/// ```
pub fn threads<T: Send>(
    ranks: usize,
    settings: &Settings,
    work: impl Fn(&Team) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if ranks == 0 {
        return Err(error!(Invalid, "a job needs at least one rank"));
    }
    let (library, first_error) = (Library::with_settings(settings.clone()), OnceLock::new());
    let note = |error: &Error| _ = first_error.set(error.clone());
    let run = |mut bootstrap: ThreadBootstrap| {
        let team = Context::new(&library, &mut bootstrap).inspect_err(note)?.world()?;
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&team))).unwrap_or_else(|panic| {
            team.abort("it panicked");
            resume_unwind(panic)
        });
        outcome.inspect_err(note).inspect_err(|error| team.abort(&error.to_string()))
    };
    let outcomes = thread::scope(|scope| {
        let spawn = |bootstrap: ThreadBootstrap| {
            let thread = thread::Builder::new().name(format!("rank {}", bootstrap.rank));
            thread
                .spawn_scoped(scope, || run(bootstrap))
                .map_err(|cause| error!(NoResource, "cannot start {ranks} threads: {cause}"))
        };
        let threads = ThreadBootstrap::group(ranks).into_iter().map(spawn);
        let joined = threads.collect::<Result<Vec<_>>>()?.into_iter().map(|thread| thread.join());
        Ok(Vec::from_iter(joined.map(|outcome| outcome.unwrap_or_else(|it| resume_unwind(it)))))
    })?;
    first_error.into_inner().map_or_else(|| outcomes.into_iter().collect(), Err)
}

/// A [`Bootstrap`] among threads, for ranks that each need a library or settings of their own.
pub struct ThreadBootstrap {
    rank: usize,
    /// By rank.
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
    /// What the lowest ranks have given in the current exchange.
    gathered: Vec<Vec<u8>>,
}

impl ThreadBootstrap {
    /// The bootstraps of a job of `ranks`, in order.
    pub fn group(ranks: usize) -> Vec<Self> {
        let unconnected =
            |rank| Self { rank, to: Vec::new(), from: Vec::new(), gathered: Vec::new() };
        let mut group: Vec<_> = (0..ranks).map(unconnected).collect();
        for sender in 0..ranks {
            for receiver in 0..ranks {
                let (to, from) = channel();
                group[sender].to.push(to);
                group[receiver].from.push(from);
            }
        }
        group
    }
}

impl Bootstrap for ThreadBootstrap {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.to.len()
    }

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        // A rank that has left is noticed when its own bytes are due.
        self.to.iter().for_each(|to| _ = to.send(mine.clone()));
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        for (rank, from) in self.from.iter().enumerate().skip(self.gathered.len()) {
            match from.try_recv() {
                Ok(bytes) => self.gathered.push(bytes),
                Err(TryRecvError::Empty) => return Ok(None),
                Err(_) => return Err(error!(PeerLost, "rank {rank} left during set-up")),
            }
        }
        Ok(Some(std::mem::take(&mut self.gathered).concat()))
    }
}
