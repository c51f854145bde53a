/* Every collective, type and operation. */
#include "gpu.h"

/* Each call gets fresh buffers, which the driver often puts at the addresses of the last. */
CASE(collectives, ANY_DRIVER)
{
    const int counts[] = {SMALL, MEDIUM, LARGE};
    int salt = 0;
    start_on_gpu();
    /* Without a trigger, calls that move no bytes have nothing to do with the GPU. */
    EACH_TYPE(type, engine ? ALL_TYPES : ALL_TYPES & ~SYNCS)
        for (int i = 0; i < 2 * LEN(counts); i++, salt++)
            run_moved((spec_t){type, counts[i / 2] / (np > 8 && i > 3 ? 8 : 1), .root = salt % np, .salt = salt, .in_place = i % 2,
                               .idle_rank = np > 2 && salt % 5 == 0, .layout = type & DISPLACED ? salt / 2 % 4 : PACKED}, world);
    stop_on_gpu();
}

/* More than any inbox, fragment or pinned slot holds. */
CASE(large, ANY_DRIVER)
{
    start_on_gpu();
    run_moved((spec_t){UCC_COLL_TYPE_ALLREDUCE, (17 << 20) / 4 / (np > 2 ? 2 : 1), .in_place = true}, world);
    run_moved((spec_t){UCC_COLL_TYPE_ALLTOALLV, (5 << 20) / 4 / np, .salt = 1}, world);
    stop_on_gpu();
}

CASE(any_alignment, ANY_DRIVER)
{
    start_on_gpu();
    for (int bytes = 1; bytes < 40; bytes += 3) {
        buffer_t src = new_buffer(memory_for(0), bytes * np, (me + bytes) % 16), dst = new_buffer(memory_for(1), bytes * np, bytes % 7);
        ucc_coll_args_t args = allreduce_of(src, dst, bytes * np, UCC_DT_UINT8, UCC_OP_SUM);
        STEP("bytes=%d", bytes);
        for (int i = 0; i < bytes * np; i++) src.twin[i] = i + me;
        OK(run_on_gpu(args, src, dst));
        for (int i = 0; i < bytes * np; i++) CHECK(dst.twin[i] == (char)(i * np + np * (np - 1) / 2));
        args.coll_type = UCC_COLL_TYPE_ALLTOALL;
        OK(run_on_gpu(args, src, dst));
        for (int i = 0; i < bytes * np; i++) CHECK(dst.twin[i] == (char)(me * bytes + i % bytes + i / bytes));
        free_buffer(src), free_buffer(dst);
    }
    stop_on_gpu();
}

/* A float's layout, by the width of its parts. Integers have no exponent. */
typedef struct { ucc_datatype_t type; int bytes, part, exponent; } format_t;

static const format_t FORMATS[] = {
    {UCC_DT_INT8, 1, 1}, {UCC_DT_UINT8, 1, 1}, {UCC_DT_INT16, 2, 2}, {UCC_DT_UINT16, 2, 2}, {UCC_DT_INT32, 4, 4},
    {UCC_DT_UINT32, 4, 4}, {UCC_DT_INT64, 8, 8}, {UCC_DT_UINT64, 8, 8}, {UCC_DT_INT128, 16, 8},
    {UCC_DT_FLOAT16, 2, 2, 5}, {UCC_DT_BFLOAT16, 2, 2, 8}, {UCC_DT_FLOAT32, 4, 4, 8}, {UCC_DT_FLOAT64, 8, 8, 11},
    {UCC_DT_FLOAT32_COMPLEX, 8, 4, 8}, {UCC_DT_FLOAT64_COMPLEX, 16, 8, 11},
};

/* An exact float is 1, 2 or 4, whose sums and products do not depend on their order. Others may be anything. */
static uint64_t random_part(format_t format, bool exact)
{
    uint64_t bits = (uint64_t)mrand48() << 32 ^ mrand48();
    int fraction = 8 * format.part - 1 - format.exponent;
    uint64_t one = (1ull << format.exponent) / 2 - 1, sign = bits & 1ull << (8 * format.part - 1);
    if (!format.exponent) return lrand48() % 4 ? bits : 0;
    if (exact) return sign | (one + lrand48() % 3) << fraction;
    int kind = lrand48() % 16;
    return kind == 0 ? sign : kind < 4 ? bits : sign | (one - 2 + kind % 5) << fraction | (bits & ((1ull << fraction) - 1));
}

static bool is_nan(format_t format, const char *part)
{
    uint64_t bits = 0, magnitude = ~0ull >> (65 - 8 * format.part);
    memcpy(&bits, part, format.part);
    return format.exponent && (bits & magnitude) > (magnitude & ~(magnitude >> format.exponent));
}

/* The oracle is the library's own host path, which other suites check against scalar code. */
static void compare_with_host(bool exact)
{
    enum { BYTES = 16 * 131 };
    char on_host[BYTES];
    start_on_gpu();
    srand48(me + 1);
    buffer_t src = new_buffer(memory_for(0), BYTES, 0), dst = new_buffer(memory_for(1), BYTES, 0);
    for (const format_t *format = FORMATS; format < FORMATS + LEN(FORMATS); format++)
        for (ucc_reduction_op_t op = 0; op < UCC_OP_LAST; op++) {
            int count = BYTES / format->bytes - 1;
            STEP("datatype=%d op=%d", (int)(format->type >> 3), op);
            for (int at = 0; at < BYTES; at += format->part) memcpy(src.twin + at, &(uint64_t){random_part(*format, exact)}, format->part);
            ucc_status_t status = run_args(allreduce_args(src.twin, on_host, count, format->type, op), world);
            if (status == UCC_ERR_NOT_SUPPORTED) continue;
            OK(status);
            OK(run_on_gpu(allreduce_of(src, dst, count, format->type, op), src, dst));
            for (int at = 0; at < count * format->bytes; at += format->part)
                CHECK(!memcmp(dst.twin + at, on_host + at, format->part) || (is_nan(*format, dst.twin + at) && is_nan(*format, on_host + at)));
        }
    stop_on_gpu();
}

CASE(reductions, ANY_DRIVER) { compare_with_host(true); }
CASE(same_bits_as_the_host, ANY_DRIVER) { compare_with_host(false); }

CASE(team_of_one, ANY_DRIVER)
{
    start_on_gpu();
    ucc_team_h alone = create_team(strided_team(me, 1, 1, 1));
    if (engine) OK(ucc_ee_destroy(engine)), engine = open_engine(alone, stream);
    EACH_TYPE(type, ALL_TYPES) run_moved((spec_t){type, LARGE * 5, .size = 1, .salt = type % 7}, alone);
    destroy_team(alone);
    stop_on_gpu();
}

/* With GPU_TWO_HOSTS, a root gives UCX its buffer for one rank, and stages it for another. No run may get the last one's copy. */
CASE(one_payload_on_two_links, STAND_IN)
{
    start_on_gpu();
    for (int root = 0; root < np; root++) {
        moved_t moved = move_call(new_call((spec_t){UCC_COLL_TYPE_BCAST, 4096, .root = root}));
        add_flags(&moved.call->args, UCC_COLL_ARGS_FLAG_PERSISTENT);
        init_call(moved.call, world);
        for (int run = 0; run < 3; run++) fill_call(moved.call, run), post_moved(&moved), check_moved(&moved);
        free_moved(&moved);
    }
    /* Ranks 0 and 2 have used UCX only to reach rank 1. */
    CHECK(calls_of("ucpFromGpu") == (me == 1 ? 6 : 3));
    stop_on_gpu();
}
