//! `plenum run` and the modulefile, with each MPI's launcher.

use plenum_tests::{Install, can_make_hosts, has_program, in_repository};
use serde_json::Value;

use crate::{Shell, assert_shows};

const ON_PLENUM: &str = "plenum TRACE allreduce bytes=4";
const UNUSED: &str = "no rank used Plenum";
/// A rank that prints the file names in its `LD_PRELOAD`, and two variables.
const SHOW: &str = r#"#!/bin/sh
echo "$(echo "$LD_PRELOAD" | sed 's|/[^:]*/||g') $UCC_STALL_TIME ${PLENUM_RUN_REPORT:+report}""#;
const OURS: &str = "libplenum_mpi.so:libucc.so.1";
/// Starts a command on another host with none of the caller's variables, as ssh does.
const SSH: &str = r#"#!/bin/sh
exec env -i PATH="$PATH" HOME="$HOME" "$ON_HOSTS" --agent "$@""#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich,
    Intel,
}

/// A shell whose `mpirun` is that of `mpi`. It has the ranks `./show`, and `./sum` for that MPI.
fn shell_with(mpi: Mpi) -> Option<Shell> {
    let mut shell = Shell::new()?;
    let compiler = if mpi == Mpi::OpenMpi4 {
        (has_program("mpirun.openmpi") && has_program("mpicc.openmpi")).then_some(())?;
        shell.out("mkdir bin; ln -s $(command -v mpirun.openmpi) bin/mpirun");
        shell.put_on_path(&shell.folder.path().join("bin"));
        "mpicc.openmpi sum.c".into()
    } else {
        // Intel MPI runs programs that were built for MPICH.
        let [built, run] = match mpi {
            Mpi::Mpich => ["mpich"; 2],
            Mpi::Intel => ["mpich", "impi"],
            _ => ["ompi"; 2],
        };
        let (built, run) = (Install::peer(built)?, Install::peer(run)?);
        shell.put_on_path(&run.join("bin"));
        if mpi == Mpi::Intel {
            shell.variables.push(("LD_LIBRARY_PATH", run.join("lib").display().to_string()));
            shell.variables.push(("I_MPI_ROOT", run.display().to_string()));
        }
        let built = built.display();
        format!(
            "cc sum.c -I{built}/include -L{built}/lib -Wl,-rpath,{built}/lib,--enable-new-dtags -lmpi"
        )
    };
    let variables = [
        ("HYDRA_IFACE", "lo"),
        ("I_MPI_HYDRA_IFACE", "lo"),
        ("I_MPI_FABRICS", "shm"),
        ("I_MPI_PIN", "0"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        ("UCC_COLL_TRACE", "info"),
        ("UCC_GPU", "no"),
        ("UCC_STALL_TIME", "77s"),
    ];
    shell.variables.extend(variables.map(|(name, value)| (name, value.into())));
    shell.write("show", SHOW);
    let source = in_repository("tests/tests/tools/sum.c");
    shell.out(&format!("chmod +x show; cp {} .; {compiler} -o sum", source.display()));
    Some(shell)
}

/// Runs a job that must succeed on Plenum, with no complaint. Gives its stderr.
#[track_caller]
fn assert_on_plenum(shell: &Shell, job: &str) -> String {
    let ran = shell.run(job);
    assert!(ran.status == 0 && ran.err.contains(ON_PLENUM), "{job}\n{}{}", ran.out, ran.err);
    assert!(!ran.err.contains(UNUSED) && !ran.err.contains("WARN"), "{job}\n{}", ran.err);
    ran.err
}

#[test]
fn each_mpi_runs_on_the_layer_and_info_names_it() {
    for (mpi, name, flag) in [
        (Mpi::OpenMpi4, "(Open MPI) 4.", "-x"),
        (Mpi::OpenMpi5, "(Open MPI) 5.", "-x"),
        (Mpi::Mpich, "Hydra", "-genv"),
        (Mpi::Intel, "Intel(R) MPI", "-genv"),
    ] {
        let Some(shell) = shell_with(mpi) else { continue };
        assert_on_plenum(&shell, "plenum run -- mpirun -n 1 ./sum : -n 1 ./sum");
        assert_eq!(shell.out("ls -A .cache/plenum"), "", "the report was left behind");
        let info = shell.out("plenum info | head -n 5; true");
        assert_shows(&info, "/lib/libplenum_mpi.so");
        assert_shows(&info, name);
        assert_shows(&info, &format!("(--via mpi), preloaded with {flag}"));
    }
}

#[test]
fn hydras_flags_neither_drop_the_preload_nor_lose_the_users() {
    for mpi in [Mpi::Mpich, Mpi::Intel] {
        let Some(shell) = shell_with(mpi) else { continue };
        for (flags, theirs) in [
            ("-genvnone", ""),
            ("-genvlist PATH", ""),
            ("-envlist PATH", ""),
            ("-genv LD_PRELOAD libm.so.6", ":libm.so.6"),
            ("-genv LD_PRELOAD=libm.so.6", ":libm.so.6"),
            ("-n 1 ./show : -env LD_PRELOAD libm.so.6", ":libm.so.6"),
        ] {
            let shown = shell.out(&format!("plenum run -- mpiexec {flags} -n 1 ./show"));
            assert_shows(&shown, &format!("{OURS}{theirs} 77s report"));
            assert!(shown.lines().all(|line| line.starts_with(OURS)), "{mpi:?} {flags}: {shown}");
        }
        shell.refuses("plenum run --via ucc -- mpiexec -n 1 ./sum", 1, "Use --via mpi");
    }
}

/// This `srun` is a stand-in: it applies `--export` as Slurm's manual describes, and starts one task.
#[test]
fn srun_exports_the_preload_whatever_its_list() {
    let Some(shell) = Shell::new() else { return };
    shell.write("show", SHOW);
    shell.write(
        "srun",
        r#"#!/bin/bash
        list=${SLURM_EXPORT_ENV:-ALL} set=(-i)
        case $1 in --export=*) list=${1#*=}; shift ;; --export) list=$2; shift 2 ;; esac
        for item in ${list//,/ }; do
            case $item in ALL) set=() ;; NONE) ;; *=*) set+=("$item") ;; *) set+=("$item=${!item}") ;; esac
        done
        exec env "${set[@]}" "$@""#,
    );
    shell.out("chmod +x show srun");
    for (job, theirs) in [
        ("plenum run -- ./srun", ""),
        ("plenum run -- ./srun --export=NONE", ""),
        ("plenum run -- ./srun --export HOME,LD_PRELOAD=libm.so.6", ":libm.so.6"),
        ("plenum run -- ./srun --export=ALL,LD_PRELOAD=libm.so.6", ":libm.so.6"),
        ("SLURM_EXPORT_ENV=NONE plenum run -- env ./srun", ""),
    ] {
        let shown = shell.out(&format!("UCC_STALL_TIME=77s {job} ./show"));
        assert_eq!(shown, format!("{OURS}{theirs} 77s report\n"), "{job}");
    }
}

