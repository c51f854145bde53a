/* What Open MPI and OpenSHMEM need, and the calls of theirs that must be left to their own fallback. */
#include "../harness/harness.h"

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
