//! The backend matrix: seeded random collectives against a sequential oracle, for each algorithm on
//! each transport, in real processes.

mod backend;
mod gpu;
mod matrix;
mod suite;
mod trial;

use std::{env, io::Write, process::ExitCode};

use backend::Backend;
use suite::Row;

const USAGE: &str = "\
usage: plenum-conformance [KEY=VALUE]...
  backends=A,B  columns of the table, `all`, or the names of plug-ins in UCC_COMPONENT_PATH
  rows=A,B      rows of the table, such as allreduce/ring (default: all)
  sizes=2,3     team sizes (default: each backend's own)
  rounds=N      cases for each collective (default: 3 to 16, by team size)
  seed=N        another number gives other cases (default: 0)
  driver=installed  use the CUDA driver and NCCL that the loader finds, and not the stand-ins";

/// What to run.
struct Plan {
    backends: Vec<String>,
    /// Empty for all.
    rows: Vec<String>,
    sizes: Option<Vec<usize>>,
    rounds: Option<usize>,
    seed: u64,
    on_stand_ins: bool,
}

impl Plan {
    fn parse(words: impl Iterator<Item = String>) -> Option<Self> {
        let all = || Backend::all().into_iter().map(|backend| backend.name).collect::<Vec<_>>();
        let mut plan = Self {
            backends: all(),
            rows: Vec::new(),
            sizes: None,
            rounds: None,
            seed: 0,
            on_stand_ins: true,
        };
        for word in words {
            let (key, value) = word.split_once('=')?;
            let list = value.split(',');
            match key {
                "backends" => {
                    plan.backends = list
                        .flat_map(|name| if name == "all" { all() } else { vec![name.into()] })
                        .collect();
                }
                "rows" => {
                    let known =
                        |name: &str| Row::all().map(|row| row.to_string()).find(|row| row == name);
                    plan.rows = list.map(known).collect::<Option<_>>()?;
                }
                "sizes" => {
                    plan.sizes = Some(list.map(|size| size.parse().ok()).collect::<Option<_>>()?)
                }
                "rounds" => plan.rounds = Some(value.parse().ok()?),
                "seed" => plan.seed = value.parse().ok()?,
                "driver" if value == "installed" => plan.on_stand_ins = false,
                _ => return None,
            }
        }
        Some(plan)
    }

    /// The arguments that give this plan.
    fn words(&self) -> Vec<String> {
        let sizes: Vec<_> = self.sizes.iter().flatten().map(usize::to_string).collect();
        let rounds = self.rounds.map(|rounds| rounds.to_string()).unwrap_or_default();
        let values = [
            self.backends.join(","),
            sizes.join(","),
            self.rows.join(","),
            rounds,
            self.seed.to_string(),
            if self.on_stand_ins { "" } else { "installed" }.into(),
        ];
        let pairs =
            ["backends", "sizes", "rows", "rounds", "seed", "driver"].into_iter().zip(values);
        pairs
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| format!("{key}={value}"))
            .collect()
    }

    fn rows_of(&self, backend: &Backend) -> Vec<Row> {
        let wanted = |row: &Row| self.rows.is_empty() || self.rows.contains(&row.to_string());
        Row::all().filter(wanted).filter(|row| row.applies_to(backend)).collect()
    }
}

/// The program runs the matrix, for which it runs itself as each job's launcher and as its ranks.
fn main() -> ExitCode {
    let mut words = env::args().skip(1).peekable();
    let is_job = words.next_if_eq("job").is_some();
    let Some(plan) = Plan::parse(words) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let backend = Backend::named(&plan.backends[0]);
    let passed = if is_job {
        matrix::launch(&plan, &backend)
    } else if plenum::launch::is_rank() {
        // Unwinding would free buffers that other collectives still use.
        std::panic::set_hook(Box::new(|panic| {
            let _ = std::io::stderr().write_all(format!("{panic}\n").as_bytes());
            std::process::exit(1);
        }));
        suite::run_rank(&plan, &backend).map(|()| true)
    } else {
        matrix::run(&plan)
    };
    let passed = passed.inspect_err(|error| eprintln!("{error}")).unwrap_or(false);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
