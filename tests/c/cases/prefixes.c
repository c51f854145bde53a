/* What Open MPI and OpenSHMEM need, and the calls of theirs that must be left to their own fallback. */
#include "../harness/harness.h"
#include <stdio.h>
#include <sys/mman.h>

static ucc_status_t sum_long_doubles(void)
{
    long double mine = 1.25L, sum = 0;
    ucc_status_t status = run_args(allreduce_args(&mine, &sum, 1, UCC_DT_FLOAT128, UCC_OP_SUM), world);
    CHECK(status < 0 || sum == 1.25L * np);
    return status;
}

/* Open MPI sends IEEE binary128 under this name. Moving it is safe. */
CASE(ompi_refuses_float128_reductions, PLENUM_ONLY("it sums MPI_REAL16 as long double"))
{
    long double value = me;
    start_as("OMPI", UCC_THREAD_SINGLE);
    REFUSED(sum_long_doubles());
    OK(run_args(bcast_args(&value, 1, UCC_DT_FLOAT128, 2), world));
    CHECK(value == 2);
    stop();
}

/* A root that alone has a derived type never enters the library, and the others would wait for it. */
CASE(ompi_refuses_scatter, REFERENCE_TOO)
{
    start_as("OMPI", UCC_THREAD_SINGLE);
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_SCATTER, SMALL});
    if (me) REFUSED(init_only(call->args, world));
    free_call(call);
    exercise(world, me, np, 0);
    stop();
}

CASE(ompi_refuses_scatterv, PLENUM_ONLY("it serves it, and hangs on a root with a derived type"))
{
    start_as("OMPI", UCC_THREAD_SINGLE);
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_SCATTERV, SMALL});
    REFUSED(init_only(call->args, world));
    free_call(call);
    stop();
}

CASE(ompi_scatter_follows_rank_0, PLENUM_ONLY("it has no such setting"))
{
    setenv("UCC_OMPI_SCATTER", me ? "no" : "yes", 1);
    start_as("OMPI", UCC_THREAD_SINGLE);
    EACH_TYPE(type, SCATTERS) run_call((spec_t){type, SMALL}, world);
    stop();
}

/* Only the root sees the total, so it may not refuse the call. Init touches no buffer. */
CASE(ompi_gather_total_overflows_an_int, REFERENCE_TOO)
{
    static char src, dst;
    start_as("OMPI", UCC_THREAD_SINGLE);
    for (uint64_t total = 3ull << 30; total < 1ull << 33; total *= 2) {
        uint64_t each = total / np;
        ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_GATHER);
        args.root = 0;
        args.src.info = (ucc_coll_buffer_info_t){&src, each, UCC_DT_INT8, UCC_MEMORY_TYPE_UNKNOWN};
        args.dst.info = (ucc_coll_buffer_info_t){&dst, (int32_t)(each * np), UCC_DT_INT8, UCC_MEMORY_TYPE_UNKNOWN};
        OK(init_only(args, world));
    }
    stop();
}

/* Open MPI's `int` for the total of `each` elements to every rank. Init touches no buffer. */
static ucc_coll_buffer_info_t total_of(uint64_t each, ucc_datatype_t type)
{
    static char untouched;
    return (ucc_coll_buffer_info_t){&untouched, (int32_t)(each * np), type, UCC_MEMORY_TYPE_HOST};
}

/* The source's total wraps to a few bytes, and the destination's does not, which looks like too much room. */
CASE(ompi_alltoall_total_overflows_an_int, PLENUM_ONLY("it uses the overflowed total"))
{
    uint64_t doubles = (1 << 29) / np + 1;
    start_as("OMPI", UCC_THREAD_SINGLE);
    for (int room = 0; room < 2; room++) {
        ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_ALLTOALL);
        args.src.info = total_of(8 * doubles, UCC_DT_INT8);
        args.dst.info = total_of(doubles + room, UCC_DT_FLOAT64);
        INVALID(init_only(args, world));
    }
    exercise(world, me, np, 0);
    stop();
}

static ucc_coll_args_t scatter_beyond_an_int(void)
{
    uint64_t each = (1ull << 32) / np + 1;
    void *room = mmap(NULL, each, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(room != MAP_FAILED);
    ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_SCATTER);
    args.root = 0;
    args.src.info = total_of(each, UCC_DT_INT8);
    args.dst.info = (ucc_coll_buffer_info_t){room, each, UCC_DT_INT8, UCC_MEMORY_TYPE_HOST};
    setenv("UCC_OMPI_SCATTER", "yes", 1);
    return args;
}

CASE(ompi_scatter_total_is_repaired, PLENUM_ONLY("it has no scatter"))
{
    char text[4096] = "", wanted[64];
    ucc_coll_args_t args = scatter_beyond_an_int();
    setenv("UCC_COLL_TRACE", "info", 1);
    start_as("OMPI", UCC_THREAD_SINGLE);
    int log = fileno(tmpfile()), out = dup(1), err = dup(2);
    dup2(log, 1), dup2(log, 2);
    ucc_status_t status = init_only(args, world);
    dup2(out, 1), dup2(err, 2);
    OK(status);
    sprintf(wanted, "scatter bytes=%lu ", args.dst.info.count * np);
    CHECK(me || (pread(log, text, sizeof text - 1, 0) > 0 && strstr(text, wanted)));
    stop();
}

