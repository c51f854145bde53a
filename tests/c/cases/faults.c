/* Timeouts, mismatches and bad arguments. */
#include "../harness/harness.h"

enum { ABSENT = 1 };
static const double TIMEOUT = 0.2;

CASE(timeout_of_a_barrier, REFERENCE_TOO)
{
    start();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_BARRIER});
    add_timeout(&call->args, TIMEOUT);
    double began = seconds();
    meet();
    if (me != ABSENT) {
        post_call(call, world);
        /* The reference returns the error from progress as well, which progress() would not allow. */
        while (ucc_collective_test(call->request) > 0) ucc_context_progress(context), usleep(100);
        RETURNS(UCC_ERR_TIMED_OUT, ucc_collective_test(call->request));
        CHECK(seconds() - began > TIMEOUT / 2);
    }
    meet_idle();
    _exit(0); /* teardown after a timeout is timeout_poisons_the_team's business */
}

CASE(timeout_counts_from_each_post, REFERENCE_TOO)
{
    start();
    exercise(world, me, np, 0);
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_BARRIER});
    add_flags(&call->args, UCC_COLL_ARGS_FLAG_PERSISTENT);
    add_timeout(&call->args, 1);
    init_call(call, world);
    for (int round = 0; round < 2; round++) {
        usleep(round * 1100000);
        meet();
        if (me == ABSENT) progress_for(0.02);
        OK(ucc_collective_post(call->request));
        OK(wait_for(call->request));
    }
    finish_call(call);
    stop();
}

/* A rank may still find all that one call needs among what the others sent before they failed, but never two. */
static void world_is_poisoned(void)
{
    int32_t src = 1, dst;
    ucc_coll_args_t args = allreduce_args(&src, &dst, 1, UCC_DT_INT32, UCC_OP_SUM);
    CHECK(run_args(args, world) < 0 || run_args(args, world) < 0);
    meet();
    ucc_team_h fresh = create_team(strided_team(0, 1, np, 1));
    exercise(fresh, me, np, 1);
    destroy_team(fresh);
}

CASE(timeout_poisons_the_team, PLENUM_ONLY("its allreduce ends as OK"))
{
    start();
    ucc_coll_args_t args = allreduce_args(&(int32_t){1}, &(int32_t){0}, 1, UCC_DT_INT32, UCC_OP_SUM);
    add_timeout(&args, TIMEOUT);
    meet();
    if (me != ABSENT) RETURNS(UCC_ERR_TIMED_OUT, run_args(args, world));
    meet();
    world_is_poisoned();
    stop();
}

static void note_status(void *where, ucc_status_t status) { *(ucc_status_t *)where = status; }

CASE(failed_call_leaves_its_buffers_alone, PLENUM_ONLY("a late peer still writes to them"))
{
    ucc_status_t seen = UCC_OK;
    start();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_BCAST, LARGE, .root = ABSENT});
    add_timeout(&call->args, TIMEOUT);
    add_callback(&call->args, note_status, &seen);
    if (me != ABSENT) {
        RETURNS(UCC_ERR_TIMED_OUT, run_args(call->args, world));
        RETURNS(UCC_ERR_TIMED_OUT, seen);
        memcpy(call->src.want, call->src.data, call->capacity * sizeof(int32_t));
    }
    meet();
    if (me == ABSENT) run_args(call->args, world); /* with either result */
    meet();
    progress_for(0.02);
    check_call(call);
    free_call(call);
    stop();
}

CASE(mismatch_poisons_the_team, PLENUM_ONLY("it does not compare calls"))
{
    int32_t src[4] = {0}, dst[4];
    start();
    FAILS(run_args(allreduce_args(src, dst, 4, UCC_DT_INT32, me == 1 ? UCC_OP_MAX : UCC_OP_SUM), world));
    world_is_poisoned();
    stop();
}

/* ---- Bad arguments. Only rank 0 tries, so one that took a number would put it out of step. ---- */

#define UNCHECKED PLENUM_ONLY("it does not check them")

static void on_rank_0(void (*attempts)(void))
{
    start();
    if (!me) attempts();
    exercise(world, me, np, 0);
    stop();
}

static int64_t words[2];

static void bad_buffers(void)
{
    INVALID(init_only(allreduce_args(NULL, words, 1, UCC_DT_INT64, UCC_OP_SUM), world));
    INVALID(init_only(allreduce_args(words, NULL, 1, UCC_DT_INT64, UCC_OP_SUM), world));
    INVALID(init_only(bcast_args(NULL, 1, UCC_DT_INT64, 0), world));
    OK(run_args(bcast_args(NULL, 0, UCC_DT_INT64, 0), world));
    EACH_TYPE(type, VECTORED) {
        call_t *call = new_call((spec_t){type, SMALL});
        *(type & SCATTERS ? &call->args.src.info_v.counts : &call->args.dst.info_v.counts) = NULL;
        INVALID(init_only(call->args, world));
        free_call(call);
    }
}

