/* Misused handles: NULL, or destroyed in the wrong order. */
#include "../harness/harness.h"

#define UNGUARDED PLENUM_ONLY("it follows the pointer")

CASE(null_handles, UNGUARDED)
{
    ucc_context_config_h config;
    ucc_context_h no_context = NULL;
    ucc_team_h team;
    ucc_coll_req_h request;
    ucc_ee_h engine;
    ucc_ev_t event = {0}, *next;
    ucc_mem_map_mem_h memory = NULL;
    size_t bytes;
    start();
    ucc_context_params_t context_params = {0};
    ucc_team_params_t team_params = strided_team(0, 1, np, 1);
    ucc_coll_args_t barrier = junk_args(UCC_COLL_TYPE_BARRIER);

    INVALID(ucc_lib_config_modify(NULL, "CLS", "basic"));
    INVALID(ucc_lib_get_attr(NULL, &(ucc_lib_attr_t){0}));
    INVALID(ucc_finalize(NULL));
    INVALID(ucc_context_config_read(NULL, NULL, &config));
    INVALID(ucc_context_config_modify(NULL, NULL, "ESTIMATED_NUM_EPS", "1"));
    OK(ucc_context_config_read(lib, NULL, &config));
    INVALID(ucc_context_create(NULL, &context_params, config, &no_context));
    ucc_context_config_release(config);
    INVALID(ucc_context_progress(NULL));
    INVALID(ucc_context_get_attr(NULL, &(ucc_context_attr_t){0}));
    INVALID(ucc_context_destroy(NULL));
    INVALID(ucc_team_create_post(NULL, 1, &team_params, &team));
    INVALID(ucc_team_create_post(&(ucc_context_h){NULL}, 1, &team_params, &team));
    INVALID(ucc_team_create_test(NULL));
    INVALID(ucc_team_get_attr(NULL, &(ucc_team_attr_t){0}));
    INVALID(ucc_team_destroy(NULL));
    INVALID(ucc_collective_init(&barrier, &request, NULL));
    INVALID(ucc_collective_init_and_post(&barrier, &request, NULL));
    INVALID(ucc_collective_post(NULL));
    INVALID(ucc_collective_finalize(NULL));
    INVALID(ucc_collective_triggered_post(NULL, &event));
    INVALID(ucc_ee_create(NULL, &(ucc_ee_params_t){.ee_type = UCC_EE_CPU_THREAD}, &engine));
    INVALID(ucc_ee_get_event(NULL, &next));
    INVALID(ucc_ee_ack_event(NULL, &event));
    INVALID(ucc_ee_set_event(NULL, &event));
    INVALID(ucc_ee_wait(NULL, &event));
    INVALID(ucc_ee_destroy(NULL));
    INVALID(ucc_mem_map(NULL, UCC_MEM_MAP_MODE_EXPORT, &(ucc_mem_map_params_t){0}, &bytes, &memory));
    INVALID(ucc_mem_unmap(NULL));

    /* These have no status to give. */
    ucc_lib_config_print(NULL, stdout, "", UCC_CONFIG_PRINT_CONFIG);
    ucc_context_config_print(NULL, stdout, "", UCC_CONFIG_PRINT_CONFIG);
    ucc_lib_config_release(NULL);
    ucc_context_config_release(NULL);
    ucc_dt_destroy(UCC_DT_INT8);
    stop();
}

CASE(null_arguments, UNGUARDED)
{
    ucc_team_h team;
    ucc_coll_req_h request;
    ucc_datatype_t type;
    start();
    ucc_team_params_t params = strided_team(0, 1, np, 1);
    ucc_coll_args_t barrier = junk_args(UCC_COLL_TYPE_BARRIER);
    INVALID(ucc_lib_config_read(NULL, NULL, NULL));
    INVALID(ucc_lib_get_attr(lib, NULL));
    INVALID(ucc_context_config_read(lib, NULL, NULL));
    INVALID(ucc_context_get_attr(context, NULL));
    INVALID(ucc_team_get_attr(world, NULL));
    INVALID(ucc_team_create_post(&context, 1, NULL, &team));
    INVALID(ucc_collective_init(NULL, &request, world));
    INVALID(ucc_dt_create_generic(NULL, NULL, &type));
    if (!me) { /* alone, so that it would fall out of step if these counted */
        INVALID(ucc_team_create_post(&context, 1, &params, NULL));
        INVALID(ucc_collective_init(&barrier, NULL, world));
    }
    exercise(world, me, np, 0);
    stop();
}

