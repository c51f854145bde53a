// The stand-in for libcuda.so.1, seen from inside and from the NCCL stand-in.
//
// It is stricter than a driver. Misuse that has a documented error gets that error; misuse whose result is undefined
// ends the process with a message. STANDIN_GPUS is the number of devices, 16 unless set.
#pragma once

#include <cuda.h>

#include <atomic>
#include <functional>

struct CUctx_st {
    int ordinal, physical;
    std::atomic<CUresult> sticky{CUDA_SUCCESS}; // set for good by a trap
};

// For tests, which find them with dlsym. A name is that of a function of the driver or NCCL, without its version.
extern "C" void standin_fail(const char *name, int after); // every call fails, once `after` more have succeeded
extern "C" long standin_calls(const char *name);

namespace standin {

[[noreturn]] void undefined(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Counts a call, and says whether a test wants it to fail.
bool injected(const char *name);

CUcontext current();
CUresult admit(const char *name, bool needs_context);
#define ENTER(needs_context) \
    if (CUresult refusal = standin::admit(__func__, needs_context)) return refusal

struct Span {
    CUdeviceptr start;
    size_t len;
    char *bytes;
};

// The allocation around `address`, or an empty span for pageable memory.
Span find(CUdeviceptr address);
// Where the device finds these bytes. They must lie in one allocation.
char *reach(CUdeviceptr address, size_t len);

// Fails for a stream of another context.
CUresult enqueue(CUstream stream, std::function<void()> work);
// What allocating, freeing and loading may do on a real driver, and so always do here.
void drain_all_streams();

} // namespace standin