static void bad_counts(void)
{
    INVALID(init_only(allreduce_args(words, words + 1, (1ull << 61) + 1, UCC_DT_INT64, UCC_OP_SUM), world));
    INVALID(init_only(bcast_args(words, -1, UCC_DT_INT64, 0), world));
    ucc_coll_args_t barrier = junk_args(UCC_COLL_TYPE_BARRIER);
    add_timeout(&barrier, -1);
    INVALID(init_only(barrier, world));
    EACH_TYPE(type, UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_GATHER) {
        call_t *call = new_call((spec_t){type, SMALL});
        call->args.dst.info.count--; /* no longer room for every block */
        INVALID(init_only(call->args, world));
        free_call(call);
    }
}

static void bad_roots(void)
{
    EACH_TYPE(type, ROOTED) {
        call_t *call = new_call((spec_t){type, SMALL, .root = 1});
        call->args.root = np;
        INVALID(init_only(call->args, world));
        call->args.root = (1ull << 32) + 1;
        INVALID(init_only(call->args, world));
        free_call(call);
    }
}

static void bad_enumerations(void)
{
    FAILS(init_only(junk_args(0), world));
    FAILS(init_only(junk_args(UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_BCAST), world));
    FAILS(init_only(bcast_args(words, 1, UCC_PREDEFINED_DT(UCC_DT_PREDEFINED_LAST), 0), world));
    FAILS(init_only(allreduce_args(words, words + 1, 1, UCC_DT_INT64, UCC_OP_LAST), world));
    ucc_coll_args_t args = bcast_args(words, 1, UCC_DT_INT64, 0);
    args.src.info.mem_type = UCC_MEMORY_TYPE_ROCM;
    REFUSED(init_only(args, world));
    args.src.info.mem_type = UCC_MEMORY_TYPE_UNKNOWN + 1;
    INVALID(init_only(args, world));
}

static void bad_active_sets(void)
{
    const struct { int start, stride, size, root; } sets[] = {
        {0, np, 2, 0}, {0, -1, 2, 0}, {0, 0, 2, 0}, {0, 1, 0, 0}, /* no set of ranks */
        {0, 1, 2, 2},                                             /* without the root */
        {1, 1, 2, 1},                                             /* without the caller */
    };
    for (int i = 0; i < LEN(sets); i++) {
        ucc_coll_args_t args = bcast_args(words, 1, UCC_DT_INT64, sets[i].root);
        STEP("set %d", i);
        add_active_set(&args, sets[i].start, sets[i].stride, sets[i].size);
        INVALID(init_only(args, world));
    }
}

static ucc_status_t try_team(ucc_team_params_t params)
{
    ucc_team_h team;
    return ucc_team_create_post(&context, 1, &params, &team);
}

static void bad_members(void)
{
    INVALID(try_team(strided_team(0, 1, np + 1, 1)));
    INVALID(try_team(strided_team(0, 1, 0, 1)));
    INVALID(try_team(mapped_team((ucc_ep_map_t){.type = UCC_EP_MAP_FULL, .ep_num = np}, np, 1)));
    INVALID(try_team(mapped_team((ucc_ep_map_t){.type = UCC_EP_MAP_ARRAY, .ep_num = np}, 0, 1)));
    INVALID(try_team(mapped_team((ucc_ep_map_t){.type = UCC_EP_MAP_CB, .ep_num = np}, 0, 1)));
    FAILS(try_team(mapped_team((ucc_ep_map_t){.type = 9, .ep_num = np}, 0, 1)));
    FAILS(try_team((ucc_team_params_t){0}));
}

static void contradictory_teams(void)
{
    ucc_team_params_t params = strided_team(0, 1, np, 1);
    ucc_team_h team;
    REFUSED(ucc_team_create_post((ucc_context_h[]){context, context}, 2, &params, &team));
    params.mask |= UCC_TEAM_PARAM_FIELD_TEAM_SIZE;
    params.team_size = np - 1;
    INVALID(try_team(params));
}

CASE(bad_buffers, UNCHECKED) { on_rank_0(bad_buffers); }
CASE(bad_counts, UNCHECKED) { on_rank_0(bad_counts); }
CASE(bad_roots, UNCHECKED) { on_rank_0(bad_roots); }
CASE(bad_enumerations, UNCHECKED) { on_rank_0(bad_enumerations); }
CASE(bad_active_sets, UNCHECKED) { on_rank_0(bad_active_sets); }
CASE(bad_team_members, UNCHECKED) { on_rank_0(bad_members); }
CASE(contradictory_team_params, REFERENCE_TOO) { on_rank_0(contradictory_teams); }
