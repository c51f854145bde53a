// Allocations, IPC and copies.
//
// A device address is a mapping that nobody may touch. Its bytes are in a memfd, mapped elsewhere, which is how other
// processes open them.
#include "standin.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>

using namespace standin;

namespace {

enum Kind { DEVICE, POOLED, IMPORTED, MANAGED, PINNED };

// Kept in the page before the bytes, where importers see it too.
struct Ledger {
    std::atomic<int> importers;
    long serial;
};
constexpr size_t PAGE = 4096;

struct Allocation : Span {
    Kind kind;
    CUcontext context;
    int fd, opened;
    Ledger &ledger() const { return *reinterpret_cast<Ledger *>(bytes - PAGE); }
};

struct Handle {
    pid_t pid;
    int fd;
    size_t len;
    long serial;
};

std::recursive_mutex lock;
auto &allocations = *new std::map<CUdeviceptr, Allocation>;

std::optional<Allocation> around(CUdeviceptr address) {
    std::lock_guard held(lock);
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return {};
    const Allocation &found = std::prev(after)->second;
    return address - found.start < found.len ? std::optional(found) : std::nullopt;
}

Allocation add(Kind kind, int fd, size_t len) {
    char *bytes = static_cast<char *>(mmap(nullptr, PAGE + len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) + PAGE;
    void *start = kind >= MANAGED ? bytes : mmap(nullptr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::lock_guard held(lock);
    return allocations[CUdeviceptr(start)] = {{CUdeviceptr(start), len, bytes}, kind, current(), fd, 1};
}

CUresult allocate(CUdeviceptr *address, size_t len, Kind kind) {
    static std::atomic<long> serial;
    if (len == 0) return CUDA_ERROR_INVALID_VALUE;
    if (kind != POOLED) drain_all_streams();
    int fd = memfd_create("standin", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, PAGE + len)) return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation made = add(kind, fd, len);
    made.ledger().serial = ++serial << 24 | getpid();
    memset(made.bytes, 0x5a, std::min<size_t>(len, 1 << 16)); // nothing promises zeros
    *address = made.start;
    return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address, std::initializer_list<Kind> kinds) {
    std::lock_guard held(lock);
    auto found = around(address);
    if (!found || found->start != address || !std::count(kinds.begin(), kinds.end(), found->kind))
        return CUDA_ERROR_INVALID_VALUE;
    if (--allocations[address].opened > 0) return CUDA_SUCCESS;
    if (found->kind == IMPORTED) found->ledger().importers--;
    else if (found->ledger().importers) undefined("freeing memory that another process has open");
    allocations.erase(address);
    if (found->kind < MANAGED) munmap(reinterpret_cast<void *>(address), found->len);
    munmap(found->bytes - PAGE, PAGE + found->len);
    close(found->fd);
    return CUDA_SUCCESS;
}

bool overruns(CUdeviceptr address, size_t len) {
    Span span = find(address);
    return span.bytes && address + len > span.start + span.len;
}

} // namespace

Span standin::find(CUdeviceptr address) {
    auto found = around(address);
    return found ? Span(*found) : Span{};
}

char *standin::reach(CUdeviceptr address, size_t len) {
    Span span = find(address);
    if (!span.bytes || overruns(address, len)) undefined("the device cannot reach %zu bytes at %#llx", len, address);
    return span.bytes + (address - span.start);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t len) {
    ENTER(true);
    return allocate(address, len, DEVICE);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t len, unsigned flags) {
    ENTER(true);
    return flags == CU_MEM_ATTACH_GLOBAL ? allocate(address, len, MANAGED) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t len, CUstream) {
    ENTER(true);
    return allocate(address, len, POOLED);
}

CUresult cuMemHostAlloc(void **address, size_t len, unsigned) {
    ENTER(true);
    return allocate(reinterpret_cast<CUdeviceptr *>(address), len, PINNED);
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER(true);
    drain_all_streams();
    return release(address, {DEVICE, POOLED, MANAGED});
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER(true);
    return enqueue(stream, [=] {
        if (release(address, {POOLED})) undefined("cuMemFreeAsync of %#llx, which is not from a pool", address);
    });
}

CUresult cuMemFreeHost(void *address) {
    ENTER(true);
    drain_all_streams();
    return release(CUdeviceptr(address), {PINNED});
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *device, void *host, unsigned flags) {
    ENTER(true);
    auto found = around(*device = CUdeviceptr(host));
    return found && found->kind == PINNED && !flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address) {
    ENTER(false);
    auto found = around(address);
    for (unsigned i = 0; i < count; i++) {
        auto answer = [&](auto value) { memcpy(data[i], &value, sizeof value); };
        switch (attributes[i]) {
        // A pool's memory belongs to no context.
        case CU_POINTER_ATTRIBUTE_CONTEXT: answer(found && found->kind != POOLED ? found->context : nullptr); break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: answer(unsigned(found && found->kind == MANAGED)); break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: answer(found ? found->context->ordinal : int(CU_DEVICE_INVALID)); break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            answer(!found ? 0u : found->kind == PINNED ? unsigned(CU_MEMORYTYPE_HOST) : unsigned(CU_MEMORYTYPE_DEVICE));
            break;
        default: return CUDA_ERROR_INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address) {
    ENTER(true);
    auto found = around(address);
    if (!found || found->kind != DEVICE) return CUDA_ERROR_INVALID_VALUE;
    Handle handle = {getpid(), found->fd, found->len, found->ledger().serial}; // of the whole allocation
    memcpy(out, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle opaque, unsigned flags) {
    ENTER(true);
    Handle handle;
    memcpy(&handle, &opaque, sizeof handle);
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
    if (handle.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    drain_all_streams();
    std::lock_guard held(lock);
    for (auto &[start, known] : allocations) {
        if (known.kind != IMPORTED || known.ledger().serial != handle.serial) continue;
        known.opened++;
        *address = start;
        return CUDA_SUCCESS;
    }
    int fd = open(("/proc/" + std::to_string(handle.pid) + "/fd/" + std::to_string(handle.fd)).c_str(), O_RDWR);
    long serial = 0;
    if (pread(fd, &serial, sizeof serial, offsetof(Ledger, serial)) < 0 || serial != handle.serial)
        return close(fd), CUDA_ERROR_INVALID_HANDLE;
    Allocation made = add(IMPORTED, fd, handle.len);
    made.ledger().importers++;
    *address = made.start;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    ENTER(true);
    drain_all_streams();
    return release(address, {IMPORTED});
}

// Pageable memory is read before the call returns, and a copy into it waits for the stream.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) {
    ENTER(true);
    if (overruns(to, len) || overruns(from, len)) return CUDA_ERROR_INVALID_VALUE;
    if (to < from + len && from < to + len) undefined("a copy between overlapping regions");
    if (len == 0) return CUDA_SUCCESS;
    bool to_pageable = !find(to).bytes;
    std::string staged = find(from).bytes ? "" : std::string(reinterpret_cast<char *>(from), len);
    CUresult result = enqueue(stream, [=] {
        memcpy(to_pageable ? reinterpret_cast<char *>(to) : reach(to, len), staged.empty() ? reach(from, len) : staged.data(), len);
    });
    return !result && to_pageable ? cuStreamSynchronize(stream) : result;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    ENTER(true);
    if (to % 4 || !find(to).bytes || overruns(to, 4 * count)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] { std::fill_n(reinterpret_cast<unsigned *>(reach(to, 4 * count)), count, value); });
}

static bool takes_memory_operations(CUdeviceptr address) {
    auto found = around(address);
    return found && found->kind != MANAGED && address % 4 == 0;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
    ENTER(true);
    if (!takes_memory_operations(address) || flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] {
        while (int(__atomic_load_n(reinterpret_cast<unsigned *>(reach(address, 4)), __ATOMIC_ACQUIRE) - value) < 0) usleep(20);
    });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
    ENTER(true);
    if (!takes_memory_operations(address) || flags) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] { __atomic_store_n(reinterpret_cast<unsigned *>(reach(address, 4)), value, __ATOMIC_RELEASE); });
}
