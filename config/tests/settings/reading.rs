//! Names, precedence and warnings.

use crate::{assert_one_warning, entry, printed, read, read_quietly};
use plenum_config::{Crowded, Level, Origin, Settings};

#[test]
fn precedence_is_the_references() {
    let (plain, prefixed) = (("UCC_SPIN_COUNT", "1"), ("OMPI_UCC_SPIN_COUNT", "2"));
    let both_lines = "UCC_SPIN_COUNT=4\nOMPI_UCC_SPIN_COUNT=3";
    let cases: [(&[_], &str, usize); 8] = [
        (&[("TORCH_UCC_SPIN_COUNT", "9")], "TORCH_UCC_SPIN_COUNT=9", 2000),
        (&[plain], "", 1),
        (&[plain, prefixed], "", 2),
        (&[plain], "ucc_spin_count=4", 1),
        (&[prefixed], "UCC_SPIN_COUNT=4", 4),
        (&[plain], both_lines, 3),
        (&[plain, prefixed], both_lines, 2),
        (&[], both_lines, 4),
    ];
    for (variables, file, expected) in cases {
        assert_eq!(read_quietly(variables, file).spin_count, expected, "{variables:?} {file:?}");
    }
}

#[test]
fn process_settings_take_no_prefix() {
    let variables = [("OMPI_UCC_COLL_TRACE", "info"), ("UCC_LOG_LEVEL", "DEBUG")];
    let settings = read_quietly(&variables, "UCC_LOG_LEVEL=error");
    assert_eq!((settings.coll_trace, settings.log_level), (Level::Warn, Level::Debug));
}

#[test]
fn the_references_other_names_count() {
    let settings = read_quietly(&[("OMPI_UCC_TLS", "shm"), ("UCC_CL_BASIC_TLS", "ucp")], "");
    assert_eq!(entry(&settings, "UCC_TLS").value, "ucp");
    let radix = |file| read_quietly(&[], file).transport("ucp").radix;
    assert_eq!(radix("UCC_TL_UCP_KN_RADIX=8"), Some(8));
    assert_eq!(radix("UCC_TL_UCP_KN_RADIX=0"), None);
    assert_eq!(radix("UCC_TL_UCP_RADIX=4\nUCC_TL_UCP_KN_RADIX=8"), Some(4));
    let settings = read_quietly(&[("UCC_TUNE", "bcast:0"), ("UCC_TL_SHM_TUNE", "inf")], "");
    assert_eq!(
        ["ucp", "shm"].map(|name| settings.transport(name).tune.to_string()),
        ["bcast:0", "inf"]
    );
}

#[test]
fn every_key_of_the_reference_is_accepted_quietly() {
    let others = "UCC_TL_MLX5_ALLTOALL_FANIN_KN_RADIX=4\nUCC_TL_SHARP_DEVICES=mlx5_0:1\n\
        UCC_TL_CUDA_SCRATCH_SIZE=2M\nUCC_TL_NCCL_SYNC=auto\nUCC_MC_CUDA_MPOOL_MAX_ELEMS=8\n\
        UCC_EC_CUDA_EXEC_NUM_WORKERS=1\nUCC_CL_DOCA_UROM_DEVICE=x\nUCC_TL_SHM_BCAST_TOP_RADIX=4";
    let file = include_str!("reference.conf").to_owned() + others;
    let variables: Vec<_> = file.lines().filter_map(|line| line.split_once('=')).collect();
    assert!(variables.len() > 100);
    for settings in [read_quietly(&[], &file), read_quietly(&variables, "")] {
        assert_eq!(settings.shared_text(), "UCC_CLS=basic\n");
    }
}

#[test]
fn any_transport_has_settings() {
    let mut settings =
        read_quietly(&[("UCC_TL_MY_NET_CHUNK_SIZE", "2k"), ("UCC_TL_SMH_WINDOW", "3")], "");
    assert_eq!(settings.transport("my_net").chunk_size, Some(2048));
    assert_eq!(settings.transport("shm").chunk_size, None);
    assert!(printed(&settings).contains("\nUCC_TL_MY_NET_CHUNK_SIZE=2K\n"));
    settings.note_transports(["shm", "my_net"]);
    assert_one_warning(&settings, &["UCC_TL_SMH_*", "did you mean shm?"]);

    let mut settings = read_quietly(&[("UCC_TLS", "upc,sharp")], "");
    settings.note_transports(["shm"]);
    assert_one_warning(&settings, &["UCC_TLS", "upc", "did you mean ucp?"]);

    let mut settings = read_quietly(&[("UCC_TLS", "foo")], "");
    settings.note_transports(["ucp", "my_net"]);
    assert_one_warning(&settings, &["no transport foo; those here are my_net, self, shm, ucp"]);
}

