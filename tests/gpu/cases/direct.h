/* NCCL called directly. It is opened at run time, so that the program also runs where there is none. */
#include "gpu.h"
#include <dlfcn.h>
#include <nccl.h>

#define NCCL(function) ((__typeof__(&function))dlsym(dlopen("libnccl.so.2", RTLD_NOW), #function))

static inline ncclComm_t connect_directly(void)
{
    ncclUniqueId own = {0}, ids[MAX_RANKS];
    ncclComm_t comm;
    if (me == 0) CHECK(!NCCL(ncclGetUniqueId)(&own));
    share(&own, ids, sizeof own);
    CHECK(!NCCL(ncclCommInitRankConfig)(&comm, np, ids[0], me, NULL));
    return comm;
}