/* In place, the root has nothing to repair its total by. Its message must not pass for a short one. */
CASE(ompi_scatter_in_place_overflow_is_an_error, PLENUM_ONLY("it has no scatter"))
{
    static char src[MAX_RANKS];
    ucc_coll_args_t args = scatter_beyond_an_int();
    args.src.info = (ucc_coll_buffer_info_t){src, np, UCC_DT_INT8, UCC_MEMORY_TYPE_HOST};
    if (me == 0) add_flags(&args, UCC_COLL_ARGS_FLAG_IN_PLACE);
    setenv("UCC_ON_ERROR", "return", 1);
    start_as("OMPI", UCC_THREAD_SINGLE);
    CHECK(run_args(args, world) < 0 || me == 0);
    stop();
}

/* The rank that gives too much room must be refused like the others, with no barrier in the call's place. */
CASE(ompi_roomy_alltoall_is_refused_on_all_ranks, PLENUM_ONLY("it does not read the rule"))
{
    setenv("UCC_TUNE", "alltoall:1m-inf:0", 1);
    start_as("OMPI", UCC_THREAD_SINGLE);
    ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_ALLTOALL);
    args.src.info = total_of(1 << 20, UCC_DT_INT8);
    args.dst.info = total_of((1 << 20) + me, UCC_DT_INT8);
    REFUSED(init_only(args, world));
    exercise(world, me, np, 0);
    stop();
}

CASE(oshmem_sums_long_double, REFERENCE_TOO)
{
    start_as("OSHMEM", UCC_THREAD_SINGLE);
    OK(sum_long_doubles());
    stop();
}

static ucc_team_h oshmem_team(group_t *group)
{
    ucc_team_params_t params = oob_team(*group);
    params.mask |= UCC_TEAM_PARAM_FIELD_FLAGS | UCC_TEAM_PARAM_FIELD_EP_MAP;
    params.flags = UCC_TEAM_FLAG_COLL_WORK_BUFFER;
    params.ep_map = (ucc_ep_map_t){UCC_EP_MAP_ARRAY, group->size, .array = {group->ranks, sizeof(int)}};
    return create_team(params);
}

/* OpenSHMEM passes the root's PE number, which is its team rank only where the map is the identity. */
CASE(oshmem_refuses_bcast_on_shifted_sets, PLENUM_ONLY("it broadcasts from the wrong rank"))
{
    group_t all = everyone(), shifted = strided(1, 1, np - 1);
    int32_t word = 0;
    start_as("OSHMEM", UCC_THREAD_SINGLE);
    ucc_team_h team = oshmem_team(&all);
    exercise(team, me, np, 1);
    destroy_team(team);
    if (me) {
        team = oshmem_team(&shifted);
        REFUSED(init_only(bcast_args(&word, 4, UCC_DT_INT8, 1), team));
        FAILS(init_only(bcast_args(&word, 4, UCC_DT_INT8, np - 1), team));
        run_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL, me - 1, np - 1}, team);
        destroy_team(team);
    }
    stop();
}

CASE(oshmem_unmapped_type_or_op_is_refused, PLENUM_ONLY("it does not check them"))
{
    int32_t src = 1, dst;
    start_as("OSHMEM", UCC_THREAD_SINGLE);
    FAILS(init_only(allreduce_args(&src, &dst, 1, -1, UCC_OP_SUM), world));
    FAILS(init_only(allreduce_args(&src, &dst, 1, UCC_DT_INT32, -1), world));
    exercise(world, me, np, 0);
    stop();
}

CASE(oshmem_alltoall_in_symmetric_heap, REFERENCE_TOO)
{
    static struct { long work[64], src[MAX_RANKS], dst[MAX_RANKS]; } heap;
    group_t all = everyone();
    ucc_mem_map_t *segment = malloc(sizeof *segment);
    ucc_context_params_t params = context_over(all);
    *segment = (ucc_mem_map_t){&heap, sizeof heap};
    params.mask |= UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS;
    params.mem_params = (ucc_mem_map_params_t){segment, 1};
    lib = open_lib("OSHMEM", UCC_THREAD_SINGLE);
    context = open_context(lib, params);
    explicit_bzero(segment, sizeof *segment);
    free(segment);

    ucc_context_attr_t attr = {.mask = UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE, .global_work_buffer_size = -1};
    OK(ucc_context_get_attr(context, &attr));
    CHECK(attr.global_work_buffer_size <= (uint64_t)LEN(heap.work));
    world = oshmem_team(&all);

    ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_ALLTOALL);
    args.src.info = (ucc_coll_buffer_info_t){heap.src, np, UCC_DT_INT64, UCC_MEMORY_TYPE_UNKNOWN};
    args.dst.info = (ucc_coll_buffer_info_t){heap.dst, np, UCC_DT_INT64, UCC_MEMORY_TYPE_UNKNOWN};
    args.mask = UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER;
    args.global_work_buffer = heap.work;
    add_flags(&args, UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS);
    for (int to = 0; to < np; to++) heap.src[to] = 100 * me + to;
    OK(run_args(args, world));
    for (int from = 0; from < np; from++) CHECK(heap.dst[from] == 100 * from + me);
    stop();
}
