// Comes before the assertions that plenum-cuda-sys writes about its own declarations.
#include <cuda.h>
#include <nccl.h>

#include <initializer_list>

// Whether a function returns a 32-bit code, and its arguments have these sizes.
template <class Code, class... Arguments> constexpr bool takes(Code (*)(Arguments...), std::initializer_list<size_t> sizes) {
    [[maybe_unused]] auto size = sizes.begin();
    return sizeof(Code) == 4 && sizes.size() == sizeof...(Arguments) && ((sizeof(Arguments) == *size++) && ...);
}
