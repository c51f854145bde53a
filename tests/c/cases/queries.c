/* Versions, attributes and mapped memory. */
#include "../harness/harness.h"

CASE(version_and_status_strings, REFERENCE_TOO)
{
    unsigned major, minor, release;
    ucc_get_version(&major, &minor, &release);
    CHECK(UCC_VERSION(major, minor) == UCC_API_VERSION && release == 0);
    CHECK(!strncmp(ucc_get_version_string(), UCC_VERSION_STRING, strlen(UCC_VERSION_STRING)));
    for (int a = UCC_ERR_TIMED_OUT; a <= UCC_OPERATION_INITIALIZED; a++)
        for (int b = UCC_ERR_TIMED_OUT; b < a; b++) CHECK(strcmp(ucc_status_string(a), ucc_status_string(b)));
    CHECK(*ucc_status_string(-55));
}

CASE(older_api_version_is_accepted, REFERENCE_TOO)
{
    ucc_lib_config_h config;
    OK(ucc_lib_config_read(NULL, NULL, &config));
    OK(ucc_init_version(1, 2, &(ucc_lib_params_t){.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE}, config, &lib));
    ucc_lib_config_release(config);
    OK(ucc_finalize(lib));
}

/* MPICH, built without threads. */
CASE(lib_params_without_mask, REFERENCE_TOO)
{
    ucc_lib_config_h config;
    ucc_lib_params_t params;
    JUNK(params);
    params.mask = 0;
    OK(ucc_lib_config_read(NULL, NULL, &config));
    OK(ucc_init(&params, config, &lib));
    ucc_lib_config_release(config);
    OK(ucc_finalize(lib));
}

#define ASKING(attr, fields) (JUNK(attr), (attr).mask = (fields), &(attr))

CASE(attributes_that_clients_read, REFERENCE_TOO)
{
    ucc_lib_attr_t of_lib;
    ucc_context_attr_t of_context;
    ucc_team_attr_t of_team;
    start_as(NULL, UCC_THREAD_MULTIPLE);
    OK(ucc_lib_get_attr(lib, ASKING(of_lib, UCC_LIB_ATTR_FIELD_THREAD_MODE | UCC_LIB_ATTR_FIELD_COLL_TYPES)));
    CHECK(of_lib.thread_mode == UCC_THREAD_MULTIPLE && of_lib.coll_types == ALL_TYPES);

    OK(ucc_context_get_attr(context, ASKING(of_context, UCC_CONTEXT_ATTR_FIELD_CTX_ADDR | UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN)));
    CHECK(of_context.ctx_addr_len > 0 && of_context.ctx_addr_len < 1 << 16);
    static char address[1 << 16];
    memcpy(address, of_context.ctx_addr, of_context.ctx_addr_len);
    CHECK(memcmp(address, (char[1 << 16]){0}, of_context.ctx_addr_len));

    ucc_team_h team = create_team(strided_team(np - 1, -1, np, 1));
    OK(ucc_team_get_attr(team, ASKING(of_team, UCC_TEAM_ATTR_FIELD_SIZE | UCC_TEAM_ATTR_FIELD_EP)));
    CHECK((int)of_team.size == np && (int)of_team.ep == np - 1 - me);
    destroy_team(team);
    stop();
}

CASE(every_attribute, PLENUM_ONLY("it knows only a few"))
{
    ucc_lib_attr_t of_lib;
    ucc_context_attr_t of_context;
    ucc_team_attr_t of_team;
    lib = open_lib(NULL, UCC_THREAD_SINGLE);
    OK(ucc_lib_get_attr(lib, ASKING(of_lib, UCC_MASK(4))));
    CHECK(of_lib.reduction_types && of_lib.reduction_types < UCC_BIT(UCC_OP_LAST));
    CHECK(of_lib.sync_type <= UCC_SYNC_COLLECTIVES);

    ucc_context_params_t context_params = context_over(everyone());
    context_params.mask |= UCC_CONTEXT_PARAM_FIELD_TYPE;
    context_params.type = UCC_CONTEXT_SHARED;
    context = open_context(lib, context_params);
    OK(ucc_context_get_attr(context, ASKING(of_context, UCC_MASK(5))));
    CHECK(of_context.type == UCC_CONTEXT_SHARED && of_context.sync_type <= UCC_SYNC_COLLECTIVES);

    ucc_team_params_t params = strided_team(0, 1, np, 0);
    params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING | UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS;
    params.ordering = UCC_COLLECTIVE_POST_UNORDERED;
    params.outstanding_colls = 12;
    world = create_team(params);
    OK(ucc_team_get_attr(world, ASKING(of_team, UCC_MASK(8))));
    CHECK(of_team.ordering <= UCC_COLLECTIVE_INIT_AND_POST_UNORDERED && of_team.outstanding_colls >= 12);
    CHECK(of_team.ep_range == UCC_COLLECTIVE_EP_RANGE_CONTIG && of_team.sync_type <= UCC_SYNC_COLLECTIVES);
    CHECK(of_team.mem_params.n_segments == 0);
    for (int rank = 0; rank < np; rank++) CHECK((int)of_team.eps[rank] == rank);
    stop();
}

static ucc_mem_map_mem_h export_side(const call_t *call, const side_t *side, size_t *bytes)
{
    ucc_mem_map_t segment = {side->data, call->capacity * sizeof *side->data};
    ucc_mem_map_mem_h handle = NULL;
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &(ucc_mem_map_params_t){&segment, 1}, bytes, &handle));
    CHECK(handle && *bytes);
    return handle;
}

CASE(mapped_buffers_in_a_collective, REFERENCE_TOO)
{
    size_t bytes;
    start();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_ALLGATHER, MEDIUM});
    ucc_mem_map_mem_h src = export_side(call, &call->src, &bytes), dst = export_side(call, &call->dst, &bytes);
    call->args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
    call->args.src_memh.local_memh = src;
    call->args.dst_memh.local_memh = dst;
    OK(run_args(call->args, world));
    check_call(call);
    OK(ucc_mem_unmap(&src));
    OK(ucc_mem_unmap(&dst));
    free_call(call);
    stop();
}

/* An import takes over a copy made by malloc, which unmap frees. */
CASE(mapped_buffer_of_a_peer, REFERENCE_TOO)
{
    size_t bytes, unused;
    start();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_ALLGATHER, MEDIUM});
    ucc_mem_map_mem_h mine = export_side(call, &call->dst, &bytes), theirs = malloc(bytes);
    char *all = malloc(np * bytes);
    share(mine, all, bytes);
    memcpy(theirs, all + (me + 1) % np * bytes, bytes);
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, &(ucc_mem_map_params_t){0}, &unused, &theirs));
    OK(ucc_mem_unmap(&theirs));
    meet();
    OK(ucc_mem_unmap(&mine));
    free(all);
    free_call(call);
    stop();
}
