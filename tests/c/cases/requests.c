/* A request's life: states, callbacks, persistence, and what completion promises. */
#include "../harness/harness.h"

static call_t *new_allreduce(int count) { return new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, count}); }

CASE(request_states, REFERENCE_TOO)
{
    start();
    call_t *call = init_call(new_allreduce(MEDIUM), world);
    RETURNS(UCC_OPERATION_INITIALIZED, ucc_collective_test(call->request));
    if (me) meet();
    OK(ucc_collective_post(call->request));
    if (!me) {
        RETURNS(UCC_INPROGRESS, ucc_collective_test(call->request));
        INVALID(ucc_collective_post(call->request));
        INVALID(ucc_collective_finalize(call->request));
        meet();
    }
    OK(wait_for(call->request));
    INVALID(ucc_collective_post(call->request)); /* not persistent */
    finish_call(call);
    stop();
}

CASE(finalize_without_post, REFERENCE_TOO)
{
    start();
    EACH_TYPE(type, COMMON_TYPES) {
        call_t *call = new_call((spec_t){type, MEDIUM});
        if (type & REDUCTIONS) add_flags(&call->args, UCC_COLL_ARGS_FLAG_PERSISTENT);
        OK(init_only(call->args, world));
        free_call(call);
    }
    exercise(world, me, np, 0);
    stop();
}

CASE(buffers_are_read_at_post, REFERENCE_TOO)
{
    start();
    EACH_TYPE(type, COMMON_TYPES) {
        call_t *call = init_call(new_call((spec_t){type, SMALL}), world);
        progress_for(0.001);
        fill_call(call, 1);
        OK(ucc_collective_post(call->request));
        finish_call(call);
    }
    stop();
}

CASE(init_and_post, PLENUM_ONLY("it is not implemented there"))
{
    start();
    EACH_TYPE(type, ALL_TYPES) {
        call_t *call = new_call((spec_t){type, MEDIUM});
        if (me % 2) post_call(call, world);
        else OK(ucc_collective_init_and_post(&call->args, &call->request, world));
        finish_call(call);
    }
    stop();
}

/* Rank 0 gets through all of them while the others stay away from the library. */
CASE(init_post_and_progress_never_wait, REFERENCE_TOO)
{
    call_t *calls[16];
    int n = 0;
    start();
    meet();
    if (me) meet_idle();
    EACH_TYPE(type, COMMON_TYPES) {
        calls[n] = new_call((spec_t){type, n % 2 ? LARGE : SMALL});
        add_flags(&calls[n]->args, UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY);
        post_call(calls[n++], world);
        progress();
    }
    if (!me) meet_idle();
    while (n--) finish_call(calls[n]);
    stop();
}

/* A rank that is done frees its buffers and stays away from the library until everybody is. */
CASE(completion_needs_no_later_progress, REFERENCE_TOO)
{
    start();
    EACH_TYPE(type, COMMON_TYPES)
        for (int large = 0; large < 2; large++) {
            call_t *call = post_call(new_call((spec_t){type, large ? LARGE : SMALL, .root = large}), world);
            OK(wait_for(call->request));
            check_call(call);
            fill_call(call, 99);
            OK(ucc_collective_finalize(call->request));
            free_call(call);
            meet_idle();
        }
    stop();
}

CASE(finished_rank_may_exit, PLENUM_ONLY("its context destroy waits for all ranks"))
{
    start();
    oob_is_gone = true;
    if (me) usleep(100000);
    run_call((spec_t){UCC_COLL_TYPE_BCAST, SMALL}, world);
    OK(ucc_team_destroy(world));
    close_context();
    OK(ucc_finalize(lib));
}

/* ---- Callbacks ---- */

static int callbacks;

/* What Open MPI does for a non-blocking call. */
static void finalize_in_callback(void *data, ucc_status_t status)
{
    call_t *call = data;
    OK(status);
    OK(ucc_collective_test(call->request));
    check_call(call);
    OK(ucc_collective_finalize(call->request));
    free_call(call);
    callbacks++;
}

static void post_with_callback(spec_t spec, void (*callback)(void *, ucc_status_t))
{
    call_t *call = new_call(spec);
    add_callback(&call->args, callback, call);
    OK(ucc_collective_post(init_call(call, world)->request));
}

static void await_callbacks(int expected)
{
    while (callbacks < expected) progress();
    meet();
    CHECK(callbacks == expected);
}

static void callbacks_finalize(int types, int count)
{
    int posted = 0;
    start();
    EACH_TYPE(type, types) post_with_callback((spec_t){type, count, .salt = posted++}, finalize_in_callback);
    await_callbacks(posted);
    stop();
}

CASE(callback_finalizes, REFERENCE_TOO) { callbacks_finalize(COMMON_TYPES, SMALL); }
CASE(callback_finalizes_large, REFERENCE_TOO) { callbacks_finalize(COMMON_TYPES, LARGE); }
CASE(callback_for_zero_count, PLENUM_ONLY("it omits the callback")) { callbacks_finalize(ALL_TYPES, 0); }

enum { CHAIN = 20 };

static void post_the_next(void *data, ucc_status_t status)
{
    finalize_in_callback(data, status);
    if (callbacks < CHAIN) post_with_callback((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL, .salt = callbacks}, post_the_next);
}

/* A lock that was still held would stop this. */
CASE(callback_posts_another, REFERENCE_TOO)
{
    start_as(NULL, UCC_THREAD_MULTIPLE);
    post_with_callback((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL}, post_the_next);
    await_callbacks(CHAIN);
    stop();
}

/* ---- Persistent requests ---- */

static void count_callback(void *data, ucc_status_t status)
{
    (void)data;
    OK(status);
    callbacks++;
}

CASE(persistent_started_in_any_order, REFERENCE_TOO)
{
    enum { ROUNDS = 4 };
    call_t *calls[32];
    int n = 0;
    start();
    EACH_TYPE(type, COMMON_TYPES)
        for (int large = 0; large < 2; large++) {
            call_t *call = new_call((spec_t){type, large ? LARGE / 4 : SMALL, .root = n % np});
            add_flags(&call->args, UCC_COLL_ARGS_FLAG_PERSISTENT);
            add_callback(&call->args, count_callback, NULL);
            calls[n++] = init_call(call, world);
        }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < n; i++) {
            int next = ((me % 2 ? n - i : i) + 3 * me + round) % n;
            fill_call(calls[next], round * n + next);
            OK(ucc_collective_post(calls[next]->request));
        }
        for (int i = 0; i < n; i++) OK(wait_for(calls[i]->request)), check_call(calls[i]);
    }
    await_callbacks(ROUNDS * n);
    while (n--) finish_call(calls[n]);
    stop();
}

/* The root may be many starts ahead of the others. */
CASE(persistent_starts_stay_apart, REFERENCE_TOO)
{
    start();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_BCAST, SMALL});
    add_flags(&call->args, UCC_COLL_ARGS_FLAG_PERSISTENT);
    init_call(call, world);
    if (me) progress_for(0.05);
    for (int round = 0; round < 100; round++) {
        fill_call(call, round);
        OK(ucc_collective_post(call->request));
        OK(wait_for(call->request));
        check_call(call);
    }
    finish_call(call);
    stop();
}
