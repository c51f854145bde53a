/* A stand-in for an MPICH that was built with UCC: a shared object that holds both PMPI_Init and the allgather. */
#include <ucc/api/ucc.h>

static ucc_oob_coll_t inner;

int PMPI_Init(void) { return 0; }

static ucc_status_t allgather(void *mine, void *all, size_t bytes, void *info, void **request)
{
    return inner.allgather(mine, all, bytes, info, request);
}

void take_over_allgather(ucc_oob_coll_t *oob)
{
    inner = *oob;
    oob->allgather = allgather;
}
