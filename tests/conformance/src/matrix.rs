//! Runs a job for each backend and team size, and prints the table.

use std::{
    collections::HashMap,
    env,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use plenum::{Library, Result, launch::Launcher};
use plenum_tests::{in_repository, stand_in_path};

use crate::{Plan, backend::Backend, suite::Row};

const ON_HOSTS: &str = "benches/yardstick/on-hosts";

/// One row on one backend.
#[derive(Default)]
struct Cell {
    cases: usize,
    failed_sizes: Vec<String>,
}

/// By row.
type Column = HashMap<String, Cell>;

/// Runs the whole plan, and says whether all passed.
pub(crate) fn run(plan: &Plan) -> Result<bool> {
    let (library, mut columns) = (Library::new()?, Vec::new());
    for backend in plan.backends.iter().map(|name| Backend::named(name)) {
        if backend.can_run(&library, plan.on_stand_ins) {
            let (mut column, began) = (Column::new(), Instant::now());
            let sizes = plan.sizes.as_ref().unwrap_or(&backend.sizes);
            sizes.iter().for_each(|&size| run_size(plan, &backend, size, &mut column));
            let Backend { name, about, .. } = &backend;
            let on = if backend.gpu.is_some() && plan.on_stand_ins { ", on stand-ins" } else { "" };
            println!("{name}: {about}{on}; teams of {sizes:?}; {:.0?}", began.elapsed());
            columns.push((backend.name, column));
        }
    }
    print(&columns);
    let mut cells = columns.iter().flat_map(|(_, column)| column.values()).peekable();
    Ok(cells.peek().is_some() && cells.all(|cell| cell.failed_sizes.is_empty()))
}

fn print(columns: &[(String, Column)]) {
    let line = |label: &str, cells: Vec<String>| {
        println!(
            "{label:<26}{}",
            String::from_iter(cells.iter().map(|cell| format!(" {cell:>8}")))
        );
    };
    println!();
    line("cases passed", columns.iter().map(|(name, _)| name.clone()).collect());
    for row in Row::all().map(|row| row.to_string()) {
        let show = |(_, column): &(String, Column)| match column.get(&row) {
            None => "-".into(),
            Some(cell) if cell.failed_sizes.is_empty() => cell.cases.to_string(),
            Some(cell) => format!("FAIL@{}", cell.failed_sizes.join(",")),
        };
        if columns.iter().any(|(_, column)| column.contains_key(&row)) {
            line(&row, columns.iter().map(show).collect());
        }
    }
}

/// Runs the rows in one job. After a failure, the rest get another.
fn run_size(plan: &Plan, backend: &Backend, size: usize, column: &mut Column) {
    let mut rows: Vec<_> = plan.rows_of(backend).iter().map(Row::to_string).collect();
    while !rows.is_empty() {
        let job = |rows: &[String]| Plan {
            backends: vec![backend.name.clone()],
            sizes: Some(vec![size]),
            rows: rows.into(),
            ..*plan
        };
        let output = job_command(plan, backend)
            .arg("job")
            .args(job(&rows).words())
            .stdin(Stdio::null())
            .output();
        let output = output.expect("this program can run itself");
        // A failure outside any row, such as in set-up, counts against all of the job's that are left.
        let (mut suspects, mut last) = (None, None);
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["began", row] => suspects = Some(vec![row.to_owned()]),
                ["passed", row, cases] => {
                    column.entry(row.into()).or_default().cases += cases.parse::<usize>().unwrap();
                    rows.retain(|left| left != row);
                    (suspects, last) = (None, Some(row.to_owned()));
                }
                _ => println!("{line}"),
            }
        }
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        if !output.status.success() || !rows.is_empty() {
            let failed = suspects.unwrap_or_else(|| {
                if rows.is_empty() { Vec::from_iter(last) } else { rows.clone() }
            });
            eprintln!("FAILED: plenum-conformance {}\n", job(&failed).words().join(" "));
            rows.retain(|row| !failed.contains(row));
            failed
                .into_iter()
                .for_each(|row| column.entry(row).or_default().failed_sizes.push(size.to_string()));
        }
    }
}

fn job_command(plan: &Plan, backend: &Backend) -> Command {
    let program = env::current_exe().unwrap();
    let mut command = Command::new(&program);
    if let Some(last) = backend.hosts.iter().max() {
        command = Command::new(in_repository(ON_HOSTS));
        command.arg(vec!["1"; last + 1].join(",")).arg("--launcher").arg(program);
    }
    if backend.gpu.is_some() && plan.on_stand_ins {
        command.env("LD_LIBRARY_PATH", stand_in_path());
    }
    command.envs(backend.env.iter().cloned());
    command
}

/// Starts the ranks of one job, each on its host, and says whether all succeeded.
pub(crate) fn launch(plan: &Plan, backend: &Backend) -> Result<bool> {
    let program = env::current_exe().unwrap();
    let rank = |rank: usize| {
        let mut command = Command::new(&program);
        if !backend.hosts.is_empty() {
            let host = format!("host{}", backend.hosts[rank % backend.hosts.len()]);
            command = Command::new(in_repository(ON_HOSTS));
            command.args(["--agent", &host, r#"exec "$PROGRAM""#]).env("PROGRAM", &program);
        }
        // NCCL takes ranks on one GPU only if it believes that they are on different hosts.
        command.envs(env::var_os("GPU_NCCL_APART").map(|_| ("NCCL_HOSTID", format!("rank{rank}"))));
        command.args(plan.words());
        command
    };
    let size = plan.sizes.as_ref().unwrap_or(&backend.sizes)[0];
    let limit = Duration::from_secs(backend.seconds + plan.rounds.unwrap_or(0) as u64);
    let ending = Launcher::new(size).time_limit(limit).start(rank)?.wait();
    if !ending.success() {
        eprintln!("{ending}");
    }
    Ok(ending.success())
}
