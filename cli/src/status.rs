//! `plenum status`: what the ranks on this host are doing, read from outside.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
};

use anyhow::{Result, bail, ensure};
use plenum::flight_recorder::{Page, Record, State, Wait};
use plenum_config::{host_name, printable};
use serde::Serialize;

use crate::{
    output::{counted, print_data, say, table},
    values::within,
};

const EXAMPLES: &str = "\
Examples:
  plenum status                 all of your jobs on this host
  plenum status 4711 --json     the job of a rank, or of the mpirun above it";

/// Show what each rank of a running or hung job is doing, and who waits for whom
///
/// It reads a record that every rank keeps, and neither stops nor disturbs the job. It sees the
/// ranks on this host that belong to you.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// A rank of the job, or its launcher [default: every job]
    pid: Option<u32>,
    /// How many finished calls to show for each rank
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = within(0..=64))]
    recent: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Job {
    id: String,
    size: u32,
    ranks: Vec<Rank>,
}

#[derive(Serialize)]
struct Rank {
    rank: u32,
    pid: u32,
    stopped: bool,
    /// Those in flight, then the latest of the others.
    calls: Vec<Call>,
}

#[derive(Serialize)]
struct Call {
    call: String,
    team: u32,
    /// As messages call it, which tells the parts of a split apart.
    team_name: String,
    /// What the program calls its communicator.
    communicator: Option<String>,
    number: Option<u64>,
    state: &'static str,
    waited_s: Option<f64>,
    waits_for: Vec<Awaited>,
}

/// A member of the call's team.
#[derive(Serialize)]
struct Awaited {
    /// In the team.
    rank: u32,
    /// `None` for a member of another job.
    job_rank: Option<u32>,
    #[serde(skip)]
    name: String,
    host: String,
    pid: u32,
}

impl Awaited {
    fn of(wait: &Wait) -> Self {
        let (rank, job_rank) = (wait.rank, wait.job_rank());
        let name = match job_rank {
            _ if wait.call.team.is_whole_job() => format!("rank {rank}"),
            Some(in_job) => format!("rank {in_job} (team rank {rank})"),
            None => format!("a rank of another job (team rank {rank})"),
        };
        Self { rank, job_rank, name, host: wait.host(), pid: wait.pid }
    }
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    if let Some(pid) = flags.pid {
        match Page::of_process(pid).map_err(|cause| cause.kind()) {
            Err(ErrorKind::NotFound) => bail!("there is no process {pid}"),
            Err(_) => bail!("process {pid} is not yours to look into"),
            Ok(_) => {}
        }
    }
    let mut jobs = jobs(flags.recent)?;
    if let Some(pid) = flags.pid {
        let parent = |pid: &u32| field(*pid, "PPid:")?.parse().ok();
        let is_under =
            |rank: &Rank| std::iter::successors(Some(rank.pid), parent).any(|above| above == pid);
        jobs.retain(|job| job.ranks.iter().any(is_under));
        ensure!(!jobs.is_empty(), "neither process {pid} nor any below it has a Plenum context");
    }
    if flags.json {
        let document = serde_json::json!({ "format": "plenum-status", "version": 1, "jobs": jobs });
        print_data(&format!("{document:#}"))?;
    } else if jobs.is_empty() {
        say!("None of your processes on this host has a Plenum context.")?;
    } else {
        say!("{}", jobs.iter().map(describe).collect::<Vec<_>>().join("\n\n"))?;
    }
    Ok(())
}

fn field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().into())
}

fn jobs(recent: usize) -> Result<Vec<Job>> {
    let pids = fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut jobs = BTreeMap::new();
    for pid in pids {
        for page in Page::of_process(pid).unwrap_or_default() {
            let new = || Job { id: format!("{:016x}", page.job), size: page.size, ranks: vec![] };
            let ranks = &mut jobs.entry(page.job).or_insert_with(new).ranks;
            // A rank's forked children hold its flight recorder too, and come after it.
            if let Err(place) = ranks.binary_search_by_key(&page.rank, |rank| rank.rank) {
                ranks.insert(place, read_rank(pid, &page, recent));
            }
        }
    }
    Ok(jobs.into_values().collect())
}

