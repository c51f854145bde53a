//! The parts that a rank can play. Each checks what it sees, and prints what the test must judge.

mod confined;
mod death;
mod late;
mod mid_send;
mod mismatch;
mod roomy;
mod soak;
mod wire_up;

use plenum::{Bootstrap, Context, Kind, Library, Result, Team, launch};

pub(crate) fn play(words: &[&str]) -> Result<()> {
    match *words {
        ["soak", seed, victim] => soak::run(seed.parse().unwrap(), victim.parse().ok()),
        ["mismatch"] => mismatch::run(),
        ["roomy"] => roomy::served(),
        ["roomy", "uneven-tree"] => roomy::uneven_tree(),
        ["roomy", prefix, room] => roomy::refused(prefix, room.parse().unwrap()),
        ["die-in", collective] => death::in_collective(collective),
        ["die-in-exchange", number, told] => {
            death::in_set_up(number.parse().unwrap(), told == "told")
        }
        ["signal-in-send", signal] => mid_send::run(signal.parse().unwrap()),
        ["leave-a-team"] => death::leave_a_team(),
        ["die-twice"] => death::two_at_once(),
        ["leave-early"] => death::leave_early(),
        ["stay-away"] => late::stay_away(),
        ["poll-seldom"] => late::poll_seldom(),
        ["stall", prefix] => late::stall(Some(prefix).filter(|prefix| !prefix.is_empty())),
        ["move-during-report"] => late::move_during_report(),
        ["abort-many", calls] => late::abort_many(calls.parse().unwrap()),
        ["stop-midway", then] => late::stop_midway(then == "go-on"),
        ["without-standard-descriptors"] => confined::without_standard_descriptors(),
        ["allocate", mib] => confined::allocate(mib.parse().unwrap()),
        ["lock-memory"] => confined::lock_memory(),
        ["wide-element"] => confined::wide_element(),
        ["wire-up", prefix] => wire_up::run(Some(prefix).filter(|prefix| !prefix.is_empty())),
        ["fork"] => confined::fork(),
        ["without-process-vm"] => confined::without_process_vm(),
        ["under-quota"] => confined::under_quota(),
        ["hoard-requests"] => confined::hoard_requests(),
        _ => panic!("there is no part {words:?}; `cargo test -p plenum-faults` runs this program"),
    }
}

fn join() -> Result<Team> {
    join_with(&Library::new()?, &mut *launch::bootstrap()?)
}

fn join_with(library: &Library, bootstrap: &mut dyn Bootstrap) -> Result<Team> {
    let world = Context::new(library, bootstrap)?.world()?;
    say_ready(&world).map(|()| world)
}

/// Prints `ready` with the transports of a short and a long allreduce.
fn say_ready(world: &Team) -> Result<()> {
    let [short, long] = world.with_selection(|table| {
        [8, 1 << 20].map(|len| table.lookup(Kind::Allreduce, len).unwrap().transport.to_string())
    })?;
    println!("ready on {short} and {long}");
    Ok(())
}
