// The host's twin of the kernel's machine.cuh. kernel.cpp defines what it calls.

template <class T> inline T &at(u64 address) {
    if (address % alignof(T)) standin::undefined("a misaligned access of %zu bytes at %#llx", sizeof(T), address);
    return *reinterpret_cast<T *>(translate(address, sizeof(T)));
}

inline void store_release(u64 address, u64 value) { __atomic_store_n(&at<u64>(address), value, __ATOMIC_RELEASE); }

inline u64 load_acquire(u64 address) {
    let_others_run();
    return __atomic_load_n(&at<u64>(address), __ATOMIC_ACQUIRE);
}

inline u64 nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }
inline float widen_half(u16 bits) { return __half2float(__half_raw{bits}); }
inline u16 round_to_half(float value) { return __half_raw(__float2half_rn(value)).x; }
