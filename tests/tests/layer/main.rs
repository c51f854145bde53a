//! The MPI layer, preloaded into unmodified programs under each MPI. The programs are in `tests/layer`
//! and `tests/clients`.

mod binary;
mod build;
mod checking;
mod clients;
mod collectives;
mod diagnosis;
mod job;
mod languages;
mod short_path;
mod single_copy;
mod start_up;
mod summary;
mod summary_file;

/// Makes a module with one test for each of the MPIs, which calls the function of the same name.
macro_rules! under {
    ($test:ident: $($mpi:ident),+) => {
        mod $test {
            $(#[test]
            fn $mpi() {
                super::$test($crate::under!($mpi));
            })+
        }
    };
    (open_mpi) => { plenum_tests::Mpi::OpenMpi };
    (debian) => { plenum_tests::Mpi::Debian };
    (mpich) => { plenum_tests::Mpi::Mpich };
    (intel) => { plenum_tests::Mpi::Intel };
    (mpich_abi) => { plenum_tests::Mpi::MpichAbi };
    (intel_abi) => { plenum_tests::Mpi::IntelAbi };
}
use under;

#[track_caller]
fn assert_shows(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}
