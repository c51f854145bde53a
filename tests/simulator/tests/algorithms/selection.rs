//! Which transport and algorithm a team gets, by default and under the user's rules.

use std::sync::Mutex;

use plenum_components::Kind::{self, *};
use plenum_simulator::{Case, Model, Setup};

use crate::algorithms;

const LARGE: usize = 1 << 20;

#[track_caller]
fn expect(setup: Setup, choices: &[(Kind, usize, &str)]) {
    let job = setup.job();
    for &(kind, bytes, choice) in choices {
        assert_eq!(job.choice(kind, bytes).as_deref().unwrap_or("none"), choice, "{kind} {bytes}");
    }
}

fn two_hosts() -> Setup {
    Setup::new(8, |member| member / 4)
}

#[test]
fn one_host_is_flat_while_it_is_small_or_crowded() {
    let flat = [(Allreduce, 8, "shm:direct"), (Allreduce, LARGE, "shm:sliced")];
    let grouped = [(Allreduce, 8, "shm:leaders"), (Allreduce, LARGE, "shm:rails")];
    let logarithmic = [(Allreduce, 8, "shm:knomial"), (Barrier, 0, "shm:dissemination")];
    let host = |size| Setup::new(size, |_| 0).domains(|member| member / 4);
    expect(host(8), &flat);
    expect(host(32), &grouped);
    expect(host(32).crowded(), &flat);
    expect(host(32).set("TL_SHM_FLAT_RANKS", 32), &flat);
    expect(host(32).crowded().set("TL_SHM_GROUP_SIZE", 4), &grouped);
    expect(host(32).domains(|_| 0), &logarithmic);
    expect(host(32).domains(|member| member), &logarithmic);
    expect(host(32).set("TLS", "ucp"), &[(Allreduce, 8, "ucp:knomial")]);
}

#[test]
fn the_hierarchy_is_chosen_only_where_it_can_win() {
    let small = |choice| [(Allreduce, 8, choice), (Barrier, 0, choice)];
    expect(two_hosts(), &small("hier:leaders"));
    expect(two_hosts(), &[(Allreduce, LARGE, "hier:rails"), (Alltoall, LARGE, "ucp:pairwise")]);
    expect(two_hosts().set("CLS", "basic"), &small("ucp:direct"));
    expect(two_hosts().set("TLS", "ucp"), &small("ucp:direct"));
    expect(two_hosts().set("TLS", "shm").set("CL_HIER_TUNE", "inf"), &small("none"));
    expect(Setup::apart(8).set("CL_HIER_TUNE", "inf"), &small("ucp:direct"));
    expect(Setup::apart(2), &[(Allreduce, LARGE, "ucp:direct"), (Bcast, LARGE, "ucp:direct")]);
}

#[test]
fn the_users_rules_override_the_built_in_ones() {
    let allreduce =
        |name, rules, choice| expect(two_hosts().set(name, rules), &[(Allreduce, 8, choice)]);
    allreduce("CL_HIER_TUNE", "allreduce:0", "ucp:direct");
    allreduce("TL_UCP_TUNE", "allreduce:@ring:inf", "ucp:ring");
    allreduce("TL_UCP_TUNE", "allreduce:@rails:inf", "ucp:direct");
    allreduce("TUNE", "allreduce:@ring", "ucp:ring");
    allreduce("TUNE", "allreduce:@rails", "hier:rails");
    allreduce("TUNE", "allreduce:0", "none");
    expect(two_hosts().set("CL_HIER_TUNE", "alltoall:50"), &[(Alltoall, LARGE, "hier:leaders")]);
}

