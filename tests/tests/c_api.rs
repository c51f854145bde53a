//! The C cases. Those that the reference passes show that the cases have the API right.

use plenum_tests::{CCases, Install, has_program, in_repository};

fn on_plenum() -> Option<CCases> {
    Install::plenum().map(|plenum| CCases::build(&plenum.headers(), &plenum))
}

#[test]
fn every_case_passes_on_shared_memory() {
    let Some(cases) = on_plenum() else { return };
    cases.assert_pass(&cases.all()).assert_transports(&["shm"]);
}

#[test]
fn the_calling_threads_state_and_stack_are_safe_from_ucx() {
    let Some(cases) = on_plenum() else { return };
    let mut cases = cases.env("UCC_TLS", "self,ucp");
    for library in Install::ucx_preloads() {
        for (transports, rendezvous) in [("tcp", "inf"), ("sm", "8k")] {
            cases = cases
                .env("LD_PRELOAD", &library)
                .env("UCX_TLS", transports)
                .env("UCX_RNDV_THRESH", rendezvous);
            let names = ["floating_point_traps", "floating_point_flags", "stack_of_32_kib"];
            cases.assert_pass(&names).assert_transports(&["ucp"]);
        }
    }
}

#[test]
fn our_headers_work_on_the_reference_library() {
    let Some(reference) = Install::reference() else { return };
    let cases = CCases::build(&in_repository("capi/include"), &reference);
    cases.assert_pass(&cases.portable()).assert_transports(&[]);
}

#[test]
fn the_reference_headers_work_on_our_library() {
    let (Some(plenum), Some(reference)) = (Install::plenum(), Install::reference()) else { return };
    let cases = CCases::build(&reference.headers(), &plenum).ranks(5);
    cases.assert_pass(&cases.portable()).assert_transports(&["shm"]);
}

#[test]
fn valgrind_finds_no_bad_access_and_no_leak() {
    let Some(cases) = on_plenum().filter(|_| has_program("valgrind")) else { return };
    let valgrind = "valgrind -q --fair-sched=try --error-exitcode=9 --leak-check=full \
                    --show-leak-kinds=definite --errors-for-leak-kinds=definite";
    cases.under(valgrind).assert_pass(&[
        "arrays_freed_after_init",
        "callback_finalizes",
        "context_destroyed_before_teams",
        "engine_triggered_post",
        "mapped_buffer_of_a_peer",
        "team_from_oob",
    ]);
}