fn read_rank(pid: u32, page: &Page, recent: usize) -> Rank {
    let is_same = |a: &Record, b: &Record| {
        (a.team, a.number(), a.signature) == (b.team, b.number(), b.signature)
    };
    let (mut running, ended): (Vec<_>, Vec<_>) =
        page.recent().into_iter().partition(|record| record.state() == State::Running);
    // A call may have waited for so long that later ones have taken its entry.
    for wait in page.waits() {
        if !running.iter().any(|record| is_same(record, &wait.call)) {
            running.push(wait.call);
        }
    }
    let call = |record: &Record| {
        let waits = || {
            page.waits()
                .filter(|wait| record.state() == State::Running && is_same(&wait.call, record))
        };
        Call {
            call: record.signature.to_string(),
            team: record.team.id,
            team_name: record.team.to_string(),
            communicator: page.team_name(record),
            number: record.number(),
            state: match record.state() {
                State::Running => "running",
                State::Done => "done",
                State::Failed => "failed",
            },
            waited_s: waits().map(|wait| wait.duration().as_secs_f64()).reduce(f64::max),
            waits_for: waits().map(Awaited::of).collect(),
        }
    };
    Rank {
        rank: page.rank,
        pid,
        stopped: field(pid, "State:").is_some_and(|state| state.starts_with(['T', 't'])),
        calls: running.iter().chain(ended.iter().take(recent)).map(call).collect(),
    }
}

fn describe(job: &Job) -> String {
    let mut rows = Vec::new();
    for rank in &job.ranks {
        let mut who = [rank.rank.to_string(), rank.pid.to_string()];
        if rank.calls.is_empty() {
            let [rank, pid] = who;
            rows.push([rank, pid, "".into(), "".into(), "none".into(), "".into(), "".into()]);
            continue;
        }
        for call in &rank.calls {
            let [rank, pid] = std::mem::take(&mut who);
            let awaited: Vec<_> = call.waits_for.iter().map(|other| &*other.name).collect();
            let wait = call.waited_s.map(|time| format!("{}, for {time:.1} s", awaited.join(", ")));
            let number = call.number.map_or("-".into(), |number| number.to_string());
            let name = call.communicator.as_deref().map(|name| format!(" ({})", printable(name)));
            let (team, state) =
                (call.team_name.clone() + &name.unwrap_or_default(), call.state.into());
            let (call, wait) = (call.call.clone(), wait.unwrap_or_default());
            rows.push([rank, pid, team, number, call, state, wait]);
        }
    }
    let (size, visible) = (counted(job.size as usize, "rank"), job.ranks.len());
    let title = format!("Job {}: {size}, {visible} visible here", job.id);
    let table =
        table([">Rank", ">PID", ">Team", ">Call", "Collective", "State", "Waits for"], rows);
    [title, table].into_iter().chain(culprits(job)).collect::<Vec<_>>().join("\n")
}

/// A sentence on each process that others wait for, and that is not itself waiting for another.
fn culprits(job: &Job) -> Vec<String> {
    let this_host = host_name();
    let awaited = job.ranks.iter().flat_map(|rank| &rank.calls).flat_map(|call| &call.waits_for);
    let awaited: BTreeSet<_> =
        awaited.map(|other| (other.job_rank, &other.host, other.pid)).collect();
    let explain = |(job_rank, host, pid): (Option<u32>, &String, u32)| {
        let Some(rank) = job.ranks.iter().find(|rank| rank.pid == pid && *host == this_host) else {
            let name =
                job_rank.map_or("a rank of another job".into(), |rank| format!("rank {rank}"));
            return Some(format!(
                "Waited for: {name} (host {host}, pid {pid}), which is not visible from here."
            ));
        };
        let state = match rank.calls.first() {
            _ if rank.stopped => "is stopped",
            Some(_) if rank.calls.iter().any(|call| call.waited_s.is_some()) => return None,
            Some(call) if call.state == "running" => "has posted a call but is not driving it",
            _ => "is in no collective",
        };
        Some(format!("Waited for: rank {} (pid {}), which {state}.", rank.rank, rank.pid))
    };
    awaited.into_iter().filter_map(explain).collect()
}
