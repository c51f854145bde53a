//! The real environment, the default file and the log, each in a process of its own.

use plenum_config::{Settings, library_dir, logging};
use std::{env, fs, path::Path, process::Command};

/// What the child processes run. `CHILD` says which kind of program it plays.
#[test]
#[ignore = "the other tests here run it"]
fn child() {
    struct Own;
    impl log::Log for Own {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            println!("own logger: {}", record.args());
        }
        fn flush(&self) {}
    }

    match env::var("CHILD").as_deref() {
        Ok("c") => logging::default_to_stdout(),
        Ok("own") => {
            log::set_logger(&Own).map(|()| log::set_max_level(log::LevelFilter::Info)).unwrap()
        }
        _ => {}
    }
    Settings::read(Some("OSHMEM"), None).unwrap();
    let settings = Settings::read(Some("OMPI"), None).unwrap();
    log::info!("an aside");
    logging::print("TRACE", format_args!("spin count {}.", settings.spin_count));
}

/// Runs `program` as [`child`] with only `variables` set. Gives its stdout and stderr.
fn run_as(program: &Path, variables: &[(&str, &str)]) -> (String, String) {
    let mut command = Command::new(program);
    command.args(["process::child", "--exact", "--ignored", "--nocapture"]).env_clear();
    let output = command.envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn run(variables: &[(&str, &str)]) -> (String, String) {
    run_as(&env::current_exe().unwrap(), variables)
}

const TYPO: (&str, &str) = ("UCC_SPIN_CONT", "1");
const WARNING: &str = "there is no setting UCC_SPIN_CONT (did you mean UCC_SPIN_COUNT?)";

#[test]
fn a_warning_comes_once_at_the_level_being_read() {
    let (_, log) = run(&[TYPO]);
    let [warning, _trace] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
    let [time, process, text] = warning.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    assert!(time.trim_matches(['[', ']']).parse::<f64>().unwrap() > 1e9);
    assert!(process.trim_end_matches(']').split_once(':').unwrap().1.parse::<u32>().is_ok());
    assert_eq!(text, format!("plenum WARN {WARNING}"));

    let (_, log) = run(&[TYPO, ("UCC_LOG_LEVEL", "error")]);
    assert!(!log.contains(WARNING) && log.contains("plenum TRACE spin count"), "{log}");
    assert!(run(&[("UCC_LOG_LEVEL", "Poll")]).1.contains("plenum INFO an aside"));
}

#[test]
fn the_log_goes_where_it_is_sent() {
    assert!(run(&[TYPO, ("CHILD", "c")]).0.contains(WARNING));
    assert!(run(&[TYPO, ("CHILD", "c"), ("UCC_LOG_FILE", "stderr")]).1.contains(WARNING));
    assert!(run(&[TYPO, ("UCC_LOG_FILE", "stdout")]).0.contains(WARNING));
    assert!(
        run(&[("CHILD", "own"), ("UCC_LOG_LEVEL", "error")]).0.contains("own logger: an aside")
    );

    let folder = tempfile::tempdir().unwrap();
    let inside = |name| format!("{}/{name}", folder.path().display());
    assert_eq!(run(&[TYPO, ("UCC_LOG_FILE", &inside("%h:%p"))]).1, "");
    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    let expected = format!("[{}] plenum WARN {WARNING}", file.file_name().display());
    assert!(fs::read_to_string(file.path()).unwrap().contains(&expected));

    let (_, log) = run(&[TYPO, ("UCC_LOG_FILE", &inside("no/such/folder"))]);
    assert!(log.contains("cannot open UCC_LOG_FILE") && log.contains(WARNING), "{log}");
}

#[test]
fn the_default_file_is_at_home_or_beside_the_library() {
    let program = env::current_exe().unwrap();
    assert_eq!(library_dir().as_deref(), program.parent());

    // A link, not a copy: a file still open for writing in a forked sibling could not be run.
    let tree = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let at = |name| tree.path().join(name).into_os_string().into_string().unwrap();
    for (folder, count) in [("share", 1), ("home", 2), ("lib", 3)] {
        fs::create_dir(at(folder)).unwrap();
        fs::write(at(folder) + "/ucc.conf", format!("UCC_SPIN_COUNT={count}")).unwrap();
    }
    fs::hard_link(program, at("lib/program")).unwrap();
    for (home, file, count) in [
        ("nowhere", "auto", 1),
        ("home", "auto", 2),
        ("home", &at("lib/ucc.conf"), 3),
        ("home", "", 2000),
        ("home", "missing", 2000),
    ] {
        let variables = [("HOME", &*at(home)), ("UCC_CONFIG_FILE", file)];
        let (_, log) = run_as(at("lib/program").as_ref(), &variables);
        assert!(log.contains(&format!("spin count {count}.")), "{variables:?}: {log}");
        assert_eq!(log.contains("WARN"), file == "missing", "{log}");
    }
}
