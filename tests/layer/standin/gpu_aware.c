/* Makes an MPI claim that it accepts GPU memory, in Open MPI's words or in MPICH's. */
#include <mpi.h>

#ifdef OPEN_MPI
int MPIX_Query_rocm_support(void) { return 1; }
#else
int MPIX_GPU_query_support(int kind, int *supported) { return *supported = kind == MPIX_GPU_SUPPORT_HIP, MPI_SUCCESS; }
#endif
