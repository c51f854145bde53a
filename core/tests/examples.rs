//! The examples check their own results. Here they run as processes, as `plenum run` starts them.

use std::{
    env, io, os::unix::process::ExitStatusExt, path::PathBuf, process::Command, time::Duration,
};

use plenum::launch::{Ending, Launcher};

fn program(example: &str) -> PathBuf {
    let program = env::current_exe().unwrap().with_file_name("../examples").join(example);
    assert!(
        program.exists(),
        "a plain `cargo test` builds the examples; or use `cargo build --examples`"
    );
    program
}

/// How the job ended, and what its ranks printed.
fn run(example: &str, ranks: usize) -> (Ending, String) {
    let program = program(example);
    let (printed, output) = io::pipe().unwrap();
    let launcher = Launcher::new(ranks).keep_going(true).time_limit(Duration::from_secs(60));
    let job = launcher.start(move |_| {
        let mut command = Command::new(&program);
        command.stdout(output.try_clone().unwrap());
        command
    });
    (job.unwrap().wait(), io::read_to_string(printed).unwrap())
}

#[test]
fn conjugate_gradient_and_sample_sort_get_their_answers() {
    for (example, did) in [("conjugate_gradient", "solved"), ("sample_sort", "sorted")] {
        for ranks in [1, 2, 5] {
            let (ending, printed) = run(example, ranks);
            assert!(ending.success(), "{example}: {ending}");
            assert!(printed.starts_with(&format!("{ranks} ranks {did}")), "{printed}");
        }
    }
}

#[test]
fn a_main_that_returns_an_error_prints_its_message() {
    let ran = Command::new(program("sample_sort")).env("PMI_SIZE", "4").output().unwrap();
    let printed = String::from_utf8(ran.stderr).unwrap();
    assert!(printed.starts_with("Error: ") && printed.contains("offers no PMIx"), "{printed}");
    assert!(!printed.contains("Error(") && !printed.contains('"'), "{printed}");
}

#[test]
fn survivors_finish_without_the_killed_rank() {
    for ranks in [2, 4, 11] {
        let (mut ending, printed) = run("survivors", ranks);
        assert_eq!(ending.statuses.remove(1).signal(), Some(libc::SIGKILL));
        assert!(ending.statuses.iter().all(|status| status.success()), "{ending:?}");
        assert_eq!(printed.matches("goes on without rank 1\n").count(), ranks - 1, "{printed}");
        assert!(printed.contains(&format!("{} of {ranks} ranks finished", ranks - 1)), "{printed}");
    }
}
