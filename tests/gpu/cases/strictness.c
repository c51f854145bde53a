/* The stand-ins themselves: the other cases prove something only if these hold. */
#include "direct.h"
#include <signal.h>
#include <sys/wait.h>

CASE(the_driver_is_strict, STAND_IN)
{
    CUdeviceptr address, opened;
    CUipcMemHandle own, handles[MAX_RANKS];
    CUcontext context;
    int how;
    CHECK(cuMemAlloc(&address, 8) == CUDA_ERROR_NOT_INITIALIZED);
    CU(cuInit(0));
    CHECK(cuMemAlloc(&address, 8) == CUDA_ERROR_INVALID_CONTEXT);
    choose_gpu(me);

    buffer_t buffer = new_buffer(DEVICE, 4, 0), managed = new_buffer(MANAGED, 4, 0), pooled = new_buffer(POOLED, 4, 0);
    if (!fork()) _exit(*(volatile char *)buffer.at);
    CHECK(wait(&how) > 0 && WIFSIGNALED(how) && WTERMSIG(how) == SIGSEGV);
    CHECK(cuMemcpyAsync((CUdeviceptr)buffer.at, (CUdeviceptr)&own, 5, stream) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuIpcGetMemHandle(&own, managed.base) && cuIpcGetMemHandle(&own, pooled.base));

    /* A stream runs its work in order. */
    volatile int *gate = (int *)managed.twin;
    *gate = *(int *)pooled.twin = 0, *(int *)buffer.twin = 100 + me;
    CU(cuStreamWaitValue32(stream, (CUdeviceptr)gate, 1, CU_STREAM_WAIT_VALUE_GEQ));
    upload(buffer, stream);
    CU(cuMemcpyAsync((CUdeviceptr)pooled.twin, (CUdeviceptr)buffer.at, 4, stream));
    usleep(5000);
    CHECK(*(volatile int *)pooled.twin == 0);
    *gate = 1;
    CU(cuStreamSynchronize(stream));
    CHECK(*(int *)pooled.twin == 100 + me);

    /* A handle opens the whole allocation, and only in another process. */
    CU(cuIpcGetMemHandle(&own, (CUdeviceptr)buffer.at));
    share(&own, handles, sizeof own);
    CHECK(cuIpcOpenMemHandle(&opened, own, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) == CUDA_ERROR_INVALID_CONTEXT);
    CU(cuIpcOpenMemHandle(&opened, handles[(me + 1) % np], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CU(cuMemcpyAsync((CUdeviceptr)&how, opened + (buffer.at - (char *)buffer.base), 4, stream));
    CHECK(how == 100 + (me + 1) % np);
    meet_idle();

    CU(cuDevicePrimaryCtxRetain(&context, me + 1));
    CU(cuCtxSetCurrent(context));
    CHECK(cuMemsetD32Async(buffer.base, 0, 1, stream) == CUDA_ERROR_INVALID_HANDLE);
}

CASE(nccl_is_strict, STAND_IN)
{
    ncclResult_t state = ncclSuccess;
    choose_gpu(me);
    ncclComm_t comm = connect_directly();
    buffer_t buffer = new_buffer(DEVICE, 64, 0);
    CHECK(NCCL(ncclBroadcast)(buffer.at, buffer.at, 1, ncclInt8, np, comm, stream) == ncclInvalidArgument);
    CHECK(!NCCL(ncclAllReduce)(buffer.at, buffer.at, 4, me ? ncclInt32 : ncclFloat32, ncclSum, comm, stream));
    while (state == ncclSuccess) CHECK(!NCCL(ncclCommGetAsyncError)(comm, &state)), usleep(100);
    CHECK(state == ncclInvalidUsage && cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
    CHECK(!NCCL(ncclCommAbort)(comm));
    CU(cuStreamSynchronize(stream));

    /* Nobody else joins this one, so it stays in progress, and the thread can start nothing more. */
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    CHECK(!NCCL(ncclGetUniqueId)(&id) && NCCL(ncclCommInitRankConfig)(&comm, 2, id, 0, &config) == ncclInProgress);
    CHECK(NCCL(ncclGroupStart)() == ncclInvalidUsage);
    CHECK(!NCCL(ncclCommAbort)(comm));
    meet_idle();
}
