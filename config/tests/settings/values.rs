//! Sizes, times, lists and TUNE rules.

use plenum_components::{Kind, Memory};
use plenum_config::{Rule, Settings, Tune, format_size, nearest, parse_size};
use std::time::Duration;

#[test]
fn sizes_are_whole_numbers_in_powers_of_1024() {
    let good = [("0", 0), ("12b", 12), ("4k", 4096), ("3MB", 3 << 20), ("2 G", 2 << 30)];
    for (text, bytes) in good.into_iter().chain([("1Tb", 1 << 40), ("INF", u64::MAX)]) {
        assert_eq!(parse_size(text), Ok(bytes), "{text}");
    }
    for text in ["", "k", "1.5k", "4kib", "-1", "4bb", "1,000", "16777216T"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
    assert_eq!([0, 1025, 8 << 20, u64::MAX].map(format_size), ["0", "1025", "8M", "inf"]);
}

#[test]
fn times_take_units() {
    let mut settings = Settings::default();
    let mut parse = |text| settings.set("STALL_TIME", text).map(|()| settings.stall_time).ok();
    for (text, millis) in [("250ms", 250), ("1.5s", 1500), ("7", 7000), ("2 MIN", 120_000)] {
        assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
    }
    assert_eq!(parse("1h"), Some(Duration::from_secs(3600)));
    assert_eq!(parse("inf"), Some(Duration::MAX));
    assert_eq!(["0", "-1s", "nan", "1e99", "3 days"].map(parse), [None; 5]);
}

#[test]
fn lists_allow_or_leave_out() {
    let verdicts = |text: &str| {
        let mut settings = Settings::default();
        settings.set("TLS", text).unwrap();
        let (list, shown) = (&settings.tls, crate::entry(&settings, "UCC_TLS").value);
        (list.allows("shm"), list.allows("ucp"), list.names_explicitly("ucp"), shown)
    };
    assert_eq!(verdicts("ALL"), (true, true, false, "all".into()));
    assert_eq!(verdicts("UCP, self"), (false, true, true, "self,ucp".into()));
    assert_eq!(verdicts("^shm,nccl"), (false, true, false, "^nccl,shm".into()));
    for text in ["^", "^all", "shm,^ucp", "shm ucp"] {
        assert!(Settings::default().set("TLS", text).is_err(), "{text}");
    }
}

#[test]
fn a_rule_takes_its_fields_in_any_order() {
    let expected = Rule {
        kinds: vec![Kind::Allreduce, Kind::ReduceScatter],
        memories: vec![Memory::Host, Memory::CudaManaged],
        sizes: vec![(0, 4096), (1 << 20, u64::MAX)],
        team_sizes: vec![(2, 8), (16, 16), (32, usize::MAX)],
        score: Some(u32::MAX),
        algorithm: Some("sra_knomial".into()),
    };
    let mut fields = [
        "AllReduce,reduce_scatter",
        "host,CudaManaged",
        "0-4k,1m-inf",
        "[2-8,16,32-inf]",
        "inf",
        "@SRA_knomial",
    ];
    for _ in 0..fields.len() {
        fields.rotate_left(1);
        assert_eq!(
            fields.join(":").parse::<Tune>().unwrap().rules,
            std::slice::from_ref(&expected)
        );
    }
    assert!(expected.covers(Kind::Allreduce, Memory::Host, 8));
    assert!(!expected.covers(Kind::Allreduce, Memory::Host, 9));
    assert!(!expected.covers(Kind::Allreduce, Memory::Cuda, 8));
    assert!(!expected.covers(Kind::Bcast, Memory::Host, 8));
}

#[test]
fn absent_fields_mean_all_and_idle_rules_are_dropped() {
    let tune: Tune = "0#allreduce:0-4k# @1 #".parse().unwrap();
    assert_eq!(tune.to_string(), "0#@1");
    assert_eq!(tune.rules[0].sizes, [(0, u64::MAX)]);
    assert!(tune.rules[0].covers(Kind::Fanout, Memory::Rocm, 1000));
}

#[test]
fn a_bad_rule_says_what_is_wrong() {
    let refusal = |text: &str| text.parse::<Tune>().unwrap_err().to_string();
    for (text, cause) in [
        ("bcast:0#alreduce:0", "rule 2: \"alreduce\""),
        ("alreduce:0", "did you mean allreduce?"),
        ("host,bcast:0", "\"bcast\" is not"),
        ("bcast:reduce:0", "collectives a second time"),
        ("1:2", "the score a second time"),
        ("8k-4k:0", "ends before it starts"),
        ("0-1.5k:0", "not a size"),
        ("4k:@ring", "nor a range"),
        ("[2-8:0", "] is missing"),
        ("[8-2]:0", "not a count or range"),
        ("[]:0", "1 to 64 items"),
        ("@", "not an algorithm"),
    ] {
        assert!(refusal(text).contains(cause), "{text}: {}", refusal(text));
    }
    assert_eq!("bcast:1#".repeat(1024).parse::<Tune>().unwrap().rules.len(), 1024);
    assert_eq!(refusal(&"bcast:1#".repeat(1025)), "1025 rules are more than the limit of 1024");
}

#[test]
fn only_a_close_name_is_suggested() {
    let names = ["ring", "knomial", "sra_knomial"];
    assert_eq!(nearest("KNOMAIL", names), Some("knomial"));
    assert_eq!(nearest("rign", names), Some("ring"));
    assert_eq!(nearest("bruck", names), None);
}