/// A search of all rules at each of their boundaries would take minutes.
#[test]
fn thousands_of_ranges_all_take_effect() {
    let (names, first) =
        (["ring", "knomial"], |rule: usize, range: usize| 8 * (128 * range + rule));
    let rule = |rule| {
        let ranges =
            (0..64).map(|range| format!("{}-{}", first(rule, range), first(rule, range) + 4));
        format!("{}:@{}", Vec::from_iter(ranges).join(","), names[rule % 2])
    };
    let job = Setup::apart(2).set("TUNE", Vec::from_iter((0..128).map(rule)).join("#")).job();
    for (rule, range) in [(0, 0), (1, 0), (64, 31), (127, 63)] {
        let choice = |offset| job.choice(Allreduce, first(rule, range) + offset).unwrap();
        assert_eq!([choice(4), choice(5)], [&format!("ucp:{}", names[rule % 2]), "ucp:direct"]);
    }
}

#[test]
fn a_stage_runs_even_if_the_user_refuses_its_collective() {
    let job = two_hosts().set("TUNE", "bcast,reduce:0").job();
    assert_eq!(job.prove(Case::of(Allreduce, 8), 0).choice, "hier:leaders");
}

#[test]
fn the_references_names_and_numbers_are_understood() {
    for (kind, theirs, ours) in [
        (Allreduce, ["0", "knomial"], "ucp:knomial"),
        (Allreduce, ["1", "sra_knomial"], "ucp:circulant"),
        (Allreduce, ["4", "ring"], "ucp:ring"),
        (Allgather, ["3", "bruck"], "ucp:circulant"),
        (Alltoall, ["1", "bruck"], "ucp:bruck"),
        (Barrier, ["0", "knomial"], "ucp:dissemination"),
        (Bcast, ["1", "sag_knomial"], "ucp:circulant"),
        (Gather, ["0", "knomial"], "ucp:knomial"),
        (Gatherv, ["0", "linear"], "ucp:direct"),
        (Reduce, ["1", "dbt"], "ucp:double_tree"),
        (ReduceScatter, ["0", "ring"], "ucp:ring"),
    ] {
        for name in theirs {
            expect(
                Setup::apart(4).set("TL_UCP_TUNE", format!("{kind}:@{name}")),
                &[(kind, 8, ours)],
            );
        }
    }
    for rules in ["allreduce:@1", "allreduce:@split_rail"] {
        expect(two_hosts().set("CL_HIER_TUNE", rules), &[(Allreduce, 8, "hier:rails")]);
    }
}

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn an_unknown_name_warns_once_and_changes_nothing() {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let rules = "allreduce:@circulent#alltoallv:@node_split#allgatherv:@gab#@bruck";
    for size in [3, 4] {
        expect(Setup::apart(size).set("TUNE", rules), &[(Allreduce, 8, "ucp:direct")]);
    }
    let warnings = WARNINGS.0.lock().unwrap();
    assert!(
        matches!(&warnings[..], [only] if only.contains("circulent") && only.contains("circulant?")),
        "{warnings:?}"
    );
}

#[test]
fn on_a_network_the_default_is_near_the_models_best() {
    for (size, kind) in [3, 8, 24, 48].into_iter().flat_map(|size| {
        [Allreduce, Bcast, Reduce, Gather, Scatter, Scan, Exscan].map(|kind| (size, kind))
    }) {
        let others = algorithms(false).filter(|&(of, name)| {
            let is_rooted_blocks = matches!(kind, Gather | Scatter);
            of == kind && (size <= 16 || is_rooted_blocks || !matches!(name, "direct" | "sliced"))
        });
        let others: Vec<_> =
            others.map(|(_, name)| crate::forcing(kind, name, size).job()).collect();
        let default = Setup::apart(size).job();
        for bytes in [8, 4 << 10, 64 << 10, LARGE] {
            let time = |job: &plenum_simulator::Job| {
                job.measure(Case::of(kind, bytes), Model::CLUSTER).time
            };
            let best = others.iter().map(time).fold(f64::MAX, f64::min);
            assert!(time(&default) <= 1.35 * best, "{kind} of {bytes} bytes among {size}");
        }
    }
}