#[test]
fn a_misspelt_name_suggests_the_nearest() {
    for (given, meant) in [
        ("UCC_LOGLEVEL", "UCC_LOG_LEVEL"),
        ("UCC_TL", "UCC_TLS"),
        ("OMPI_UCC_STALL_TIMEOUT", "UCC_STALL_TIME"),
        ("UCC_TL_CUDA_TUNEE", "UCC_TL_CUDA_TUNE"),
        ("UCC_TL_PLUG_CHUNKSIZE", "UCC_TL_PLUG_CHUNK_SIZE"),
        ("UCC_TL_UCP_NPOLS", "UCC_TL_UCP_NPOLLS"),
    ] {
        let hint = format!("did you mean {meant}?");
        assert_one_warning(&read(&[(given, "1")], ""), &[given, &hint]);
        assert_one_warning(&read(&[], format!("\n{given}=1")), &["ucc.conf:2", given, &hint]);
    }
    assert_one_warning(&read(&[], "TLS=ucp"), &["did you mean UCC_TLS?"]);
    assert_one_warning(&read(&[], "UCC_NOTHING_LIKE_IT=1"), &["there is no setting"]);
    let of_modules = ["UCC_HOME", "UCC_DIR", "UCC_ROOT", "UCC_VERSION", "HPCX_UCC_DIR", "TLS"];
    read_quietly(&of_modules.map(|name| (name, "/opt/ucc")), "");
}

#[test]
fn a_bad_value_is_named_and_changes_nothing() {
    for (name, value, cause) in [
        ("UCC_TL_SHM_CHUNK_SIZE", "65M", "from 1K to 64M"),
        ("UCC_TL_UCP_KN_RADIX", "1", "from 2 to 64"),
        ("UCC_TL_UCP_TUNE", "bcast:0#nonsense:1", "rule 2"),
        ("UCC_STALL_ACTION", "panic", "one of warn, error"),
        ("UCC_CLS", "basic,heir", "basic, hier"),
        ("UCC_SUMMARY", "maybe", "yes or no"),
    ] {
        let from_line = read(&[], format!("# first\n\n{name}={value}"));
        assert_one_warning(&from_line, &["ucc.conf:3", name, value, cause]);
        let from_variable = read(&[(name, value)], "");
        assert_one_warning(&from_variable, &[name, value, cause]);
        assert_eq!(printed(&from_line), printed(&Settings::default()));
        assert_eq!(printed(&from_variable), printed(&Settings::default()));
    }
}

#[test]
fn empty_and_auto_ask_for_the_default() {
    let variables = [("UCC_TLS", ""), ("UCC_STREAMING_THRESHOLD", "auto"), ("UCC_CROWDED", "y")];
    let settings = read_quietly(&variables, "UCC_TLS=ucp");
    assert!(settings.tls.allows("shm"));
    assert_eq!((settings.streaming_threshold, settings.crowded), (None, Crowded::Yes));
}

#[test]
fn each_value_knows_its_origin() {
    let mut settings = read_quietly(&[("OMPI_UCC_TLS", "shm")], "\nUCC_SUMMARY=y");
    settings.set("crowded", "no").unwrap();
    settings.spin_count = 1;
    let origin = |name| entry(&settings, name).origin;
    assert_eq!(origin("UCC_TLS"), Origin::Variable("OMPI_UCC_TLS".into()));
    assert!(origin("UCC_SUMMARY").to_string().ends_with("/ucc.conf:2"));
    assert_eq!(["UCC_CROWDED", "UCC_SPIN_COUNT"].map(origin), [Origin::Program, Origin::Program]);
    assert_eq!(origin("UCC_CLS"), Origin::Default);
}

#[test]
fn errors_abort_under_open_mpi_unless_told_otherwise() {
    let aborts = |prefix, value| {
        Settings::from_variables(prefix, &[("UCC_ON_ERROR", value)], None)
            .unwrap()
            .failure_ends_job()
    };
    assert!(
        aborts(Some("OMPI"), "auto") && aborts(Some("OSHMEM"), "auto") && aborts(None, "abort")
    );
    assert!(
        !aborts(Some("TORCH"), "auto") && !aborts(None, "auto") && !aborts(Some("OMPI"), "return")
    );
}