CASE(handles_used_after_their_destroy, UNGUARDED)
{
    ucc_coll_args_t barrier = junk_args(UCC_COLL_TYPE_BARRIER);
    ucc_coll_req_h request;
    start();
    OK(ucc_collective_init(&barrier, &request, world));
    OK(ucc_collective_finalize(request));
    INVALID(ucc_collective_post(request));
    INVALID(ucc_collective_finalize(request));

    ucc_team_h team = create_team(strided_team(0, 1, np, 1));
    destroy_team(team);
    ucc_team_h next = create_team(strided_team(0, 1, np, 1));
    INVALID(init_only(barrier, team));
    INVALID(ucc_team_destroy(team));
    INVALID(ucc_team_destroy((ucc_team_h)context));
    exercise(next, me, np, 0);
    destroy_team(next);

    ucc_context_h old_context = context;
    ucc_lib_h old_lib = lib;
    stop();
    INVALID(ucc_context_progress(old_context));
    INVALID(ucc_context_destroy(old_context));
    INVALID(ucc_finalize(old_lib));
}

/* The others never come, so rank 0's exchange stays open. */
CASE(team_used_and_destroyed_while_it_meets, UNGUARDED)
{
    ucc_team_h team;
    start();
    if (!me) {
        ucc_team_params_t params = oob_team(everyone());
        OK(ucc_team_create_post(&context, 1, &params, &team));
        RETURNS(UCC_INPROGRESS, ucc_team_create_test(team));
        INVALID(init_only(junk_args(UCC_COLL_TYPE_BARRIER), team));
        OK(ucc_team_destroy(team));
    }
    exercise(world, me, np, 0);
    stop();
}

CASE(destroy_in_flight_changes_nothing, UNGUARDED)
{
    start();
    if (me) meet();
    call_t *call = post_call(new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, MEDIUM}), world);
    if (!me) {
        INVALID(ucc_team_destroy(world));
        INVALID(ucc_context_destroy(context));
        meet();
    }
    finish_call(call);
    exercise(world, me, np, 0);
    stop();
}

/* Starts a session with two requests on `world`: one done, one never posted. */
static void start_with(ucc_coll_req_h *done, ucc_coll_req_h *fresh)
{
    ucc_coll_args_t barrier = junk_args(UCC_COLL_TYPE_BARRIER);
    start();
    add_flags(&barrier, UCC_COLL_ARGS_FLAG_PERSISTENT);
    OK(ucc_collective_init(&barrier, done, world));
    OK(ucc_collective_init(&barrier, fresh, world));
    OK(ucc_collective_post(*done));
    OK(wait_for(*done));
    meet();
}

static void can_only_be_finalized(ucc_coll_req_h request)
{
    FAILS(ucc_collective_post(request));
    OK(ucc_collective_finalize(request));
}

CASE(team_destroyed_before_requests, UNGUARDED)
{
    ucc_coll_req_h done, fresh;
    start_with(&done, &fresh);
    OK(ucc_team_destroy(world));
    world = NULL;
    can_only_be_finalized(done);
    can_only_be_finalized(fresh);
    stop();
}

CASE(context_destroyed_before_teams, UNGUARDED)
{
    ucc_coll_req_h done, fresh;
    start_with(&done, &fresh);
    close_context();
    FAILS(init_only(junk_args(UCC_COLL_TYPE_BARRIER), world));
    can_only_be_finalized(done);
    OK(ucc_finalize(lib));
    OK(ucc_team_destroy(world));
    can_only_be_finalized(fresh);
}

CASE(library_finalized_before_contexts, UNGUARDED)
{
    ucc_coll_req_h done, fresh;
    ucc_team_h team;
    start_with(&done, &fresh);
    ucc_team_params_t params = strided_team(0, 1, np, 1);
    OK(ucc_finalize(lib));
    FAILS(ucc_team_create_post(&context, 1, &params, &team));
    FAILS(init_only(junk_args(UCC_COLL_TYPE_BARRIER), world));
    can_only_be_finalized(done);
    can_only_be_finalized(fresh);
    OK(ucc_team_destroy(world));
    close_context();
}

/* Open MPI and MPICH exit like this when a communicator was never freed. */
CASE(team_never_destroyed, REFERENCE_TOO)
{
    start();
    exercise(create_team(strided_team(0, 1, np, 1)), me, np, 0);
    stop();
}
