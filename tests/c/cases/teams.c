/* The ways to name a team's members, and teams that are easy to confuse. */
#include "../harness/harness.h"

static void use_once(ucc_team_params_t params, int size, int salt)
{
    ucc_team_h team = create_team(params);
    exercise(team, params.ep, size, salt);
    destroy_team(team);
}

static void use_oob_team(group_t group) { use_once(oob_team(group), group.size, group.ranks[0]); }
static group_t same_parity(void) { return strided(me % 2, 2, (np + 1 - me % 2) / 2); }

CASE(team_from_stride, REFERENCE_TOO)
{
    start();
    use_once(strided_team(me % 2, 2, same_parity().size, 1 + me % 2), same_parity().size, me % 2);
    use_once(strided_team(np - 1, -1, np, 3), np, 0);
    stop();
}

CASE(team_from_array, REFERENCE_TOO)
{
    uint32_t narrow[MAX_RANKS];
    uint64_t wide[MAX_RANKS];
    start();
    for (int i = 0; i < np; i++) wide[i] = narrow[i] = (i + 1) % np;
    use_once(mapped_team((ucc_ep_map_t){UCC_EP_MAP_ARRAY, np, .array = {narrow, 4}}, (me + np - 1) % np, 1), np, 0);
    use_once(mapped_team((ucc_ep_map_t){UCC_EP_MAP_ARRAY, np, .array = {wide, 8}}, (me + np - 1) % np, 2), np, 1);
    stop();
}

CASE(team_from_list, PLENUM_ONLY("it wants an ep or an oob"))
{
    uint64_t list[MAX_RANKS];
    start();
    for (int i = 0; i < np; i++) list[i] = np - 1 - i;
    uint64_t mask = UCC_TEAM_PARAM_FIELD_EP_LIST | UCC_TEAM_PARAM_FIELD_TEAM_SIZE;
    use_once((ucc_team_params_t){.mask = mask, .ep = np - 1 - me, .ep_list = list, .team_size = np}, np, 0);
    stop();
}

static uint64_t member_of(uint64_t rank, void *group) { return ((group_t *)group)->ranks[rank]; }

CASE(team_from_callback, REFERENCE_TOO)
{
    group_t group = strided(np - 1, -1, np - 1);
    start();
    if (me) use_once(mapped_team((ucc_ep_map_t){UCC_EP_MAP_CB, group.size, .cb = {member_of, &group}}, place_in(&group), 1), group.size, 1);
    stop();
}

CASE(team_id_reused, REFERENCE_TOO)
{
    start();
    for (int round = 0; round < 30; round++)
        if (round % 3) use_once(strided_team(0, 1, np, 5), np, round);
        else use_once(strided_team(np - 1, -1, np, 5), np, round);
    stop();
}

CASE(team_id_shared_by_siblings, REFERENCE_TOO)
{
    start();
    use_once(strided_team(me % 2, 2, same_parity().size, 7), same_parity().size, me % 2);
    stop();
}

/* Teams of the same members, whose calls are posted in opposite orders. */
static void twins_stay_apart(long id)
{
    ucc_team_h teams[3];
    call_t *calls[LEN(teams)];
    start();
    for (int i = 0; i < LEN(teams); i++) teams[i] = create_team(strided_team(0, 1, np, id));
    for (int i = 0; i < LEN(teams); i++) {
        int next = (i + me) % LEN(teams);
        calls[next] = post_call(new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, MEDIUM, .salt = next}), teams[next]);
    }
    for (int i = 0; i < LEN(teams); i++) finish_call(calls[i]), destroy_team(teams[i]);
    stop();
}

CASE(team_id_absent, REFERENCE_TOO) { twins_stay_apart(NO_ID); }
CASE(team_id_above_15_bits, REFERENCE_TOO) { twins_stay_apart(100000); }
CASE(team_id_shared_by_twins, PLENUM_ONLY("it takes an id as unique")) { twins_stay_apart(9); }

/* Rank 0 runs through several lives of one team before the others have made the first. */
CASE(team_traffic_arrives_early, REFERENCE_TOO)
{
    start();
    if (me) meet();
    for (int round = 0; round < 4; round++) {
        ucc_team_h team = create_team(strided_team(0, 1, np, 1));
        call_t *call = post_call(new_call((spec_t){UCC_COLL_TYPE_BCAST, SMALL, .salt = round}), team);
        if (!me && !round) meet();
        if (me && !round) progress_for(0.05);
        finish_call(call);
        OK(ucc_team_destroy(team));
    }
    stop();
}