/// As [`shell_with`], where `./on-hosts COMMAND` has two hosts that Open MPI reaches as if by ssh.
fn shell_with_hosts(mpi: Mpi) -> Option<Shell> {
    let shell = shell_with(mpi).filter(|_| can_make_hosts())?;
    shell.write("ssh-stand-in", SSH);
    shell.write(
        "on-hosts",
        &format!(
            r#"#!/bin/sh
            export ON_HOSTS={} PRTE_MCA_plm_ssh_agent=$PWD/ssh-stand-in OMPI_MCA_plm_rsh_agent=$PWD/ssh-stand-in
            export OMPI_MCA_plm_rsh_no_tree_spawn=1 OMPI_MCA_if_base_do_not_resolve=1
            exec $ON_HOSTS 1,1 --launcher env OMPI_MCA_btl=self,tcp "$@""#,
            in_repository("benches/yardstick/on-hosts").display()
        ),
    );
    shell.out("chmod +x ssh-stand-in on-hosts");
    Some(shell)
}

#[test]
fn open_mpi_reaches_remote_ranks_from_the_command_line_and_from_a_job_script() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let Some(shell) = shell_with_hosts(mpi) else { continue };
        let mpirun = "mpirun --host host0,host1 -n 2";
        assert_eq!(shell.out(&format!("./on-hosts {mpirun} ./show")), "  \n  \n");
        shell.write("job", &format!("{mpirun} -x HOME sh -c './show; exec ./sum'"));
        let show = format!("{mpirun} show");
        let site_list =
            "mkdir -p .openmpi; echo mca_base_env_list=HOME > .openmpi/mca-params.conf;";
        for (before, job) in [("", &*show), ("", "sh job"), (site_list, &show)] {
            let ran = shell.run(&format!("{before} ./on-hosts plenum run -- {job}"));
            assert_eq!(
                ran.out,
                format!("{OURS} 77s report\n").repeat(2),
                "{mpi:?} {job}: {}",
                ran.err
            );
            assert_eq!((ran.status, ran.err.contains(UNUSED)), (0, job != "sh job"), "{}", ran.err);
        }
    }
}

