//! The layer's summary of a job: its time in collectives, and which calls were served or passed on.

use std::{
    io::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use plenum::Op;
use plenum_config::logging;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::{abi::Handle, mpi::Mpi, reason::Reason};

/// MPI's blocking collectives.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Function {
    Barrier,
    Bcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    Reduce,
    Allreduce,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Exscan,
}

/// What is counted for each function.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Served,
    /// A served call ran on the MPI too.
    Checked,
    /// Its results were not the same.
    Differed,
    /// A checked call waited for the other ranks, before either run.
    Waited,
    PassedOn(Reason),
}

const EVENTS: usize = 4 + Reason::VARIANTS.len();

/// Where the count of an event is among all counts. Its nanoseconds follow.
fn place(function: Function, event: Event) -> usize {
    let column = match event {
        Event::Served => 0,
        Event::Checked => 1,
        Event::Differed => 2,
        Event::Waited => 3,
        Event::PassedOn(reason) => 4 + reason as usize,
    };
    2 * (function as usize * EVENTS + column)
}

/// One rank's counts.
pub(crate) struct Summary {
    counts: Vec<AtomicU64>,
    /// When `MPI_Init` was called.
    began: Instant,
    /// Whether each served call also runs on the MPI.
    pub(crate) checks: bool,
    /// On rank 0: whether to print it, and the file to append it to, if any.
    prints: bool,
    file: String,
    stood_aside: Option<String>,
}

/// The counts of all ranks.
struct Totals {
    sums: Vec<f64>,
    ranks: f64,
}

impl Totals {
    /// The calls of all ranks, and the mean of their seconds.
    fn of(&self, function: Function, event: Event) -> (u64, f64) {
        let place = place(function, event);
        (self.sums[place] as u64, self.sums[place + 1] / 1e9 / self.ranks)
    }

    fn passed_on(&self, function: Function) -> impl Iterator<Item = (Reason, (u64, f64))> {
        let all = Reason::VARIANTS
            .iter()
            .map(move |&reason| (reason, self.of(function, Event::PassedOn(reason))));
        all.filter(|(_, (calls, _))| *calls > 0)
    }

    fn seconds(&self, function: Function) -> f64 {
        self.passed_on(function)
            .fold(self.of(function, Event::Served).1, |sum, (_, (_, time))| sum + time)
    }

    /// The functions that were called, those that took longest first.
    fn used(&self) -> Vec<Function> {
        let is_used = |&function: &Function| {
            self.of(function, Event::Served).0 > 0 || self.passed_on(function).next().is_some()
        };
        let mut used = Vec::from_iter(Function::VARIANTS.iter().copied().filter(is_used));
        used.sort_by(|&a, &b| self.seconds(b).total_cmp(&self.seconds(a)));
        used
    }

    fn in_collectives(&self) -> f64 {
        self.used().into_iter().fold(0.0, |sum, function| {
            sum + self.seconds(function) + self.of(function, Event::Waited).1
        })
    }
}

impl Summary {
    pub(crate) fn new(
        began: Instant,
        checks: bool,
        prints: bool,
        file: &str,
        stood_aside: Option<String>,
    ) -> Self {
        let counts =
            (0..2 * EVENTS * Function::VARIANTS.len()).map(|_| AtomicU64::new(0)).collect();
        Self { counts, began, checks, prints, file: file.into(), stood_aside }
    }

    /// Counts an event that took `time`, and says how many came before it.
    pub(crate) fn count(&self, function: Function, event: Event, time: Duration) -> u64 {
        let place = place(function, event);
        self.counts[place + 1].fetch_add(time.as_nanos() as u64, Relaxed);
        self.counts[place].fetch_add(1, Relaxed)
    }

