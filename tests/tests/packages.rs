//! What packagers and their users get: the staged binaries packed, then unpacked outside the checkout.

use plenum_tests::{Install, Trace, has_program, in_repository, left_out, output_of, the_cores};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LIBRARY: &str = "libucc1-plenum";
const MAINTAINER: &str = "A. O'Packager <packager@example.org>";
const HOMEPAGE: &str = "https://example.org/plenum";

/// An empty folder that outlives the test.
fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

/// Runs `make` on the staged binaries, so that nothing is compiled.
fn make(arguments: &[&str]) -> Option<()> {
    let (staged, built) = (Install::plenum()?, TempDir::new().unwrap());
    symlink(staged.library(), built.path().join("libucc.so")).unwrap();
    let others = [staged.prefix.join("bin/plenum"), staged.layer()];
    for file in entries(&staged.prefix.join("lib/plenum")).chain(others) {
        symlink(&file, built.path().join(file.file_name().unwrap())).unwrap();
    }
    let mut make = Command::new("make");
    make.current_dir(in_repository(""))
        .env_remove("MAKEFLAGS")
        .env("DPKG_DEB_COMPRESSOR_TYPE", "gzip");
    let _cores = the_cores();
    output_of(make.args(arguments).arg(format!("BUILT={}", built.path().display())));
    Some(())
}

/// The folder into which `make KIND` has written its packages.
fn packed(kind: &str) -> Option<PathBuf> {
    let folder = scratch(kind);
    let (maintainer, homepage) =
        (format!("MAINTAINER={MAINTAINER}"), format!("HOMEPAGE={HOMEPAGE}"));
    make(&[kind, &format!("DIST={}", folder.display()), &maintainer, &homepage]).map(|()| folder)
}

fn deb(package: &str) -> Option<PathBuf> {
    static DEBS: OnceLock<PathBuf> = OnceLock::new();
    Install::plenum().filter(|_| has_program("dpkg-gencontrol"))?;
    let mut files = entries(DEBS.get_or_init(|| packed("deb").unwrap()));
    let file = files.find(|file| file.to_string_lossy().contains(&format!("/{package}_{VERSION}")));
    Some(file.unwrap_or_else(|| panic!("there is no {package}")))
}

/// Some .deb files, unpacked.
struct Root(TempDir);

impl Root {
    fn with(packages: &[&str]) -> Option<Self> {
        let root = TempDir::new().unwrap();
        for package in packages {
            output_of(Command::new("dpkg-deb").arg("-x").arg(deb(package)?).arg(root.path()));
        }
        Some(Self(root))
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn libdir(&self) -> PathBuf {
        entries(&self.path("usr/lib")).next().unwrap()
    }

    /// A program of the root, with none of the build's environment.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.path(program));
        command.env_clear().current_dir(&self.0).env("UCX_NET_DEVICES", "lo");
        command
    }

    /// Compiles a client, named `plugins`, that prints the files it has loaded.
    fn compile_client(&self) {
        let mut pkg_config = Command::new("pkg-config");
        pkg_config.env("PKG_CONFIG_LIBDIR", self.libdir().join("pkgconfig"));
        let flags = output_of(pkg_config.args(["--cflags", "--libs", "ucc"]));
        let mut cc = Command::new("cc");
        cc.arg(in_repository("tests/c/consumer/plugins.c")).args(flags.split_whitespace());
        cc.arg(format!("-Wl,-rpath,{}", self.libdir().display()));
        output_of(cc.arg("-o").arg(self.path("plugins")));
    }

    /// `plenum run -- mpirun`, waiting for a program.
    fn mpirun(&self, open_mpi: &Install) -> Command {
        let mut command = self.command("usr/bin/plenum");
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", open_mpi.prefix.display()));
        command
            .env("HOME", self.0.path())
            .env("UCC_GPU", "no")
            .env("OMPI_MCA_pml", "ob1")
            .env("OMPI_MCA_btl", "self,sm");
        command.args(["run", "--", "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"]);
        command
    }
}

