//! The limits that `make growth` checks, on a host of modest size and with short messages.

use std::process::Command;

use plenum_tests::{Install, has_program, in_repository, output_of};

#[test]
fn address_space_and_idle_polls_stay_within_their_limits_on_32_ranks() {
    let Some(plenum) = Install::plenum().filter(|_| has_program("valgrind")) else { return };
    let mut growth = Command::new(in_repository("benches/growth"));
    let table = output_of(growth.arg(plenum.library()).args("--ranks 4 32 --kib 64".split(' ')));
    assert!(table.ends_with("No limit is broken.\n"), "{table}");
}
