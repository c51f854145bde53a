//! Hard places. In each a job works, falls back on all ranks alike, or fails with the cause.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use plenum_faults::{Ended, Running, Transport};
use plenum_tests::left_out;

use crate::{
    OWN_PIDS, assert_dev_shm_is_empty, assert_says, on_each_transport, private_dev_shm, rank,
    start, start_with,
};

/// Random collectives, checked against the oracle.
const WORK: &[&str] = &["soak", "0", "none"];

const NO_DEV_SHM: &[&str] =
    &["unshare", "--mount", "sh", "-c", r#"mount -t tmpfs none /dev && exec "$@""#, "sh"];

/// Runs ranks that may use the transports `allowed`.
fn work(ranks: usize, wrapper: &[&str], allowed: &str) -> Ended {
    let confined = |_| {
        let mut rank = rank(Transport::UcxTcp, wrapper, WORK);
        rank.env("UCC_TLS", allowed);
        rank
    };
    Running::start(ranks, confined).wait()
}

#[track_caller]
fn assert_worked_on(ended: &Ended, transport: &str) {
    ended.assert_ready_on(transport);
    ended.assert_finished(ended.pids.len());
}

#[track_caller]
fn assert_refused_alike(ended: &Ended, cause: &[&str]) {
    let errors = ended.after("failed NoResource");
    assert_eq!(errors.len(), ended.pids.len(), "{}", ended.log);
    assert!(errors.iter().all(|error| *error == errors[0]), "{}", ended.log);
    assert_says(errors[0], cause);
}

/// Where shared memory is impossible for `cause`, ranks fail, or use UCX after one warning.
fn assert_no_shared_memory(wrapper: &[&str], cause: &[&str]) {
    assert_refused_alike(&work(3, wrapper, "self,shm"), cause);
    if Transport::all().contains(&Transport::UcxTcp) {
        let ended = work(3, wrapper, "all");
        assert_worked_on(&ended, "ucp");
        let [warning] = ended.complaints()[..] else { panic!("not one warning:\n{}", ended.log) };
        assert_says(warning, &[&["going on without shm"], cause].concat());
    }
}

#[test]
fn a_dev_shm_of_64_mb() {
    if private_dev_shm(c"size=64m") {
        for transport in Transport::all() {
            assert_worked_on(&start(transport, 4, WORK).wait(), transport.name());
        }
        // Only in separate PID namespaces does Plenum need it, and 16 ranks need the most each.
        assert_worked_on(&work(16, OWN_PIDS, "all"), "shm");
        assert_dev_shm_is_empty();
    }
}

#[test]
fn a_full_dev_shm() {
    if private_dev_shm(c"size=512k") {
        assert_worked_on(&work(3, &[], "all"), "shm");
        assert_no_shared_memory(OWN_PIDS, &["in /dev/shm: No space left"]);
        assert_dev_shm_is_empty();
    }
}

#[test]
fn no_dev_shm() {
    if private_dev_shm(c"") {
        assert_worked_on(&work(3, NO_DEV_SHM, "all"), "shm");
        assert_no_shared_memory(&[NO_DEV_SHM, OWN_PIDS].concat(), &["in /dev/shm: No such file"]);
    }
}

#[test]
fn process_vm_readv_is_denied() {
    on_each_transport(|transport| {
        assert_worked_on(&start(transport, 3, &["without-process-vm"]).wait(), transport.name());
    });
}

#[test]
fn the_standard_descriptors_are_closed() {
    on_each_transport(|transport| {
        let logs = tempfile::tempdir().unwrap();
        let ended = Running::start(3, |_| {
            let mut rank = rank(transport, &[], &["without-standard-descriptors"]);
            rank.env("UCC_LOG_FILE", logs.path().join("%p"));
            rank
        });
        let ended = ended.wait();
        assert_worked_on(&ended, transport.name());
        // UCX accepts connections at any time, so the numbers stay reserved while it is in use.
        let taken = if transport == Transport::Shm { "[]" } else { "[0, 1, 2]" };
        assert_eq!(ended.after("taken"), [taken; 3]);
    });
}

#[test]
fn one_rank_has_few_descriptors() {
    on_each_transport(|transport| {
        for limit in [5, 6, 7, 9, 12, 16, 24, 64] {
            let wrapper = ["prlimit", &format!("--nofile={limit}")];
            let limited = |number| rank(transport, if number == 1 { &wrapper } else { &[] }, WORK);
            let ended = Running::start(3, limited).wait();
            if limit == 64 || ended.after("failed").is_empty() {
                assert_worked_on(&ended, transport.name());
            } else {
                assert_refused_alike(&ended, &["rank 1", "Too many open files"]);
            }
        }
    });
}

#[test]
fn more_ranks_than_shared_memory_has_chunks_for() {
    for crowded in ["no", "yes"] {
        let ended = start_with(
            Transport::Shm,
            12,
            WORK,
            &[("UCC_CROWDED", crowded), ("UCC_SPIN_COUNT", "0")],
        );
        assert_worked_on(&ended.wait(), "shm");
    }
}

#[test]
fn a_limit_on_the_address_space_or_on_file_sizes() {
    if private_dev_shm(c"size=1g") {
        // The second is what `ulimit -v 5000000` sets.
        for (bytes, mib) in [("--as=500000000", "100"), ("--as=5120000000", "1000")] {
            let limited = |_| rank(Transport::Shm, &["prlimit", bytes], &["allocate", mib]);
            assert_worked_on(&Running::start(8, limited).wait(), "shm");
        }
        // This has room for a rank's own arena, but not for its peers'. Nor has it room for the 64 MiB
        // that glibc's `malloc` would reserve for each of the test's threads.
        let tight = ["env", "MALLOC_ARENA_MAX=1", "prlimit", "--as=100000000"];
        assert_worked_on(&work(8, &tight, "all"), "shm");
        assert_worked_on(&work(8, &["prlimit", "--fsize=5000000"], "all"), "shm");
    }
}

#[test]
fn a_caller_that_locks_all_its_memory() {
    // SAFETY: it only reads this process's user.
    if unsafe { libc::geteuid() } != 0 {
        return left_out("locking more than a few MiB needs root");
    }
    // A rank's figure counts its peers' pages too, so it shows whether each peer costs more than it must.
    for (ranks, most_mib) in [(2, 24), (24, 206)] {
        let ended = start(Transport::Shm, ranks, &["lock-memory"]).wait();
        assert_worked_on(&ended, "shm");
        let resident = ended.after("shared KiB");
        assert_eq!(resident.len(), ranks);
        assert!(
            resident.iter().all(|kib| kib.parse::<u32>().unwrap() < most_mib << 10),
            "{resident:?}"
        );
    }
}

/// Such ranks may not open each other's files through `/proc`.
#[test]
fn ranks_in_user_namespaces_of_their_own() {
    for (size, is_small) in [(c"size=256m", false), (c"size=16m", true)] {
        if !private_dev_shm(size) {
            return;
        }
        let run = |backing| {
            let confined = |_| {
                let mut rank =
                    rank(Transport::Shm, &["unshare", "--map-root-user"], &["wide-element"]);
                rank.env("UCC_SUMMARY", "y").env("UCC_TL_SHM_BACKING", backing);
                rank
            };
            Running::start(4, confined).wait()
        };
        assert_refused_alike(&run("memfd"), &["/proc", "Permission denied"]);
        let ended = run("auto");
        ended.assert_ready_on("shm");
        assert_eq!(ended.log.contains("SUMMARY shared memory is a small segment"), is_small);
        if is_small {
            assert_says(&ended.log, &["exceeds the chunk size, 32768"]);
        } else {
            ended.assert_finished(4);
        }
        assert_dev_shm_is_empty();
    }
}

#[test]
fn a_cpu_quota() {
    let made = [("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"), ("/sys/fs/cgroup", "cpu.max")]
        .into_iter()
        .filter(|(tree, _)| Path::new(tree).join("cgroup.procs").exists())
        .find_map(|(tree, limit)| {
            let group = tempfile::Builder::new().prefix("plenum").tempdir_in(tree).ok()?.keep();
            let limited = fs::write(group.join(limit), "50000").is_ok();
            limited.then(|| group.clone()).or_else(|| fs::remove_dir(&group).ok().and(None))
        });
    let Some(group) = made else {
        return left_out("no control group with a CPU quota can be made");
    };
    let enter = format!(r#"echo $$ > {}/cgroup.procs && exec "$@""#, group.display());
    let limited = |_| rank(Transport::Shm, &["sh", "-c", &enter, "sh"], &["under-quota"]);
    let ended = std::panic::catch_unwind(|| Running::start(2, limited).wait());
    fs::remove_dir(group).unwrap();
    let ended = ended.unwrap();
    assert_eq!(ended.after("quota"), ["Some(0.5)"; 2]);
    assert_worked_on(&ended, "shm");
}

#[test]
fn a_caller_that_forks() {
    on_each_transport(|transport| {
        let ended = start(transport, 3, &["fork"]).wait();
        assert_worked_on(&ended, transport.name());
        let refusals = ended.after("child ");
        assert_eq!(refusals.len(), 3, "{}", ended.log);
        refusals.iter().for_each(|refusal| assert_says(refusal, &["forked process"]));
    });
}

#[test]
fn two_jobs_at_once() {
    on_each_transport(|transport| {
        for job in [start(transport, 3, WORK), start(transport, 3, WORK)] {
            assert_worked_on(&job.wait(), transport.name());
        }
    });
}

#[test]
fn another_user_cannot_read_a_ranks_memory() {
    // SAFETY: it only reads this process's user.
    if unsafe { libc::geteuid() } != 0 {
        return left_out("becoming another user needs root");
    }
    for backing in ["memfd", "named"] {
        // A job with a victim goes on until that is killed.
        let job =
            start_with(Transport::Shm, 2, &["soak", "0", "0"], &[("UCC_TL_SHM_BACKING", backing)]);
        job.await_text("ready", 2);
        let descriptors = fs::read_dir(format!("/proc/{}/fd", job.pids[0])).unwrap().flatten();
        let is_ours = |path: &Path| {
            let target = fs::read_link(path).unwrap_or_default().display().to_string();
            target.starts_with("/memfd:plenum") || target.starts_with("/dev/shm/plenum")
        };
        let files: Vec<_> = descriptors.map(|fd| fd.path()).filter(|path| is_ours(path)).collect();
        assert!(files.len() >= 2, "there is an arena and a flight recorder: {files:?}");
        for file in files {
            let can_read = |user| {
                let mut head = Command::new("head");
                head.arg("-c1")
                    .arg(&file)
                    .uid(user)
                    .gid(user)
                    .current_dir("/")
                    .stdin(Stdio::null());
                head.output().unwrap().status.success()
            };
            assert!(can_read(0) && !can_read(65534), "{file:?}");
            let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(&file).unwrap());
            assert_eq!(mode & 0o777, 0o600, "{file:?}");
        }
    }
}
