/* Set-up, waiting and teardown. Unused fields hold junk, and parameters are wiped right after the call that takes them. */
#include "harness.h"
#include <sched.h>

ucc_lib_h lib;
ucc_context_h context;
ucc_team_h world;

#define WIPE(variable) explicit_bzero(&(variable), sizeof(variable))

ucc_lib_h open_lib(const char *prefix, ucc_thread_mode_t mode)
{
    ucc_lib_config_h config;
    ucc_lib_params_t params;
    ucc_lib_h made;
    JUNK(params);
    params.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = mode;
    OK(ucc_lib_config_read(prefix, NULL, &config));
    OK(ucc_init(&params, config, &made));
    ucc_lib_config_release(config);
    WIPE(params);
    return made;
}

ucc_context_params_t context_over(group_t group)
{
    ucc_context_params_t params;
    JUNK(params);
    params.mask = UCC_CONTEXT_PARAM_FIELD_OOB;
    params.oob = oob_over(group);
    return params;
}

ucc_context_h open_context(ucc_lib_h parent, ucc_context_params_t params)
{
    ucc_context_config_h config;
    ucc_context_h made;
    OK(ucc_context_config_read(parent, NULL, &config));
    OK(ucc_context_create(parent, &params, config, &made));
    ucc_context_config_release(config);
    WIPE(params);
    return made;
}

void close_context(void)
{
    ucc_context_h closing = context;
    context = NULL;
    OK(ucc_context_destroy(closing));
}

static ucc_team_params_t team_with_rank(int rank)
{
    ucc_team_params_t params;
    JUNK(params);
    params.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE;
    params.ep = rank;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    return params;
}

ucc_team_params_t mapped_team(ucc_ep_map_t map, int rank, long id)
{
    ucc_team_params_t params = team_with_rank(rank);
    params.mask |= UCC_TEAM_PARAM_FIELD_EP_MAP;
    params.ep_map = map;
    if (id != NO_ID) {
        params.mask |= UCC_TEAM_PARAM_FIELD_ID;
        params.id = id;
    }
    return params;
}

ucc_team_params_t strided_team(int start, int stride, int size, long id)
{
    return mapped_team((ucc_ep_map_t){UCC_EP_MAP_STRIDED, size, .strided = {start, stride}}, (me - start) / stride, id);
}

ucc_team_params_t oob_team(group_t group)
{
    ucc_team_params_t params = team_with_rank(place_in(&group));
    params.mask |= UCC_TEAM_PARAM_FIELD_OOB;
    params.oob = oob_over(group);
    return params;
}

ucc_team_h create_team(ucc_team_params_t params)
{
    ucc_team_h team;
    ucc_status_t status;
    OK(ucc_team_create_post(&context, 1, &params, &team));
    WIPE(params);
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) progress();
    OK(status);
    return team;
}

/* Like Open MPI, it makes no progress between attempts. */
void destroy_team(ucc_team_h team)
{
    ucc_status_t status;
    while ((status = ucc_team_destroy(team)) == UCC_INPROGRESS) continue;
    OK(status);
}

void start(void) { start_as(NULL, UCC_THREAD_SINGLE); }

void start_as(const char *prefix, ucc_thread_mode_t mode)
{
    ucc_ep_map_t map;
    JUNK(map);
    map.type = UCC_EP_MAP_FULL;
    map.ep_num = np;
    lib = open_lib(prefix, mode);
    context = open_context(lib, context_over(everyone()));
    world = create_team(mapped_team(map, me, 0));
}

void stop(void)
{
    meet();
    if (world) destroy_team(world);
    close_context();
    OK(ucc_finalize(lib));
}

void progress(void)
{
    if (context) OK(ucc_context_progress(context));
    sched_yield();
}

void progress_for(double duration)
{
    for (double end = seconds() + duration; seconds() < end;) progress();
}

ucc_status_t wait_for(ucc_coll_req_h request)
{
    while (ucc_collective_test(request) > 0) progress();
    return ucc_collective_test(request);
}

ucc_status_t run_args(ucc_coll_args_t args, ucc_team_h team)
{
    ucc_coll_req_h request;
    ucc_status_t status = ucc_collective_init(&args, &request, team);
    if (status < 0) return status;
    status = ucc_collective_post(request);
    if (status >= 0) status = wait_for(request);
    OK(ucc_collective_finalize(request));
    return status;
}

ucc_status_t init_only(ucc_coll_args_t args, ucc_team_h team)
{
    ucc_coll_req_h request;
    ucc_status_t status = ucc_collective_init(&args, &request, team);
    if (status == UCC_OK) OK(ucc_collective_finalize(request));
    return status;
}

ucc_coll_args_t junk_args(ucc_coll_type_t type)
{
    ucc_coll_args_t args;
    memset(&args, me % 2 ? 0xFF : 0xA5, sizeof args); /* MPICH's junk is -1 */
    args.mask = 0;
    args.coll_type = type;
    args.src.info.buffer = args.dst.info.buffer = (void *)1; /* MPI_IN_PLACE */
    return args;
}

ucc_coll_args_t allreduce_args(void *src, void *dst, uint64_t count, ucc_datatype_t type, ucc_reduction_op_t op)
{
    ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_ALLREDUCE);
    args.src.info = (ucc_coll_buffer_info_t){src, count, type, UCC_MEMORY_TYPE_HOST};
    args.dst.info = (ucc_coll_buffer_info_t){dst, count, type, UCC_MEMORY_TYPE_HOST};
    args.op = op;
    return args;
}

ucc_coll_args_t bcast_args(void *buffer, uint64_t count, ucc_datatype_t type, uint64_t root)
{
    ucc_coll_args_t args = junk_args(UCC_COLL_TYPE_BCAST);
    args.src.info = (ucc_coll_buffer_info_t){buffer, count, type, UCC_MEMORY_TYPE_HOST};
    args.root = root;
    return args;
}

void add_flags(ucc_coll_args_t *args, uint64_t flags)
{
    args->flags = flags | (args->mask & UCC_COLL_ARGS_FIELD_FLAGS ? args->flags : 0);
    args->mask |= UCC_COLL_ARGS_FIELD_FLAGS;
}

void add_tag(ucc_coll_args_t *args, int tag)
{
    args->mask |= UCC_COLL_ARGS_FIELD_TAG;
    args->tag = tag;
}

void add_timeout(ucc_coll_args_t *args, double timeout)
{
    add_flags(args, UCC_COLL_ARGS_FLAG_TIMEOUT);
    args->timeout = timeout;
}

void add_callback(ucc_coll_args_t *args, void (*callback)(void *, ucc_status_t), void *data)
{
    args->mask |= UCC_COLL_ARGS_FIELD_CB;
    args->cb = (ucc_coll_callback_t){callback, data};
}

void add_active_set(ucc_coll_args_t *args, int start, int stride, int size)
{
    args->mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
    args->active_set.start = start;
    args->active_set.stride = stride;
    args->active_set.size = size;
}
