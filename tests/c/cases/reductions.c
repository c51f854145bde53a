/* Datatypes and operations, as a C compiler computes them. */
#include "../harness/harness.h"
#include <complex.h>
#include <math.h>

enum { COUNT = 67 }; /* past a whole number of vectors, at any width */
#define BIT(op) (1 << UCC_OP_##op)
enum {
    ARITHMETIC = BIT(SUM) | BIT(PROD) | BIT(AVG),
    ORDERED = ARITHMETIC | BIT(MIN) | BIT(MAX),
    INTEGRAL = ORDERED | BIT(LAND) | BIT(LOR) | BIT(LXOR) | BIT(BAND) | BIT(BOR) | BIT(BXOR)
};
#define EACH_OP(op, set) for (ucc_reduction_op_t op = 0; op < UCC_OP_LAST; op++) if (1 << op & (set))

/* Small enough for every type to hold the exact result at 8 ranks; negative only where the type allows. */
static int input(int rank, int i, bool with_sign)
{
    int size = rank < 4 ? (i >> rank) % 4 : (i >> rank) % 2;
    return with_sign && rank == 1 ? -size : size;
}

static int fold(ucc_reduction_op_t op, int a, int b)
{
    switch (op) {
    case UCC_OP_PROD: return a * b;
    case UCC_OP_MAX: return a > b ? a : b;
    case UCC_OP_MIN: return a < b ? a : b;
    case UCC_OP_LAND: return a && b;
    case UCC_OP_LOR: return a || b;
    case UCC_OP_LXOR: return !a != !b;
    case UCC_OP_BAND: return a & b;
    case UCC_OP_BOR: return a | b;
    case UCC_OP_BXOR: return a ^ b;
    default: return a + b;
    }
}

static double expected(ucc_reduction_op_t op, int i, bool with_sign)
{
    int result = input(0, i, with_sign);
    for (int rank = 1; rank < np; rank++) result = fold(op, result, input(rank, i, with_sign));
    return op == UCC_OP_AVG ? (double)result / np : result;
}