/// Runs a job that must succeed, with `collectives` on `transport`. Gives what it printed.
#[track_caller]
fn assert_runs(job: &mut Command, transport: &str, collectives: &[&str]) -> String {
    let _cores = the_cores();
    let (output, mut trace) = (output_of(job.env("UCC_COLL_TRACE", "info")), Trace::default());
    trace.read(&output);
    trace.assert_transports(&[transport]);
    trace.assert_collectives(collectives);
    output
}

/// `ucc_perftest`, which checks its results, on `transport` alone.
fn assert_perftest_runs(root: &Root, transport: &str, path: &Path, collectives: &[&str]) {
    let mut perftest = root.command("usr/bin/ucc_perftest");
    perftest
        .args("--ranks 2 -b 1 -e 64K -f 256 -n 2 -w 0 -c".split(' '))
        .arg(collectives.join(","));
    perftest.env("UCC_TLS", transport).env("UCC_COMPONENT_PATH", path);
    assert_runs(&mut perftest, transport, collectives);
}

/// Asserts that a package's relations name `needs`, and no GPU software unless it is a GPU plug-in.
fn assert_relations(package: &str, relations: &str, needs: &[&str]) {
    assert!(needs.iter().all(|need| relations.contains(need)), "{package}: {relations}");
    let is_for_gpus = |text: &str| ["cuda", "nccl", "nvidia"].iter().any(|it| text.contains(it));
    assert_eq!(is_for_gpus(relations), is_for_gpus(package), "{package}: {relations}");
}

#[test]
fn each_deb_depends_on_what_it_needs() {
    for (package, needs) in [
        (LIBRARY, ["libc6", "libgcc-s1"]),
        ("libucc-plenum-dev", [LIBRARY, VERSION]),
        ("plenum-tools", [LIBRARY, "libc6"]),
        ("plenum-tl-ucp", [LIBRARY, "libucx0"]),
        ("plenum-tl-cuda", [LIBRARY, "libcuda1"]),
        ("plenum-tl-nccl", ["plenum-tl-cuda", "libnccl2"]),
    ] {
        let Some(file) = deb(package) else { return };
        let query =
            |what: &[&str]| output_of(Command::new("dpkg-deb").arg("-f").arg(&file).args(what));
        assert_relations(package, &query(&["Depends", "Recommends"]), &needs);
        assert_eq!(query(&["Maintainer"]).trim(), MAINTAINER);
        assert_eq!(query(&["Homepage"]).trim(), HOMEPAGE);
    }
}

#[test]
fn the_librarys_deb_has_the_notices_of_the_crates_in_all_binaries() {
    let Some(root) = Root::with(&[LIBRARY]) else { return };
    let file = root.path(&format!("usr/share/doc/{LIBRARY}/THIRD-PARTY-NOTICES"));
    let notices = fs::read_to_string(file).unwrap();
    let of = |name: &str| notices.split("\n======== ").find(|part| part.starts_with(name));
    // One each of the library, the tools and a plug-in.
    for (name, words) in
        [("strsim ", "Danny Guo"), ("csv ", "Andrew Gallant"), ("cudarc ", "LICENSE-MIT")]
    {
        assert!(of(name).is_some_and(|part| part.contains(words)), "{name}: {:?}", of(name));
    }
    assert!(notices.contains("Permission is hereby granted"));
    assert_eq!([of("plenum"), of("criterion "), of("syn ")], [None; 3]);
}

