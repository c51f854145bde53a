//! A rank that counts the allgathers of its wire-ups.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use plenum::{Bootstrap, Context, Library, Op, Result, Settings, launch};

struct Counting(Box<dyn Bootstrap>, Arc<AtomicUsize>);

impl Bootstrap for Counting {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        self.1.fetch_add(1, Relaxed);
        self.0.start(mine)
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        self.0.poll()
    }
}

/// Makes a context, and then a team that brings an allgather of its own.
pub(super) fn run(prefix: Option<&str>) -> Result<()> {
    let library = Library::with_settings(Settings::read(prefix, None)?);
    let count = Arc::new(AtomicUsize::new(0));
    let mut bootstrap = Counting(launch::bootstrap()?, count.clone());
    let context = Context::new(&library, &mut bootstrap)?;
    let for_context = count.swap(0, Relaxed);
    let mut creation = context.meet(Box::new(bootstrap), context.rank());
    let team = loop {
        match creation.poll()? {
            Some(team) => break team,
            None => std::thread::yield_now(),
        }
    };
    assert_eq!(team.allreduce_value(1, Op::Sum)?, team.size());
    println!("allgathers {for_context} and {}", count.load(Relaxed));
    Ok(())
}