#[test]
fn the_modulefile_turns_the_layer_on_for_remote_ranks_and_one_job_can_turn_it_off() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let Some(shell) = shell_with_hosts(mpi).filter(|_| has_program("modulecmd")) else {
            continue;
        };
        // A site links the file into its own tree of modules.
        shell.out("mkdir modules; ln -s $PREFIX/share/modulefiles/plenum-mpi modules");
        let module =
            |verb| format!("eval \"$(MODULEPATH=$PWD/modules modulecmd sh {verb} plenum-mpi)\"");
        let (load, job) = (
            module("load"),
            "./on-hosts mpirun --host host0:2,host1 -n 3 -x UCC_COLL_TRACE -x UCC_LOG_LEVEL ./sum",
        );
        let traced = format!("{load}; OMPI_UCC_GPU=no OMPI_UCC_CROWDED=yes");
        assert_on_plenum(&shell, &format!("{traced} UCC_LOG_LEVEL=warn {job}"));
        let off = shell.run(&format!("{traced} UCC_LOG_LEVEL=info OMPI_UCC_MPI_LAYER=no {job}"));
        assert_shows(&off.err, "the MPI layer stands aside");
        assert!(off.status == 0 && !off.err.contains(ON_PLENUM), "{}", off.err);
        let left = shell.out(&format!("{load}; {}; env", module("unload")));
        assert!(!["LD_PRELOAD", "fork_agent", "pmdl"].iter().any(|it| left.contains(it)), "{left}");
    }
}

#[test]
fn only_the_route_through_ucc_switches_open_mpis_component_on() {
    let Some(shell) = Shell::new() else { return };
    let show = "sh -c 'echo $OMPI_MCA_coll_ucc_enable,$OMPI_MCA_scoll_ucc_enable; ./show'";
    shell.write("show", SHOW);
    shell.out("chmod +x show");
    for (flags, expected) in [
        ("", format!(",1\n{OURS}  report\n")),
        ("--via ucc", "1,1\nlibucc.so.1  report\n".into()),
        ("--library $PREFIX/lib/libucc.so", "1,1\nlibucc.so.1  report\n".into()),
    ] {
        let job = format!("LD_PRELOAD=$PREFIX/lib/libplenum_mpi.so plenum run {flags} -- {show}");
        assert_eq!(shell.out(&job), expected);
    }
}

#[test]
fn check_and_json_reach_the_layer_and_are_refused_where_they_cannot() {
    let Some(shell) = shell_with(Mpi::Mpich) else { return };
    let job =
        "mkdir -p away; plenum run --check --json jobs.json -- mpiexec -wdir away -n 2 $PWD/sum";
    assert_shows(&assert_on_plenum(&shell, job), "SUMMARY");
    assert_on_plenum(&shell, &job.replace("--check", ""));
    let jobs = shell.read("jobs.json");
    let jobs: Vec<Value> = jobs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        jobs.len() == 2 && jobs.iter().all(|it| it.to_string().contains("allreduce")),
        "{jobs:?}"
    );

    shell.refuses(
        "plenum run --json missing/file -- touch started",
        1,
        "cannot write missing/file",
    );
    shell.refuses("plenum run --check --via ucc -- touch started", 2, "need the MPI layer");
    shell.refuses("plenum run --json file --ranks 2 -- touch started", 2, "cannot be used with");
    shell.refuses("plenum run --via mpi --library x -- touch started", 2, "cannot go with");
    assert!(!shell.folder.path().join("started").exists());
}

#[test]
fn a_job_that_does_not_use_plenum_says_so() {
    let Some(shell) = shell_with(Mpi::Mpich) else { return };
    shell.refuses("plenum run -- mpiexec -n 2 env -u LD_PRELOAD ./sum", 0, UNUSED);
    shell.refuses("plenum run -- sh -c 'exit 3'", 3, "may have failed before MPI_Init");
    shell.refuses("HOME=/dev/null TMPDIR=$PWD plenum run -- true", 0, UNUSED);
    shell.refuses("UCC_MPI_LAYER=no plenum run -- mpiexec -n 2 ./sum", 0, "stands aside");
    assert_on_plenum(&shell, "mpiexec -n 2 plenum run -- ./sum");
    assert_on_plenum(&shell, "plenum run -- sh -c 'plenum run -- mpiexec -n 2 ./sum'");
}

#[test]
fn ranks_warns_of_an_mpi_program() {
    let Some(shell) = shell_with(Mpi::Mpich) else { return };
    shell.write("python3", "#!/bin/sh");
    shell.write("uses.py", "import sys\nfrom mpi4py import MPI");
    shell.write("plain.py", "# Unlike mpi4py, this needs no launcher.");
    shell.out("chmod +x python3");
    for (job, why) in [
        ("./sum", "links an MPI library"),
        ("mpiexec -n 1 true", "is a launcher"),
        ("./python3 -u uses.py", "uses mpi4py"),
    ] {
        let warning = format!("{why}, so --ranks 2 starts 2 separate jobs");
        shell.refuses(&format!("plenum run --ranks 2 -- {job}"), 0, &warning);
    }
    assert_eq!(shell.run("plenum run -n 2 ./python3 plain.py; plenum run -n 1 ./sum").err, "");
}

#[test]
fn signals_and_exit_statuses_pass_through() {
    let Some(shell) = Shell::new().filter(|_| has_program("python3")) else { return };
    shell.out(&format!("python3 {}", in_repository("tests/tests/tools/signals.py").display()));
}