static void create_in_callback(void *team, ucc_status_t status)
{
    ucc_team_params_t params = strided_team(0, 1, np, 1);
    OK(status);
    OK(ucc_team_create_post(&context, 1, &params, team));
}

/* MPI_Comm_idup makes its team from inside the progress engine. */
CASE(team_created_inside_progress, REFERENCE_TOO)
{
    ucc_team_h team = NULL;
    ucc_coll_args_t barrier = junk_args(UCC_COLL_TYPE_BARRIER);
    start_as(NULL, UCC_THREAD_MULTIPLE);
    add_callback(&barrier, create_in_callback, &team);
    OK(run_args(barrier, world));
    while (ucc_team_create_test(team) == UCC_INPROGRESS) progress();
    exercise(team, me, np, 0);
    destroy_team(team);
    stop();
}

/* ---- Teams with an allgather of their own ---- */

CASE(team_from_oob, REFERENCE_TOO)
{
    start_as(NULL, UCC_THREAD_MULTIPLE); /* where a lock held around req_test would deadlock */
    use_oob_team(same_parity());
    use_oob_team(strided(np - 1, -1, np));
    stop();
}

CASE(team_rank_from_oob_alone, REFERENCE_TOO)
{
    start();
    ucc_team_params_t params = oob_team(strided(np - 1, -1, np));
    params.mask = UCC_TEAM_PARAM_FIELD_OOB;
    params.ep = -1;
    ucc_team_h team = create_team(params);
    exercise(team, np - 1 - me, np, 0);
    destroy_team(team);
    stop();
}

static void oob_teams_in(ucc_context_params_t params)
{
    lib = open_lib(NULL, UCC_THREAD_SINGLE);
    context = open_context(lib, params);
    use_oob_team(everyone());
    use_oob_team(same_parity());
    use_oob_team(strided(np - 1, -1, np));
    stop();
}

CASE(context_without_oob, REFERENCE_TOO)
{
    ucc_context_params_t params;
    JUNK(params);
    params.mask = 0;
    oob_teams_in(params);
}

CASE(team_outside_its_context, PLENUM_ONLY("it looks members up in the context"))
{
    oob_teams_in(context_over(me < 2 ? strided(0, 1, 2) : strided(2, 1, np - 2)));
}

CASE(team_across_lone_contexts, PLENUM_ONLY("it looks members up in the context"))
{
    oob_teams_in(context_over(strided(me, 1, 1)));
}

CASE(oob_of_one_is_never_called, REFERENCE_TOO)
{
    lib = open_lib(NULL, UCC_THREAD_SINGLE);
    context = open_context(lib, context_over(strided(me, 1, 1)));
    use_oob_team(strided(me, 1, 1));
    stop();
}

/* ---- Teardown ---- */

/* One rank after another, so that each is gone before the next begins. */
CASE(teardown_is_local, PLENUM_ONLY("its context destroy runs an exchange"))
{
    start();
    ucc_team_h team = create_team(oob_team(everyone()));
    exercise(world, me, np, 0);
    exercise(team, me, np, 1);
    oob_is_gone = true;
    meet();
    while (*shared_counter() != me) usleep(100);
    OK(ucc_team_destroy(world));
    OK(ucc_team_destroy(team));
    close_context();
    OK(ucc_finalize(lib));
    ++*shared_counter();
}

CASE(library_without_context, REFERENCE_TOO) { OK(ucc_finalize(open_lib("OSHMEM", UCC_THREAD_SINGLE))); }

CASE(two_libraries_in_a_process, REFERENCE_TOO)
{
    start_as("OMPI", UCC_THREAD_SINGLE);
    ucc_lib_h first_lib = lib;
    ucc_context_h first_context = context;
    ucc_team_h first_world = world;
    start_as("OSHMEM", UCC_THREAD_SINGLE);
    call_t *first = post_call(new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, MEDIUM, .salt = 7}), first_world);
    exercise(world, me, np, 1);
    stop();
    lib = first_lib, context = first_context, world = first_world;
    finish_call(first);
    stop();
}
