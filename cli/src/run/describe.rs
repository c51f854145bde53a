//! What `plenum info` says of the MPI on the path, and of how `plenum run` would reach it.

use super::launcher::{Kind, Launcher, file_of};
use crate::installed;

/// Three lines: the layer's file, the MPI, and the route.
pub(crate) fn describe() -> String {
    let layer = installed::layer();
    let file = ["mpirun", "mpiexec", "srun"].iter().find_map(|name| file_of(name.as_ref()));
    let launcher = file.and_then(|file| Launcher::identify(&file).ok());
    let mpi = launcher.as_ref().map_or("none".into(), |launcher| {
        let name = launcher.version.as_deref().unwrap_or("whichever srun starts");
        format!("{name} ({})", launcher.program.display())
    });
    let route = match (&layer, launcher.map(|launcher| launcher.kind)) {
        (None, _) => "none by default, for want of the layer",
        (_, Some(Kind::OpenMpi | Kind::Prrte)) => "the MPI layer (--via mpi), preloaded with -x",
        (_, Some(Kind::Hydra | Kind::Intel)) => "the MPI layer (--via mpi), preloaded with -genv",
        _ => "the MPI layer (--via mpi), preloaded through the environment",
    };
    let layer = layer.map_or("none beside this program (`make install` adds it)".into(), |file| {
        file.display().to_string()
    });
    format!("MPI layer: {layer}\nMPI on the path: {mpi}\nRoute of `plenum run`: {route}")
}