#[test]
fn each_rpm_holds_its_part_and_depends_on_what_it_needs() {
    let Some(rpms) = has_program("rpmbuild").then(|| packed("rpm")).flatten() else { return };
    for (package, holds, needs) in [
        (LIBRARY, "/libucc.so.1\n", ["libc.so.6", "libgcc_s.so.1"]),
        ("plenum-devel", "/usr/include/ucc/api/ucc.h", [LIBRARY, VERSION]),
        ("plenum-tools", "/usr/bin/ucc_perftest", [LIBRARY, "libc.so.6"]),
        ("plenum-tl-ucp", "/plenum/libplenum_tl_ucp.so", [LIBRARY, "libucp.so.0"]),
        ("plenum-tl-cuda", "/plenum/libplenum_tl_cuda.so", [LIBRARY, "libcuda.so.1"]),
        ("plenum-tl-nccl", "/plenum/libplenum_tl_nccl.so", ["plenum-tl-cuda", "libnccl.so.2"]),
    ] {
        let file = rpms.join(format!("{package}-{VERSION}-*.rpm"));
        let query = |what: &[&str]| output_of(Command::new("rpm").arg("-qp").args(what).arg(&file));
        assert!(query(&["--list"]).contains(holds), "{package} lacks {holds}");
        assert_relations(package, &query(&["--requires", "--recommends"]), &needs);
        assert_eq!(query(&["--licensefiles"]).contains("THIRD-PARTY-NOTICES"), package == LIBRARY);
        assert_eq!(query(&["--list"]).contains("/libplenum_mpi.so\n"), package == LIBRARY);
        assert_eq!(query(&["--list"]).contains("/modulefiles/"), package == "plenum-tools");
        assert_eq!(query(&["--provides"]).contains("libucc.so.1"), package == LIBRARY);
        assert_eq!(query(&["--qf", "%{PACKAGER} %{URL}"]), format!("{MAINTAINER} {HOMEPAGE}"));
    }
}

#[test]
fn the_debs_run_perftest_within_a_host_and_over_ucx() {
    let Some(root) = Root::with(&[LIBRARY, "plenum-tools", "plenum-tl-ucp"]) else { return };
    for transport in ["shm", "ucp"] {
        assert_perftest_runs(&root, transport, Path::new(""), &["allreduce"]);
    }
}

#[test]
fn the_debs_run_an_mpi_program_and_the_mpi_examples() {
    let Some(root) = Root::with(&[LIBRARY, "plenum-tools"]) else { return };
    let Some(open_mpi) = Install::reference() else { return };
    let modulefile = fs::read_to_string(root.path("usr/share/modulefiles/plenum-mpi")).unwrap();
    let layer = root.libdir().join("libplenum_mpi.so");
    let from_prefix = layer.strip_prefix(root.path("usr")).unwrap().display();
    assert!(modulefile.contains(&format!("$prefix/{from_prefix}")), "{modulefile}");
    let mut mpicc = Command::new(open_mpi.prefix.join("bin/mpicc"));
    mpicc.env("OMPI_CC", "cc").arg(in_repository("tests/clients/mpi_cases.c"));
    output_of(mpicc.args(["-pthread", "-lm", "-o"]).arg(root.path("client")));
    let collectives = ["barrier", "bcast", "allreduce"];
    let mut job = root.mpirun(&open_mpi);
    assert_runs(job.arg(root.path("client")).arg(collectives.join(",")), "shm", &collectives);

    let mut mpicc = Command::new(open_mpi.prefix.join("bin/mpicc"));
    mpicc.env("OMPI_CC", "cc").arg(in_repository("examples/conjugate_gradient.c"));
    output_of(mpicc.args(["-lm", "-o"]).arg(root.path("cg")));
    let mut job = root.mpirun(&open_mpi);
    job.arg(root.path("cg")).arg("40");
    assert!(assert_runs(&mut job, "shm", &["allgatherv", "allreduce"]).contains("cg,40,"));

    let mut job = root.mpirun(&open_mpi);
    job.arg("python").arg(in_repository("examples/mpi4py_kmeans.py"));
    let output = assert_runs(&mut job, "shm", &["bcast", "allreduce", "gather"]);
    assert!(output.contains("9000 points around"), "{output}");
}

/// The base and a client of it, and the folder of the CUDA plug-in in the prefix `gpu` beside them.
fn base_and_gpu_prefix() -> Option<(Root, PathBuf)> {
    let root = Root::with(&[LIBRARY, "libucc-plenum-dev"]).filter(|_| has_program("pkg-config"))?;
    root.compile_client();
    make(&["install-tl-cuda", &format!("PREFIX={}", root.path("gpu").display())])?;
    let plugins = root.path("gpu/lib/plenum");
    Some((root, plugins))
}

