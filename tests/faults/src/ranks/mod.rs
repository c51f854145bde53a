//! The parts that a rank can play. Each checks what it sees, and prints what the test must judge.

mod soak;

use plenum::{Kind, Result, Team};

pub(crate) fn play(words: &[&str]) -> Result<()> {
    match *words {
        ["soak", seed, victim] => soak::run(seed.parse().unwrap(), victim.parse().ok()),
        _ => panic!("there is no part {words:?}; `cargo test -p plenum-faults` runs this program"),
    }
}

/// Joins the job, and prints `ready` with the transport that serves it.
fn join() -> Result<Team> {
    let world = plenum::init()?;
    let transport = world.with_selection(|table| {
        table.choose(Kind::Allreduce, 8).map(|choice| choice.transport.to_string())
    })?;
    println!("ready on {}", transport.unwrap());
    Ok(world)
}
