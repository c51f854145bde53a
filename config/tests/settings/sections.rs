//! Values for some layouts, and agreement between ranks.

use crate::{SITE, assert_one_warning, entry, read, read_quietly};
use plenum_config::{Layout, Origin, Settings};
use std::borrow::Cow;

const TWO_HOSTS: Layout = Layout { team_size: 8, hosts: 2, min_ppn: 4, max_ppn: 4 };

fn radix(settings: &Settings, layout: Layout) -> Option<usize> {
    settings.for_layout(&layout).transport("ucp").radix
}

#[test]
fn a_section_applies_when_all_its_terms_hold() {
    let uneven = Layout { min_ppn: 3, max_ppn: 5, ..TWO_HOSTS };
    for (header, layout, applies) in [
        ("[]", TWO_HOSTS, true),
        (&TWO_HOSTS.header(), TWO_HOSTS, true),
        (&uneven.header(), uneven, true),
        ("[team_size=2-8 nnodes=2-inf]", TWO_HOSTS, true),
        ("[team_size=8 nnodes=1]", TWO_HOSTS, false),
        ("[team_size=9-inf]", TWO_HOSTS, false),
        ("[ppn=4-5]", uneven, false),
        ("[ppn=3-4]", uneven, false),
        ("[vendor=nobody team_size=8]", TWO_HOSTS, false),
        ("[sock=0-4]", TWO_HOSTS, true),
        ("[sock=5-inf]", TWO_HOSTS, false),
    ] {
        let settings = read_quietly(&[], format!("{header}\nUCC_TL_UCP_RADIX=4"));
        assert_eq!(settings.transport("ucp").radix, None);
        assert_eq!(radix(&settings, layout), applies.then_some(4), "{header}");
        assert_eq!(matches!(settings.for_layout(&layout), Cow::Owned(_)), applies);
    }
}

#[test]
fn later_sections_win_but_yield_to_the_variable_and_the_program() {
    let file = "UCC_TL_UCP_RADIX=2\n[ppn=4]\nUCC_TL_UCP_RADIX=3\n[nnodes=2]\nUCC_TL_UCP_RADIX=4";
    let mut settings = read_quietly(&[], file);
    assert_eq!(radix(&settings, TWO_HOSTS), Some(4));
    assert_eq!(radix(&settings, Layout { hosts: 3, ..TWO_HOSTS }), Some(3));
    assert_eq!(radix(&settings, Layout::default()), Some(2));
    settings.set("TL_UCP_RADIX", "5").unwrap();
    assert_eq!(radix(&settings, TWO_HOSTS), Some(5));
    assert_eq!(radix(&read_quietly(&[("UCC_TL_UCP_RADIX", "6")], file), TWO_HOSTS), Some(6));
}

#[test]
fn a_sections_tune_yields_to_any_other() {
    let tune = |variables| {
        read_quietly(variables, SITE).for_layout(&TWO_HOSTS).transport("ucp").tune.to_string()
    };
    assert_eq!(tune(&[]), "allreduce:4K-inf:@ring");
    assert_eq!(tune(&[("OMPI_UCC_TL_UCP_TUNE", "bcast:0")]), "bcast:0");
    assert_eq!(tune(&[("UCC_TUNE", "reduce:0")]), "reduce:0");
}

#[test]
fn a_bad_section_is_named_and_applies_nowhere() {
    for (header, cause) in
        [("[teamsize=8]", "did you mean team_size?"), ("[ppn=x]", "not a count"), ("[ppn=4", "]")]
    {
        let settings = read(&[], format!("{header}\nUCC_TL_UCP_RADIX=4\n[]\nUCC_TL_UCP_WINDOW=2"));
        assert_one_warning(&settings, &["ucc.conf:1", cause]);
        let ucp = settings.for_layout(&TWO_HOSTS).transport("ucp");
        assert_eq!((ucp.radix, ucp.window), (None, Some(2)));
    }
    let settings = read(&[], "[ppn=4]\nUCC_TLS=ucp");
    assert_one_warning(&settings, &["ucc.conf:2", "UCC_TLS", "above the sections"]);
    assert!(settings.for_layout(&TWO_HOSTS).tls.allows("shm"));
}

#[test]
fn spelling_and_local_settings_are_no_disagreement() {
    let first = read_quietly(&[("UCC_TLS", "ucp,shm"), ("UCC_TL_SHM_CHUNK_SIZE", "65536")], "");
    let mut other = read_quietly(
        &[("UCC_NODE_LOCAL_ID", "1"), ("UCC_CROWDED", "yes"), ("UCC_LOG_LEVEL", "info")],
        "UCC_TL_SHM_CHUNK_SIZE=64k\nUCC_TLS=SHM,ucp\nUCC_TL_X_RADIX=auto\nUCC_COMPONENT_PATH=/x",
    );
    assert_eq!(other.shared_text(), first.shared_text());
    assert_eq!(other.adopt(&first.shared_text()), [""; 0]);
}

#[test]
fn a_rank_takes_over_rank_zeros_settings() {
    let first = read_quietly(&[], SITE);
    let mut other = read_quietly(
        &[("UCC_TL_X_WINDOW", "2"), ("UCC_SUMMARY", "y"), ("UCC_SPIN_COUNT", "7")],
        "",
    );
    let differed = other.adopt(&first.shared_text());
    assert_eq!(
        differed,
        ["UCC_TLS", "UCC_TL_SHM_TUNE", "UCC_TL_X_WINDOW", "the sections of ucc.conf"]
    );
    assert_eq!(other.shared_text(), first.shared_text());
    assert_eq!((radix(&other, TWO_HOSTS), other.transport("x").window), (Some(4), None));
    assert_eq!((other.spin_count, entry(&other, "UCC_TLS").origin), (7, Origin::RankZero));
}
