/* The reference's algorithms, as TUNE rules name them. Only one of them changes what the arguments mean. */
#include "../harness/harness.h"

/* Each number selects that algorithm of every collective that has so many. The buffers are not mapped, so the
 * reference falls back from its one-sided ones. */
CASE(numbered_algorithms_keep_the_usual_meaning, REFERENCE_TOO)
{
    static const struct { const char *name; int algorithms; } all[] = {
        {"allgather", 7}, {"allgatherv", 2}, {"allreduce", 5}, {"alltoall", 3}, {"alltoallv", 3},
        {"bcast", 3}, {"reduce", 3}, {"reduce_scatter", 2},
    };
    for (int number = 0; number < 7; number++) {
        char tune[300] = "";
        for (int i = 0; i < LEN(all); i++)
            if (number < all[i].algorithms) sprintf(tune + strlen(tune), "%s%s:@%d", *tune ? "#" : "", all[i].name, number);
        setenv("UCC_TL_UCP_TUNE", tune, 1);
        start();
        if (!me) puts(tune);
        EACH_TYPE(type, COMMON_TYPES & ~SYNCS) {
            run_call((spec_t){type, 64, .root = 1, .layout = SCATTERED}, world);
        }
        stop();
    }
}

enum { ROOM = MAX_RANKS * LARGE, UNTOUCHED = -1 };
static struct { long work[64]; int32_t src[ROOM], dst[ROOM]; } heap;
static uint32_t counts[MAX_RANKS], src_at[MAX_RANKS], dst_at[MAX_RANKS];

static void start_with_heap(const char *tune, size_t mapped_bytes)
{
    ucc_context_params_t params = context_over(everyone());
    if (mapped_bytes) params.mask |= UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS;
    params.mem_params = (ucc_mem_map_params_t){&(ucc_mem_map_t){&heap, mapped_bytes}, 1};
    setenv("UCC_TL_UCP_TUNE", tune, 1);
    lib = open_lib(NULL, UCC_THREAD_SINGLE);
    context = open_context(lib, params);
    world = create_team(oob_team(everyone()));
}

/* Blocks differ in length, down to none, and lie at their receiver in reverse order. */
static int length(int from, int to, int most) { return (from + 2 * to) % 3 * (most / 2); }
static int place(int from, int to, int most) { return (np - 1 - from) * most + to % 2; }
static int32_t value(int from, int to, int i) { return (i * MAX_RANKS + from) * MAX_RANKS + to; }

static ucc_coll_args_t puts_of(int most)
{
    for (int i = 0; i < ROOM; i++) heap.dst[i] = UNTOUCHED;
    for (int to = 0; to < np; to++) {
        counts[to] = length(me, to, most), src_at[to] = to * most, dst_at[to] = place(me, to, most);
        for (uint32_t i = 0; i < counts[to]; i++) heap.src[src_at[to] + i] = value(me, to, i);
    }
    ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_ALLTOALLV);
    args.src.info_v = (ucc_coll_buffer_info_v_t){heap.src, (void *)counts, (void *)src_at, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    args.dst.info_v = (ucc_coll_buffer_info_v_t){heap.dst, (void *)counts, (void *)dst_at, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    args.mask = UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER;
    args.global_work_buffer = heap.work;
    add_flags(&args, UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS);
    meet();
    return args;
}

static void check_puts(int most)
{
    meet();
    for (int from = 0; from < np; from++)
        for (int i = 0; i < length(from, me, most); i++) {
            CHECK(heap.dst[place(from, me, most) + i] == value(from, me, i));
            heap.dst[place(from, me, most) + i] = UNTOUCHED;
        }
    for (int i = 0; i < ROOM; i++) CHECK(heap.dst[i] == UNTOUCHED);
    meet();
}

CASE(onesided_alltoallv_is_placed_by_the_senders, REFERENCE_TOO)
{
    const char *tunes[] = {"alltoallv:@onesided", "alltoallv:0-inf:@2"};
    for (int i = 0; i < LEN(tunes); i++) {
        start_with_heap(tunes[i], sizeof heap);
        for (int most = SMALL; most <= LARGE; most += LARGE - SMALL) {
            ucc_coll_req_h request;
            ucc_coll_args_t args = puts_of(most);
            add_flags(&args, UCC_COLL_ARGS_FLAG_PERSISTENT);
            OK(ucc_collective_init(&args, &request, world));
            for (int again = 0; again < 2; again++) {
                OK(ucc_collective_post(request));
                OK(wait_for(request));
                check_puts(most);
            }
            OK(ucc_collective_finalize(request));
        }
        stop();
    }
}

CASE(onesided_alltoallv_with_memory_handles, REFERENCE_TOO)
{
    ucc_mem_map_params_t segment = {&(ucc_mem_map_t){&heap, sizeof heap}, 1};
    ucc_mem_map_mem_h mine, all[MAX_RANKS];
    size_t bytes, unused;
    start_with_heap("alltoallv:@onesided", 0);
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &segment, &bytes, &mine));
    char *copies = malloc(np * bytes);
    share(mine, copies, bytes);
    for (int rank = 0; rank < np; rank++) {
        all[rank] = memcpy(malloc(bytes), copies + rank * bytes, bytes);
        OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, &segment, &unused, &all[rank]));
    }
    ucc_coll_args_t args = puts_of(MEDIUM);
    args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
    args.src_memh.local_memh = mine, args.dst_memh.global_memh = all;
    add_flags(&args, UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL);
    OK(run_args(args, world));
    check_puts(MEDIUM);
    for (int rank = 0; rank < np; rank++) OK(ucc_mem_unmap(&all[rank]));
    OK(ucc_mem_unmap(&mine));
    free(copies);
    stop();
}

/* The one-sided alltoall means what any other does, and so does a mapped alltoallv that no rule makes one-sided. */
CASE(other_mapped_alltoalls_are_placed_by_the_receivers, REFERENCE_TOO)
{
    start_with_heap("alltoall:@onesided#alltoallv:[100-200]:@onesided", sizeof heap);
    EACH_TYPE(type, ALLTOALLS) {
        ucc_coll_args_t args = puts_of(SMALL);
        for (int peer = 0; peer < np; peer++)
            counts[peer] = 1, src_at[peer] = dst_at[peer] = peer, heap.src[peer] = value(me, peer, 0);
        if ((args.coll_type = type) == UCC_COLL_TYPE_ALLTOALL) {
            args.src.info = (ucc_coll_buffer_info_t){heap.src, np, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
            args.dst.info = (ucc_coll_buffer_info_t){heap.dst, np, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
        }
        meet();
        OK(run_args(args, world));
        meet();
        for (int from = 0; from < np; from++) CHECK(heap.dst[from] == value(from, me, 0));
    }
    stop();
}

CASE(onesided_alltoallv_stays_in_mapped_memory, PLENUM_ONLY("it checks only the sender's segment"))
{
    int32_t elsewhere;
    start_with_heap("alltoallv:@onesided", me == 1 ? (size_t)((char *)&heap.dst[MEDIUM] - (char *)&heap) : sizeof heap);
    ucc_coll_args_t args = puts_of(MEDIUM), unmapped = args;
    unmapped.dst.info_v.buffer = &elsewhere;
    INVALID(init_only(unmapped, world));
    ucc_status_t status = run_args(args, world);
    CHECK(me != 1 || status == UCC_ERR_INVALID_PARAM);
    meet();
    for (int i = 0; me == 1 && i < ROOM; i++) CHECK(heap.dst[i] == UNTOUCHED);
    stop();
}
