//! Mutated files and rules: the parsers never panic, and what they accept survives a round trip.
//!
//! `PLENUM_FUZZ_SECONDS` makes each test run that long, and `PLENUM_FUZZ_SEED` picks other inputs.

use crate::{SITE, printed, read, read_quietly};
use plenum_config::{Layout, Settings, Tune};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};
use std::{cell::Cell, env, time::Instant};

const RULES: [&str; 3] = [
    "allreduce,bcast:0-4k,1m-inf:host,cuda_managed:[2-8,16,32-inf]:inf:@knomial",
    "bcast:0#@1#reduce_scatter:12b-3G:40",
    "",
];

const FILES: [&str; 3] = [
    SITE,
    "export OMPI_UCC_CL_BASIC_TLS='^a,b' # c\r\nUCC_TL_X_Y_CHUNK_SIZE: 1k\nUCC_LOG_FILE=a\nUCC_TUNE=1",
    "[vendor=intel sock=1-2]\nUCC_CL_HIER_TUNE=@a\n[sock=0-inf ppn=1-4]\nUCC_TL_UCP_KN_RADIX=0",
];

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "#", " #", ";", ":", ",", "-", "@", "[", "]", "=", "^", "_", ".", "\"", "'", "“", "”", " ",
    "\n", "\r", "\0", "\u{a0}", "\u{85}", "\u{feff}", "é", "ß", "0", "1", "4294967295", "1e15",
    "18446744073709551615", "16777216T", "k", "ms", "inf", "auto", "all", "host", "gather",
    "export ", "OMPI_", "UCC_", "TL_", "UCP_", "TUNE", "RADIX", "\n[]\n", "sock=", "ppn=",
];

/// One of `samples` after a few edits, each of which replaces up to three bytes.
fn mutated(samples: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    let insert = prop_oneof![4 => select(TOKENS).prop_map(Vec::from), 1 => vec(any::<u8>(), 0..3)];
    (select(samples), vec((any::<Index>(), 0..4usize, insert), 0..6)).prop_map(|(sample, edits)| {
        let mut bytes = Vec::from(sample);
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        bytes
    })
}

/// Runs `check`, which says whether the input was accepted, on batches of mutated samples.
fn fuzz(samples: &'static [&str], cases: u32, check: fn(&[u8]) -> bool) {
    let number = |name| env::var(name).map_or(0, |text| text.parse::<u64>().expect(name));
    let (start, accepted, mut tried) = (Instant::now(), Cell::new(0), 0);
    for seed in number("PLENUM_FUZZ_SEED") << 32.. {
        let rng_seed = RngSeed::Fixed(seed);
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&mutated(samples), |bytes| {
            accepted.set(accepted.get() + u64::from(check(&bytes)));
            Ok(())
        });
        outcome.unwrap();
        tried += u64::from(cases);
        if start.elapsed().as_secs() >= number("PLENUM_FUZZ_SECONDS") {
            break;
        }
    }
    println!("{tried} inputs, {} without a fault", accepted.get());
    assert!((tried / 10..tried * 9 / 10).contains(&accepted.get()), "both paths must be tried");
}

#[test]
fn rules_round_trip() {
    fuzz(&RULES, 10_000, |bytes| {
        let Ok(tune) = String::from_utf8_lossy(bytes).parse::<Tune>() else { return false };
        assert!(tune.rules.iter().all(|rule| !rule.sizes.is_empty()));
        assert_eq!(tune.to_string().parse(), Ok(tune));
        true
    });
}

#[test]
fn files_round_trip() {
    fuzz(&FILES, 300, |bytes| {
        let settings = read(&[], bytes);
        let shared = settings.shared_text();
        assert_eq!(read_quietly(&[], &shared).shared_text(), shared);
        assert_eq!(read(&[], printed(&settings)).shared_text(), shared);

        let mut other = Settings::default();
        assert_eq!(other.adopt(&shared).is_empty(), shared.is_empty());
        let layout = Layout { team_size: 8, hosts: 2, min_ppn: 4, max_ppn: 4 };
        assert_eq!(
            other.for_layout(&layout).shared_text(),
            settings.for_layout(&layout).shared_text()
        );
        other.adopt(&String::from_utf8_lossy(bytes));
        settings.warnings().is_empty()
    });
}
