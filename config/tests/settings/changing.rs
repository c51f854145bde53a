//! Modifying and printing, as the C API does.

use crate::{SITE, printed, read_quietly};
use plenum_components::ErrorKind::{Invalid, NotFound};
use plenum_config::{
    PRINT_CONFIG, PRINT_DOC, PRINT_HEADER, PRINT_HIDDEN,
    Scope::{Context, Lib},
    Settings,
};

#[test]
fn what_clients_modify_succeeds() {
    let mut settings = Settings::default();
    settings.note_transports(["plug"]);
    for (scope, component, name, value) in [
        (Lib, None, "CLS", "basic"),
        (Context, None, "ESTIMATED_NUM_EPS", "64"),
        (Context, None, "ESTIMATED_NUM_PPN", "4"),
        (Context, None, "NODE_LOCAL_ID", "3"),
        (Context, None, "THROTTLE_PROGRESS", "10"),
        (Context, Some("tl/ucp"), "NPOLLS", "5"),
        (Context, Some("tl/ucp,tl/plug,cl/basic"), "TUNE", "bcast:0"),
        (Context, Some("all"), "TLS", "ucp"),
    ] {
        settings.modify(scope, component, name, value).unwrap();
    }
    let expected =
        "UCC_CLS=basic\nUCC_TLS=ucp\nUCC_TL_PLUG_TUNE=bcast:0\nUCC_TL_UCP_TUNE=bcast:0\n";
    assert_eq!(settings.shared_text(), expected);
}

#[test]
fn a_refused_change_changes_nothing() {
    let mut settings = Settings::default();
    for (scope, component, name, value, kind) in [
        (Lib, None, "NO_SUCH_KEY", "1", NotFound),
        (Lib, None, "ESTIMATED_NUM_EPS", "1", NotFound),
        (Lib, None, "CLS", "nonsense", Invalid),
        (Context, None, "CLS", "basic", NotFound),
        (Context, None, "ESTIMATED_NUM_EPS", "many", Invalid),
        (Context, Some("tl/shm"), "NO_SUCH_KEY", "1", NotFound),
        (Context, Some("tl/shm,tl/absent"), "RADIX", "4", NotFound),
        (Context, Some("tl/shm,cl/hier"), "RADIX", "4", NotFound),
        (Context, Some("ucp"), "RADIX", "4", NotFound),
        (Context, Some("tl/ucp"), "RADIX", "65", Invalid),
    ] {
        let error = settings.modify(scope, component, name, value).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
    assert_eq!(settings.set("TL_NEW_RADIX", "x").unwrap_err().kind(), Invalid);
    assert_eq!(printed(&settings), printed(&Settings::default()));
}

#[test]
fn printing_follows_the_scope_and_the_flags() {
    let print = |scope, flags| Settings::default().print(Some(scope), "Title", flags);
    assert_eq!(print(Lib, 0), "");
    assert_eq!(print(Lib, PRINT_HEADER), "#\n# Title\n#\n");
    assert!(print(Lib, PRINT_CONFIG).contains("\nUCC_CLS=all\n"));
    assert!(!print(Lib, PRINT_CONFIG).contains('#'));
    assert!(!print(Context, PRINT_CONFIG).contains("UCC_CLS"));
    assert!(print(Lib, PRINT_CONFIG | PRINT_DOC).contains("# syntax:    yes or no\n"));
    assert!(print(Context, PRINT_CONFIG | PRINT_HIDDEN).contains("UCC_TL_UCP_NPOLLS"));
}

#[test]
fn what_is_printed_reads_back() {
    let settings =
        read_quietly(&[("UCC_LOG_FILE", "run #2.log"), ("UCC_COMPONENT_PATH", "'a'")], SITE);
    let again = read_quietly(&[], settings.print(None, "Everything", u32::MAX));
    assert_eq!((&*again.log_file, &again.component_path), ("run #2.log", &settings.component_path));
    assert_eq!(printed(&again), printed(&settings));
}
