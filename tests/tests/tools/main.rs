//! The installed tools, run from a shell as a user would.

mod info;
mod launch;
mod perftest;
mod released;
mod run;
mod status;
mod text;
mod tune;

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
    sync::MutexGuard,
};

use plenum_tests::{Install, can_make_hosts, in_repository, the_cores};
use serde_json::Value;
use tempfile::TempDir;

/// An empty working folder and home, with the tools on the `PATH`.
struct Shell {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
    _cores: MutexGuard<'static, ()>,
}

struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Shell {
    fn new() -> Option<Self> {
        let prefix = Install::plenum()?.prefix.display().to_string();
        let path = format!("{prefix}/bin:{}", env::var("PATH").unwrap());
        let variables = vec![("PATH", path), ("PREFIX", prefix)];
        Some(Self { folder: TempDir::new().unwrap(), variables, _cores: the_cores() })
    }

    /// With Open MPI 5 on the `PATH`, and the script that makes hosts in `ON_HOSTS`.
    fn with_open_mpi() -> Option<Self> {
        let (mut shell, prefix) = (Self::new()?, Install::reference()?.prefix);
        shell.put_on_path(&prefix.join("bin"));
        shell.variables.push(("OPEN_MPI", prefix.display().to_string()));
        shell
            .variables
            .push(("ON_HOSTS", in_repository("benches/yardstick/on-hosts").display().to_string()));
        Some(shell)
    }

    /// Puts `folder` after the tools, since an MPI's may hold the reference's `ucc_info`.
    fn put_on_path(&mut self, folder: &Path) {
        let path = &mut self.variables[0].1;
        *path = path.replacen(':', &format!(":{}:", folder.display()), 1);
    }

    fn with_hosts() -> Option<Self> {
        Self::with_open_mpi().filter(|_| can_make_hosts())
    }

    fn run(&self, script: &str) -> Ran {
        let mut command = Command::new("timeout");
        command.args(["-k", "2", "120", "bash", "-o", "pipefail", "-c", script]);
        command.current_dir(&self.folder).env("HOME", self.folder.path());
        command.env_remove("XDG_CACHE_HOME");
        for name in ["OMPI", "PRTE"] {
            command.env(format!("{name}_ALLOW_RUN_AS_ROOT"), "1");
            command.env(format!("{name}_ALLOW_RUN_AS_ROOT_CONFIRM"), "1");
        }
        // Ranks that yield get through these tests quickly on a busy machine too.
        command.envs([("UCC_CROWDED", "yes"), ("UCX_NET_DEVICES", "lo"), ("OMPI_CC", "cc")]);
        command.envs([
            ("OMPI_MCA_btl", "self,sm"),
            ("OMPI_MCA_pml", "ob1"),
            ("OMPI_MCA_osc", "sm"),
        ]);
        let output = command.envs(self.variables.clone()).stdin(Stdio::null()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            status: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    /// What a script that must succeed prints on stdout.
    #[track_caller]
    fn out(&self, script: &str) -> String {
        let Ran { status, out, err } = self.run(script);
        assert_eq!(status, 0, "{script}\n{out}{err}");
        out
    }

    /// The rows of a `perftest` command line.
    #[track_caller]
    fn rows(&self, perftest: &str) -> Vec<Value> {
        self.out(&format!("rm -f rows.json; {perftest} --json rows.json"));
        let run: Value = serde_json::from_str(&self.read("rows.json")).unwrap();
        assert_eq!(run["version"], 1);
        run["rows"].as_array().unwrap().clone()
    }

    /// Asserts that a script fails with `status`, and says why in one line that has `words`.
    #[track_caller]
    fn refuses(&self, script: &str, status: i32, words: &str) {
        let ran = self.run(script);
        assert_eq!((ran.status, ran.err.lines().count()), (status, 1), "{script}\n{}", ran.err);
        assert!(ran.err.contains(words), "{script}\n{}", ran.err);
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.folder.path().join(file), text).unwrap();
    }
}

/// Asserts that some line of `text` has `words` side by side, whatever the spaces between them.
#[track_caller]
fn assert_shows(text: &str, words: &str) {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.lines().any(|line| squeezed(line).contains(words)), "no {words:?} in\n{text}");
}

#[test]
fn every_command_has_help_with_examples_a_man_page_and_completions() {
    let Some(shell) = Shell::new() else { return };
    let completions = shell.out("cat $PREFIX/share/bash-completion/completions/plenum");
    for command in ["perftest", "compare", "info", "tune", "run", "status"] {
        assert_shows(&shell.out(&format!("plenum {command} --help")), "Example");
        assert_shows(
            &shell.out(&format!("cat $PREFIX/share/man/man1/plenum-{command}.1")),
            ".SH OPTIONS",
        );
        assert!(completions.contains(&format!("plenum,{command})")), "{command}");
    }
    let complete = "source $PREFIX/share/bash-completion/completions/ucc_perftest; \
        COMP_WORDS=(ucc_perftest -c allr); COMP_CWORD=2; _ucc_perftest ucc_perftest allr -c; echo ${COMPREPLY[*]}";
    assert_eq!(shell.out(complete), "allreduce\n");
}

#[test]
fn an_unknown_command_or_flag_gets_a_list_of_the_known_ones() {
    let Some(shell) = Shell::new() else { return };
    shell.refuses("plenum tune --bogus", 2, "the flags are --output, --max-size, --ranks");
    shell.refuses("ucc_perftest -Z", 2, "the flags are --collective, ");
    shell.refuses("plenum bogus", 2, "the commands are perftest, compare, info, tune, run, status");
}
