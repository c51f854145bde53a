// What each operation does to two elements. It gives the same bits as the host's kernels.
//
// A format says how an element is stored and accumulated. The operation is chosen at run time, once per 16 bytes: that
// costs nothing beside the loads, and keeps the PTX small.

// Numbered as in UCC.
enum Op : u32 { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, AVG = 12 };
enum Datatype : u32 {
    INT8, INT16, INT32, INT64, UINT8 = 5, UINT16, UINT32, UINT64,
    FLOAT16 = 10, FLOAT32, FLOAT64, BFLOAT16, FLOAT32_COMPLEX = 15, FLOAT64_COMPLEX,
};

template <class To, class From> __device__ inline To bits_as(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}

#define EACH_LANE(result) _Pragma("unroll") for (int i = 0; i < N; i++) { auto a = total[i], b = next[i]; total[i] = result; }

// Signed integers are stored as unsigned ones: only order and division tell them apart.
template <class Unsigned, class Register> struct Integer {
    using Stored = Unsigned;
    using Wide = Register;
    static __device__ Wide widen(Stored stored) { return stored; }
    static __device__ Wide sign(Reduction how) { return Wide(how.datatype < UINT8) << (8 * sizeof(Stored) - 1); }

    template <int N> static __device__ void combine(Reduction how, Wide (&total)[N], const Wide (&next)[N]) {
        Wide flip = sign(how);
        switch (how.op) {
        case PROD: EACH_LANE(a * b) break;
        case MAX: EACH_LANE((a ^ flip) > (b ^ flip) ? a : b) break;
        case MIN: EACH_LANE((a ^ flip) < (b ^ flip) ? a : b) break;
        case LAND: EACH_LANE(a ? b : 0) break;
        case LXOR: EACH_LANE(!a != !b) break;
        case BAND: EACH_LANE(a & b) break;
        case LOR: case BOR: EACH_LANE(a | b) break;
        case BXOR: EACH_LANE(a ^ b) break;
        default: EACH_LANE(a + b)
        }
    }

    static __device__ Wide average(Reduction how, Wide sum) {
        return sum & sign(how) ? -(Wide(Stored(-sum)) / how.divisor) : Wide(Stored(sum)) / how.divisor;
    }
    static __device__ Stored narrow(Reduction how, Wide total) {
        return how.op >= LAND && how.op <= LXOR ? total != 0 : total;
    }
};

template <class Real, class Bits> struct Float {
    using Stored = Real;
    using Wide = Real;
    static __device__ Wide widen(Stored stored) { return stored; }

    // The two choices differ only for zeros of both signs or for a NaN. Then their union is -0 or a NaN.
    static __device__ Real least(Real a, Real b) {
        return bits_as<Real>(bits_as<Bits>(a < b ? a : b) | bits_as<Bits>(b < a ? b : a));
    }

    template <int N> static __device__ void combine(Reduction how, Wide (&total)[N], const Wide (&next)[N]) {
        switch (how.op) {
        case PROD: EACH_LANE(a * b) break;
        case MAX: EACH_LANE(-least(-a, -b)) break;
        case MIN: EACH_LANE(least(a, b)) break;
        default: EACH_LANE(a + b)
        }
    }

    static __device__ Wide average(Reduction how, Wide sum) { return sum / Real(how.divisor); }
    static __device__ Stored narrow(Reduction, Wide total) { return total; }
};

// The 16-bit floats are accumulated in 32 bits and rounded once.
struct Float16 : Float<float, u32> {
    using Stored = u16;
    static __device__ float widen(u16 stored) { return widen_half(stored); }
    static __device__ u16 narrow(Reduction, float total) { return round_to_half(total); }
};

struct Bfloat16 : Float<float, u32> {
    using Stored = u16;
    static __device__ float widen(u16 stored) { return bits_as<float>(u32(stored) << 16); }
    static __device__ u16 narrow(Reduction, float total) {
        u32 bits = bits_as<u32>(total);
        return total != total ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

// Only for products: to every other operation a complex number is two real ones.
template <class Real, class Bits> struct ComplexProduct : Float<Real, Bits> {
    template <int N> static __device__ void combine(Reduction, Real (&total)[N], const Real (&next)[N]) {
#pragma unroll
        for (int i = 0; i < N; i += 2) {
            Real a = total[i], b = total[i + 1], c = next[i], d = next[i + 1];
            total[i] = a * c - b * d;
            total[i + 1] = a * d + b * c;
        }
    }
};