#[test]
fn a_gpu_plugin_in_a_second_prefix_is_found_through_the_path() {
    let Some((root, plugins)) = base_and_gpu_prefix() else { return };
    let alone = output_of(&mut root.command("plugins"));
    assert!(alone.contains(root.libdir().join("libucc.so.1").to_str().unwrap()), "{alone}");
    assert!(!alone.contains("libplenum_tl_"), "{alone}");

    let mut client = root.command("plugins");
    let log = output_of(client.env("UCC_COMPONENT_PATH", &plugins).env("UCC_LOG_LEVEL", "info"));
    assert!(log.contains(&format!("loaded transport cuda from {}/", plugins.display())), "{log}");
}

#[test]
fn a_setuid_program_ignores_the_path() {
    const NOBODY: u32 = 65534;
    let Some((root, plugins)) = base_and_gpu_prefix() else { return };
    let loads_it = |privileged: u8| {
        let maps = output_of(root.command("plugins").env("UCC_COMPONENT_PATH", &plugins));
        assert!(maps.contains(&format!("privileged: {privileged}")), "{maps}");
        maps.contains("libplenum_tl_cuda.so")
    };
    assert!(loads_it(0));

    // The new user owns the whole tree, so it is not for want of rights that it leaves the plug-in.
    if chown(&root.0, Some(NOBODY), None).is_err() {
        return left_out("making a setuid program needs root");
    }
    output_of(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(root.0.path()));
    fs::set_permissions(root.path("plugins"), PermissionsExt::from_mode(0o4755)).unwrap();
    assert!(!loads_it(1));
}

#[test]
fn the_example_plugin_builds_outside_the_workspace_and_gets_every_collective() {
    let Some(root) = Root::with(&[LIBRARY, "plenum-tools"]) else { return };
    let (example, copy) = (in_repository("examples/socket-plugin"), root.path("socket-plugin"));
    output_of(Command::new("cp").arg("-r").arg(example).arg(&copy));
    let manifest = fs::read_to_string(copy.join("Cargo.toml")).unwrap();
    let components = in_repository("components");
    let manifest = manifest.replace("../../components", components.to_str().unwrap());
    fs::write(copy.join("Cargo.toml"), manifest).unwrap();
    fs::copy(in_repository("Cargo.lock"), copy.join("Cargo.lock")).unwrap();

    // Cargo starts in the checkout, where a source archive names its vendored crates.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("socket-plugin");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--manifest-path"]).arg(copy.join("Cargo.toml"));
    cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
    let cores = the_cores();
    output_of(cargo.env_remove("CARGO_BUILD_TARGET"));
    drop(cores);

    let collectives = "allgather allgatherv allreduce alltoall alltoallv barrier bcast fanin fanout \
                       gather gatherv reduce reduce_scatter reduce_scatterv scatter scatterv";
    let collectives: Vec<_> = collectives.split(' ').collect();
    assert_perftest_runs(&root, "socket", &target.join("debug"), &collectives);
}

#[test]
fn the_recipes_name_this_version() {
    let named =
        ["conda/recipe.yaml", "rpm/plenum.spec", "spack_repo/plenum/packages/ucc/package.py"];
    let named = named.map(|recipe| in_repository("packaging").join(recipe));
    for recipe in entries(&in_repository("packaging/easybuild")).chain(named) {
        assert!(fs::read_to_string(&recipe).unwrap().contains(VERSION), "{}", recipe.display());
    }
}

fn cargo(arguments: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    output_of(
        cargo.current_dir(in_repository("")).args(["-q", "--offline"]).args(arguments.split(' ')),
    )
}

/// `make crates` compiles them too, which takes minutes.
#[test]
fn each_crate_holds_its_licence_and_takes_only_its_own_siblings() {
    let metadata = cargo("metadata --no-deps --format-version 1");
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let mut all_files = String::new();
    for package in packages.filter(|package| package["publish"].is_null()) {
        let name = package["name"].as_str().unwrap();
        for needed in package["dependencies"].as_array().unwrap() {
            if needed["path"].is_string() && needed["kind"] != "dev" {
                assert_eq!(needed["req"], format!("={VERSION}"), "{name} on {}", needed["name"]);
            }
        }
        let files = cargo(&format!("package --list --allow-dirty -p {name}"));
        assert!(files.lines().any(|file| file == "LICENSE"), "{name}: {files}");
        all_files += &files;
    }
    assert!(all_files.contains(".ptx\n") && all_files.contains("include/ucc/api/ucc.h\n"));
}
