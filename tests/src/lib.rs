//! Helpers for the suites in `tests/`, which run real programs on an installed tree.
//!
//! `make test` stages that tree and names it in `PLENUM_PREFIX`. To run one suite by hand:
//!
//! ```text
//! make stage
//! PLENUM_PREFIX=$PWD/target/stage cargo test --profile checked -p plenum-tests --test c_api
//! ```

mod c_cases;
mod clients;
mod gpu;
mod mpi;
mod needs;
mod process;
mod released;
mod trace;

pub use c_cases::CCases;
pub use clients::{Clients, Outcome};
pub use gpu::{build_for_gpu, cuda_toolkit, stand_in_path};
pub use mpi::Mpi;
pub use needs::{Install, can_make_hosts, has_program, left_out};
pub use process::{in_repository, output_of, the_cores};
pub use released::{first_release_plugins, released_copies, releases};
pub use trace::Trace;