/* Only an average may be inexact, and then by no more than `slack`. */
#define REDUCE_AS(T, datatype, ops, with_sign, slack, encode, decode) \
    EACH_OP(op, ops) { \
        T src[COUNT], dst[COUNT]; \
        STEP(#datatype " op=%d", op); \
        memset(src, 0, sizeof src), JUNK(dst); \
        for (int i = 0; i < COUNT; i++) src[i] = encode(input(me, i, with_sign)); \
        OK(run_args(allreduce_args(src, dst, COUNT, datatype, op), world)); \
        for (int i = 0; i < COUNT; i++) \
            CHECK(fabs((double)decode(dst[i]) - (double)decode((T)encode(expected(op, i, with_sign)))) <= (op == UCC_OP_AVG ? slack : 0)); \
    }
#define INTEGERS(T, datatype, with_sign) REDUCE_AS(T, datatype, INTEGRAL, with_sign, 0, , )
#define REALS(T, datatype) REDUCE_AS(T, datatype, ORDERED, true, 1e-6, , )

CASE(reduce_integers, REFERENCE_TOO)
{
    start();
    INTEGERS(int8_t, UCC_DT_INT8, true) INTEGERS(uint8_t, UCC_DT_UINT8, false)
    INTEGERS(int16_t, UCC_DT_INT16, true) INTEGERS(uint16_t, UCC_DT_UINT16, false)
    INTEGERS(int32_t, UCC_DT_INT32, true) INTEGERS(uint32_t, UCC_DT_UINT32, false)
    INTEGERS(int64_t, UCC_DT_INT64, true) INTEGERS(uint64_t, UCC_DT_UINT64, false)
    stop();
}

CASE(reduce_128_bit_integers, PLENUM_ONLY("it reports OK and computes nothing"))
{
    start();
    INTEGERS(__int128, UCC_DT_INT128, true) INTEGERS(unsigned __int128, UCC_DT_UINT128, false)
    stop();
}

/* The 16-bit formats, for zero and normal numbers. Encoding truncates. */
typedef union { float real; uint32_t bits; } single_t;
static uint16_t to_bfloat(float x) { return (single_t){x}.bits >> 16; }
static float from_bfloat(uint16_t x) { return (single_t){.bits = (uint32_t)x << 16}.real; }
static uint16_t to_half(float x) { return (x < 0) << 15 | (single_t){fabsf(x) * 0x1p-112f}.bits >> 13; }
static float from_half(uint16_t x) { return (single_t){.bits = (x & 0x7FFF) << 13}.real * (x >> 15 ? -0x1p112f : 0x1p112f); }

CASE(reduce_reals, REFERENCE_TOO)
{
    start();
    REALS(float, UCC_DT_FLOAT32) REALS(double, UCC_DT_FLOAT64) REALS(long double, UCC_DT_FLOAT128)
    REDUCE_AS(uint16_t, UCC_DT_BFLOAT16, ORDERED, true, 0.04, to_bfloat, from_bfloat)
    stop();
}

CASE(reduce_float16, PLENUM_ONLY("it reports OK and computes nothing"))
{
    start();
    REDUCE_AS(uint16_t, UCC_DT_FLOAT16, ORDERED, true, 0.005, to_half, from_half)
    stop();
}

#define COMPLEXES(T, datatype) \
    EACH_OP(op, ARITHMETIC) { \
        T src[COUNT], dst[COUNT]; \
        STEP(#datatype " op=%d", op); \
        for (int i = 0; i < COUNT; i++) src[i] = input(me, i, true) + I * (me % 2); \
        OK(run_args(allreduce_args(src, dst, COUNT, datatype, op), world)); \
        for (int i = 0; i < COUNT; i++) CHECK(cabsl(dst[i] - expected_complex(op, i)) <= (op == UCC_OP_AVG ? 1e-6 : 0)); \
    }

static double complex expected_complex(ucc_reduction_op_t op, int i)
{
    double complex result = op == UCC_OP_PROD;
    for (int rank = 0; rank < np; rank++) {
        double complex next = input(rank, i, true) + I * (rank % 2);
        result = op == UCC_OP_PROD ? result * next : result + next;
    }
    return op == UCC_OP_AVG ? result / np : result;
}

CASE(reduce_complex, REFERENCE_TOO)
{
    start();
    COMPLEXES(float complex, UCC_DT_FLOAT32_COMPLEX) COMPLEXES(double complex, UCC_DT_FLOAT64_COMPLEX)
    COMPLEXES(long double complex, UCC_DT_FLOAT128_COMPLEX)
    stop();
}

/* 256 + 3 lies halfway between the bfloat16 numbers 258 and 260, and 256 + 1 between 256 and 258. */
CASE(bfloat16_rounds_to_nearest_even, PLENUM_ONLY("it truncates"))
{
    uint16_t src[] = {to_bfloat(me == 0 ? 256 : me == 1 ? 3 : 0), to_bfloat(me == 0 ? 256 : me == 1)}, dst[2];
    start();
    OK(run_args(allreduce_args(src, dst, 2, UCC_DT_BFLOAT16, UCC_OP_SUM), world));
    CHECK(from_bfloat(dst[0]) == 260 && from_bfloat(dst[1]) == 256);
    stop();
}

/* Long enough for streaming stores, whose scalar head depends on where each rank's destination starts. */
CASE(nans_of_both_signs_give_all_ranks_the_same_bits, PLENUM_ONLY("its bits depend on the compiler"))
{
    enum { LONG = 1 << 20 };
    static float src[LONG], room[LONG + MAX_RANKS];
    float *dst = room + me;
    setenv("UCC_TUNE", "allreduce:@direct", 1);
    start();
    for (int i = 0; i < LONG; i++) src[i] = me == 0 ? NAN : -NAN;
    EACH_OP(op, BIT(SUM) | BIT(PROD) | BIT(AVG)) {
        OK(run_args(allreduce_args(src, dst, LONG, UCC_DT_FLOAT32, op), world));
        for (int i = 0; i < LONG; i++) CHECK(isnan(dst[i]) && !signbit(dst[i]));
    }
    stop();
}

CASE(min_and_max_keep_nan, PLENUM_ONLY("its result depends on the order"))
{
    double src[MAX_RANKS], dst[MAX_RANKS];
    long double wide[MAX_RANKS] = {0};
    start();
    EACH_OP(op, BIT(MIN) | BIT(MAX)) {
        for (int i = 0; i < np; i++) src[i] = i == me ? NAN : me;
        OK(run_args(allreduce_args(src, dst, np, UCC_DT_FLOAT64, op), world));
        for (int i = 0; i < np; i++) CHECK(isnan(dst[i])), wide[i] = src[i];
        OK(run_args(allreduce_args(wide, wide, np, UCC_DT_FLOAT128, op), world));
        for (int i = 0; i < np; i++) CHECK(isnan(wide[i]));
    }
    stop();
}

/* Only rank 0 tries, so a refusal that took a number would put it out of step. */
CASE(meaningless_pairs_are_refused, PLENUM_ONLY("it accepts them and reports OK"))
{
    long double complex src[1] = {0}, dst[1];
    start();
    for (int id = 0; !me && id < UCC_DT_PREDEFINED_LAST; id++) {
        ucc_datatype_t type = UCC_PREDEFINED_DT(id);
        int meaningful = type <= UCC_DT_UINT128 ? INTEGRAL : type <= UCC_DT_FLOAT128 ? ORDERED : ARITHMETIC;
        EACH_OP(op, ~meaningful) {
            STEP("datatype=%d op=%d", id, op);
            REFUSED(init_only(allreduce_args(src, dst, 1, type, op), world));
        }
    }
    exercise(world, me, np, 0);
    stop();
}

/* ---- Generic datatypes ---- */

typedef struct { int32_t best, owner, total; } triple_t;

static triple_t triple_of(int rank, int i) { return (triple_t){(rank + i) % np, rank, i + rank}; }

static void *context_seen;

static ucc_status_t keep_best(const ucc_reduce_cb_params_t *job)
{
    context_seen = job->cb_ctx;
    for (size_t i = 0; i < job->count; i++) {
        triple_t result = ((triple_t *)job->src1)[i];
        for (size_t vector = 0; vector < job->n_vectors; vector++) {
            triple_t next = ((triple_t *)((char *)job->src2 + vector * job->stride))[i];
            result.total += next.total;
            if (next.best > result.best) result.best = next.best, result.owner = next.owner;
        }
        ((triple_t *)job->dst)[i] = result;
    }
    return UCC_OK;
}

static ucc_datatype_t new_generic(size_t bytes, uint64_t flags)
{
    ucc_generic_dt_ops_t ops = {UCC_GENERIC_DT_OPS_FIELD_FLAGS, flags, bytes, .reduce = {keep_best, &np}};
    ucc_datatype_t type;
    OK(ucc_dt_create_generic(&ops, NULL, &type));
    explicit_bzero(&ops, sizeof ops);
    CHECK((type & UCC_DATATYPE_CLASS_MASK) == UCC_DATATYPE_GENERIC);
    return type;
}

static void reduce_triples(ucc_coll_type_t collective)
{
    static const int counts[] = {1, MEDIUM, LARGE};
    static triple_t src[LARGE], dst[LARGE];
    start();
    ucc_datatype_t type = new_generic(sizeof *src, UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE);
    for (int i = 0; i < LARGE; i++) src[i] = triple_of(me, i);
    for (const int *count = counts; count < counts + LEN(counts); count++) {
        ucc_coll_args_t args = allreduce_args(src, dst, *count, type, UCC_OP_SUM);
        args.coll_type = collective;
        args.root = 0;
        JUNK(dst);
        OK(run_args(args, world));
        for (int i = 0; i < *count && (!me || collective == UCC_COLL_TYPE_ALLREDUCE); i++)
            CHECK(dst[i].best == np - 1 && triple_of(dst[i].owner, i).best == np - 1 && dst[i].total == np * i + np * (np - 1) / 2);
    }
    ucc_dt_destroy(type);
    stop();
}

CASE(generic_datatype_reduce, REFERENCE_TOO) { reduce_triples(UCC_COLL_TYPE_REDUCE); }

CASE(generic_datatype_allreduce, PLENUM_ONLY("it hands the callback bad pointers and no cb_ctx"))
{
    reduce_triples(UCC_COLL_TYPE_ALLREDUCE);
    CHECK(context_seen == &np);
}

static void *reduce_triples_in_thread(void *unused)
{
    reduce_triples(UCC_COLL_TYPE_ALLREDUCE);
    return unused;
}

CASE(generic_datatype_on_a_small_stack, PLENUM_ONLY("the reference promises no such limit"))
{
    on_a_small_stack(reduce_triples_in_thread);
}

static ucc_status_t call_the_library(const ucc_reduce_cb_params_t *job)
{
    progress();
    INVALID(init_only(junk_args(UCC_COLL_TYPE_BARRIER), world));
    return keep_best(job);
}

static void reduce_and_meddle(ucc_thread_mode_t mode)
{
    uint64_t flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE;
    ucc_generic_dt_ops_t ops = {UCC_GENERIC_DT_OPS_FIELD_FLAGS, flags, sizeof(triple_t), .reduce = {call_the_library}};
    ucc_datatype_t type;
    triple_t src = triple_of(me, 0), dst;
    start_as(NULL, mode);
    OK(ucc_dt_create_generic(&ops, NULL, &type));
    OK(run_args(allreduce_args(&src, &dst, 1, type, UCC_OP_SUM), world));
    CHECK(dst.owner == np - 1);
    ucc_dt_destroy(type);
    stop();
}

CASE(reduce_callback_may_not_call, PLENUM_ONLY("it does not check")) { reduce_and_meddle(UCC_THREAD_SINGLE); }
CASE(reduce_callback_may_not_call_under_lock, PLENUM_ONLY("it does not check")) { reduce_and_meddle(UCC_THREAD_MULTIPLE); }

static void move_as_generic(int types)
{
    start();
    ucc_datatype_t generic = new_generic(sizeof(int32_t), UCC_GENERIC_DT_OPS_FLAG_CONTIG);
    EACH_TYPE(type, types) {
        call_t *call = new_call((spec_t){type, MEDIUM});
        ucc_coll_args_t *args = &call->args;
        *(call->src.counts ? &args->src.info_v.datatype : &args->src.info.datatype) = generic;
        *(call->dst.counts ? &args->dst.info_v.datatype : &args->dst.info.datatype) = generic;
        finish_call(post_call(call, world));
    }
    ucc_dt_destroy(generic);
    stop();
}

CASE(generic_datatype_bcast, REFERENCE_TOO) { move_as_generic(UCC_COLL_TYPE_BCAST); }
CASE(generic_datatype_moves, PLENUM_ONLY("it refuses most")) { move_as_generic(ALLGATHERS | GATHERS | SCATTERS | ALLTOALLS); }

CASE(generic_datatype_without_reduce_is_refused, PLENUM_ONLY("it accepts the call"))
{
    int32_t src = 1, dst;
    start();
    ucc_datatype_t type = new_generic(sizeof src, UCC_GENERIC_DT_OPS_FLAG_CONTIG);
    FAILS(init_only(allreduce_args(&src, &dst, 1, type, UCC_OP_SUM), world));
    ucc_dt_destroy(type);
    stop();
}