    /// Adds up the counts of all ranks of `world`, whose first rank reports them.
    pub(crate) fn finish(&self, mpi: &Mpi, world: Handle) {
        let mine = Vec::from_iter(self.counts.iter().map(|count| count.load(Relaxed) as f64));
        let totals = Totals {
            sums: mpi.allreduce(world, &mine, Op::Sum, &mut drop),
            ranks: mpi.size(world) as f64,
        };
        let (wall, version) = (self.began.elapsed().as_secs_f64(), mpi.version());
        if mpi.rank(world) > 0 {
            return;
        }
        if self.prints {
            for line in self.table(&totals, wall) {
                logging::print_to_stderr("SUMMARY", format_args!("{}", line.trim_end()));
            }
        }
        if !self.file.is_empty() {
            // One write, so that the lines of jobs that share the file do not mix.
            let line = format!("{}\n", self.json(&totals, wall, &version));
            if let Err(cause) =
                logging::append_to(&self.file).and_then(|mut file| file.write_all(line.as_bytes()))
            {
                log::warn!(
                    "cannot write to UCC_SUMMARY_FILE={}: {cause}; the summary is {line}",
                    self.file
                );
            }
        }
    }

    fn table(&self, totals: &Totals, wall: f64) -> Vec<String> {
        let (ranks, inside) = (totals.ranks, totals.in_collectives());
        let mut lines = vec![format!(
            "{wall:.3} s from MPI_Init to MPI_Finalize, {inside:.3} s of it ({:.1}%) in blocking collectives",
            100.0 * inside / wall
        )];
        lines
            .extend(self.stood_aside.iter().map(|why| format!("the MPI layer stood aside: {why}")));
        lines.push(format!("calls of all {ranks} ranks, and the mean of their times"));
        let row = |name: &str, calls: &str, time: &str, checked: [&str; 3], outcome: &str| {
            let [its_time, ratio, differ] = checked;
            let checked = if self.checks {
                format!(" {its_time:>13} {ratio:>8} {differ:>7}")
            } else {
                String::new()
            };
            format!("{name:<20} {calls:>10} {time:>11}{checked}  {outcome}")
        };
        lines.push(row(
            "MPI function",
            "calls",
            "time, s",
            ["on the MPI, s", "speed-up", "differ"],
            "",
        ));
        for function in totals.used() {
            let (name, (calls, time)) = (function.to_string(), totals.of(function, Event::Served));
            let (its_time, differ) =
                (totals.of(function, Event::Checked).1, totals.of(function, Event::Differed).0);
            let checked =
                [format!("{its_time:.6}"), format!("{:.2}", its_time / time), differ.to_string()];
            let checked = checked.each_ref().map(String::as_str);
            lines.extend(
                (calls > 0).then(|| {
                    row(&name, &calls.to_string(), &format!("{time:.6}"), checked, "taken")
                }),
            );
            for (reason, (calls, time)) in totals.passed_on(function) {
                let outcome = format!("passed on: {reason}");
                lines.push(row(
                    &name,
                    &calls.to_string(),
                    &format!("{time:.6}"),
                    [""; 3],
                    &outcome,
                ));
            }
        }
        lines
    }

    fn json(&self, totals: &Totals, wall: f64, mpi: &str) -> Value {
        let collective = |function: Function| {
            let passed_on = totals.passed_on(function).map(|(reason, (calls, time))| {
                json!({ "reason": reason.to_string(), "calls": calls, "time_s": time })
            });
            let (calls, time) = totals.of(function, Event::Served);
            let (its_time, differing) =
                (totals.of(function, Event::Checked).1, totals.of(function, Event::Differed).0);
            json!({
                "name": function.to_string(),
                "taken": { "calls": calls, "time_s": time },
                "passed_on": Vec::from_iter(passed_on),
                "check": self.checks.then(|| json!({ "mpi_time_s": its_time, "differing": differing })),
            })
        };
        json!({
            "format": "plenum-mpi-summary",
            "version": 1,
            "mpi": mpi,
            "program": std::env::args_os().next().unwrap_or_default().to_string_lossy(),
            "ranks": totals.ranks as u64,
            "wall_s": wall,
            "collectives_s": totals.in_collectives(),
            "share": totals.in_collectives() / wall,
            "checked": self.checks,
            "stood_aside": self.stood_aside,
            "collectives": Vec::from_iter(totals.used().into_iter().map(collective)),
        })
    }
}
