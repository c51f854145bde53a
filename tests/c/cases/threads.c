/* The three thread modes, and engines on CPU threads. */
#include "../harness/harness.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 10 };

static void start_in_mode(ucc_thread_mode_t mode)
{
    ucc_lib_attr_t attr = {.mask = UCC_LIB_ATTR_FIELD_THREAD_MODE};
    start_as(NULL, mode);
    OK(ucc_lib_get_attr(lib, &attr));
    CHECK(attr.thread_mode >= mode);
}

static void *whole_session(void *mode)
{
    start_in_mode(*(ucc_thread_mode_t *)mode);
    exercise(world, me, np, 1);
    stop();
    return NULL;
}

CASE(thread_single, REFERENCE_TOO) { whole_session(&(ucc_thread_mode_t){UCC_THREAD_SINGLE}); }

CASE(thread_funneled, REFERENCE_TOO)
{
    pthread_t caller;
    CHECK(!pthread_create(&caller, NULL, whole_session, &(ucc_thread_mode_t){UCC_THREAD_FUNNELED}));
    CHECK(!pthread_join(caller, NULL));
}

static ucc_team_h teams[THREADS];

static void in_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void *use_own_team(void *index)
{
    for (int round = 0; round < ROUNDS; round++) exercise(teams[(intptr_t)index], me, np, (intptr_t)index * ROUNDS + round);
    return NULL;
}

CASE(thread_multiple_team_each, REFERENCE_TOO)
{
    start_in_mode(UCC_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) teams[i] = create_team(strided_team(0, 1, np, 1 + i));
    in_threads(use_own_team);
    for (int i = 0; i < THREADS; i++) destroy_team(teams[i]);
    stop();
}

static void *use_own_tag(void *index)
{
    for (int round = 0; round < ROUNDS; round++) {
        call_t *call = new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, MEDIUM, .salt = (intptr_t)index * ROUNDS + round});
        add_tag(&call->args, 1 + (intptr_t)index);
        finish_call(post_call(call, world));
    }
    return NULL;
}

CASE(thread_multiple_tag_each, REFERENCE_TOO)
{
    start_in_mode(UCC_THREAD_MULTIPLE);
    in_threads(use_own_tag);
    stop();
}

/* ---- Engines ---- */

static ucc_ee_h new_engine(void)
{
    ucc_ee_h engine;
    OK(ucc_ee_create(world, &(ucc_ee_params_t){.ee_type = UCC_EE_CPU_THREAD}, &engine));
    return engine;
}

/* Posts behind the thread's work, and then says that this work is done. */
static void trigger(ucc_ee_h engine, call_t *call)
{
    ucc_ev_t event = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = init_call(call, world)->request};
    OK(ucc_collective_triggered_post(engine, &event));
    OK(ucc_ee_set_event(engine, &event));
    JUNK(event);
}

/* Returns how many of its three posts the engine announced. */
static int run_triggered(void)
{
    ucc_ev_t *event;
    int posts = 0;
    start();
    ucc_ee_h engine = new_engine();
    RETURNS(UCC_ERR_NOT_FOUND, ucc_ee_get_event(engine, &event));
    EACH_TYPE(type, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_BARRIER) {
        call_t *call = new_call((spec_t){type, MEDIUM});
        trigger(engine, call);
        OK(wait_for(call->request));
        while (ucc_ee_get_event(engine, &event) == UCC_OK) {
            posts += event->ev_type == UCC_EVENT_COLLECTIVE_POST && event->req == call->request;
            OK(ucc_ee_ack_event(engine, event));
        }
        finish_call(call);
    }
    OK(ucc_ee_destroy(engine));
    stop();
    return posts;
}

CASE(engine_triggered_post, REFERENCE_TOO) { run_triggered(); }
CASE(engine_announces_each_post, PLENUM_ONLY("its CPU engines do not")) { CHECK(run_triggered() == 3); }

/* The input is written after the post, as the thread's work would write it. */
CASE(engine_holds_a_post_until_its_event, PLENUM_ONLY("a request that it holds may show as done"))
{
    start();
    ucc_ee_h engine = new_engine();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL});
    add_flags(&call->args, UCC_COLL_ARGS_FLAG_PERSISTENT);
    ucc_ev_t event = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = init_call(call, world)->request};
    for (int round = 1; round < 3; round++) {
        OK(ucc_collective_triggered_post(engine, &event));
        meet();
        RETURNS(UCC_INPROGRESS, ucc_collective_test(call->request));
        INVALID(ucc_collective_post(call->request));
        INVALID(ucc_collective_finalize(call->request));
        INVALID(ucc_ee_destroy(engine));
        fill_call(call, round);
        OK(ucc_ee_set_event(engine, &event));
        OK(wait_for(call->request));
        check_call(call);
    }
    OK(ucc_ee_set_event(engine, &event)); /* the work may be done first */
    OK(ucc_collective_triggered_post(engine, &event));
    finish_call(call);
    OK(ucc_ee_destroy(engine));
    stop();
}

CASE(engine_outlives_its_team, REFERENCE_TOO)
{
    start();
    ucc_ee_h engines[] = {new_engine(), new_engine(), new_engine()};
    meet();
    destroy_team(world);
    world = NULL;
    for (int i = 0; i < LEN(engines); i++) OK(ucc_ee_destroy(engines[i]));
    stop();
}

static int refusals;

static void finalize_refused(void *data, ucc_status_t status)
{
    call_t *call = data;
    INVALID(status);
    INVALID(ucc_collective_test(call->request));
    OK(ucc_collective_finalize(call->request));
    refusals++;
}

/* A post that was accepted ends with its callback, and one that was not has none. */
CASE(engine_ends_a_held_post_whose_team_is_gone, PLENUM_ONLY("its requests do not outlive their team"))
{
    start();
    ucc_ee_h engine = new_engine();
    call_t *calls[2];
    ucc_ev_t events[2];
    for (int i = 0; i < 2; i++) {
        calls[i] = new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL});
        add_callback(&calls[i]->args, finalize_refused, calls[i]);
        events[i] = (ucc_ev_t){.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = init_call(calls[i], world)->request};
    }
    OK(ucc_collective_triggered_post(engine, &events[0]));
    meet();
    destroy_team(world);
    world = NULL;
    INVALID(ucc_collective_triggered_post(engine, &events[1]));
    INVALID(ucc_ee_set_event(engine, &events[0]));
    CHECK(refusals == 1);
    progress_for(0.01);
    CHECK(refusals == 1);
    OK(ucc_collective_finalize(calls[1]->request));
    free_call(calls[0]), free_call(calls[1]);
    OK(ucc_ee_destroy(engine));
    stop();
}

static void *wait_for_post_event(void *engine)
{
    ucc_ev_t event = {0};
    while (event.ev_type != UCC_EVENT_COLLECTIVE_POST) OK(ucc_ee_wait(engine, &event));
    return event.req;
}

CASE(engine_wait_blocks_for_an_event, PLENUM_ONLY("its wait hands back no event"))
{
    pthread_t waiter;
    void *announced;
    start_in_mode(UCC_THREAD_MULTIPLE);
    ucc_ee_h engine = new_engine();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL});
    CHECK(!pthread_create(&waiter, NULL, wait_for_post_event, engine));
    usleep(20000);
    trigger(engine, call);
    OK(wait_for(call->request));
    CHECK(!pthread_join(waiter, &announced));
    CHECK(announced == call->request);
    finish_call(call);
    OK(ucc_ee_destroy(engine));
    stop();
}
