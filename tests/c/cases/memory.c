/* Calls in a process whose address space is used up. Each gives its result or UCC_ERR_NO_MEMORY, and none aborts. */
#include "../harness/harness.h"
#include <sys/resource.h>

#define OURS PLENUM_ONLY("which calls need memory is no part of the API")
enum { MANY = 60000, MIB = 1 << 20 };

static void *hoard;
static ucc_coll_req_h requests[MANY];

/* The stack cannot grow under the limit either. */
__attribute__((noinline)) static void grow_stack(void)
{
    volatile char room[MIB];
    for (size_t i = 0; i < sizeof room; i += 1024) room[i] = 0;
}

/* Allows no more address space than is mapped, takes all that malloc still has, and then allows `spare` bytes. */
static void use_up_memory(size_t spare)
{
    size_t pages;
    grow_stack();
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%zu", &pages) == 1 && !fclose(statm));
    struct rlimit limit = {pages * getpagesize(), RLIM_INFINITY};
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    for (size_t bytes = MIB; bytes; bytes -= bytes > 1024 ? bytes / 2 : 8)
        for (void **block; (block = malloc(bytes)); hoard = block) *block = hoard;
    limit.rlim_cur += spare;
    CHECK(!setrlimit(RLIMIT_AS, &limit));
}

static void restore_memory(void)
{
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
    for (void *next; hoard; hoard = next) next = *(void **)hoard, free(hoard);
}

static void start_untraced(void)
{
    unsetenv("UCC_COLL_TRACE");
    start();
    exercise(world, me, np, 0);
    meet();
}

/* Once there is memory again, a new team works. */
static void recover_and_stop(void)
{
    restore_memory();
    meet();
    ucc_team_h team = create_team(strided_team(0, 1, np, 1));
    exercise(team, me, np, 1);
    destroy_team(team);
    stop();
}

CASE(no_memory_for_requests, OURS)
{
    start_untraced();
    call_t *calls[] = {new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL}), new_call((spec_t){UCC_COLL_TYPE_ALLTOALLV, SMALL})};
    ucc_team_h team = create_team(strided_team(0, 1, np, 2));
    for (int round = 0; round < 4; round++) {
        int made = 0;
        ucc_status_t status;
        use_up_memory(round / 2 * 6 * MIB);
        while ((status = ucc_collective_init(&calls[round % 2]->args, &requests[made], team)) == UCC_OK) CHECK(++made < MANY);
        RETURNS(UCC_ERR_NO_MEMORY, status);
        while (made) OK(ucc_collective_finalize(requests[--made]));
        restore_memory();
    }
    destroy_team(team);
    recover_and_stop();
}

CASE(no_memory_for_objects, OURS)
{
    ucc_lib_config_h lib_config, another;
    ucc_context_config_h config;
    ucc_team_h team;
    ucc_status_t status;
    start_untraced();
    ucc_team_params_t params = strided_team(me, 1, 1, NO_ID);
    OK(ucc_lib_config_read(NULL, NULL, &lib_config));
    OK(ucc_context_config_read(lib, NULL, &config));
    use_up_memory(0);
    while ((status = ucc_team_create_post(&context, 1, &params, &team)) == UCC_OK) continue;
    RETURNS(UCC_ERR_NO_MEMORY, status);
    RETURNS(UCC_ERR_NO_MEMORY, ucc_lib_config_read(NULL, NULL, &another));
    RETURNS(UCC_ERR_NO_MEMORY, ucc_init(&(ucc_lib_params_t){0}, lib_config, &(ucc_lib_h){0}));
    RETURNS(UCC_ERR_NO_MEMORY, ucc_context_config_read(lib, NULL, &(ucc_context_config_h){0}));
    RETURNS(UCC_ERR_NO_MEMORY, ucc_context_create(lib, &(ucc_context_params_t){0}, config, &(ucc_context_h){0}));
    RETURNS(UCC_ERR_NO_MEMORY, ucc_ee_create(world, &(ucc_ee_params_t){UCC_EE_CPU_THREAD}, &(ucc_ee_h){0}));
    restore_memory();

    /* The size of a team decides how much its tables take. */
    use_up_memory(4 * MIB);
    params = mapped_team((ucc_ep_map_t){.type = UCC_EP_MAP_FULL, .ep_num = 1 << 20}, me, NO_ID);
    RETURNS(UCC_ERR_NO_MEMORY, ucc_team_create_post(&context, 1, &params, &team));
    recover_and_stop();
}

/* Rank 1 has no memory. It posts its many calls long before the others, or long after. */
static void flood(bool early, size_t spare)
{
    static int32_t words[2];
    int short_of_memory = 0;
    start_untraced();
    ucc_coll_args_t args = allreduce_args(words, words + 1, 1, UCC_DT_INT32, UCC_OP_SUM);
    for (int i = 0; i < MANY; i++) OK(ucc_collective_init(&args, &requests[i], world));
    if (me == 1) use_up_memory(spare);
    meet();
    if (early != (me == 1)) meet();
    for (int i = 0; i < MANY; i++) {
        OK(ucc_collective_post(requests[i]));
        if (i % 8 == 0) OK(ucc_context_progress(context));
    }
    if (early == (me == 1)) meet();
    for (int i = 0; i < MANY; i++) {
        ucc_status_t status = wait_for(requests[i]);
        CHECK(status == UCC_OK || status == UCC_ERR_NO_MEMORY);
        short_of_memory += status < 0;
        OK(ucc_collective_finalize(requests[i]));
    }
    CHECK(me != 1 || short_of_memory);
    recover_and_stop();
}

CASE(no_memory_for_posted_calls, OURS) { flood(true, 0); }
CASE(too_little_memory_for_posted_calls, OURS) { flood(true, 16 * MIB); }
CASE(no_memory_for_unexpected_messages, OURS) { flood(false, 0); }
CASE(too_little_memory_for_unexpected_messages, OURS) { flood(false, 8 * MIB); }

/* Each call gives the right data or the error, which the other ranks get too. */
CASE(no_memory_in_any_collective, OURS)
{
    setenv("UCC_TUNE", "allreduce,reduce_scatter,reduce_scatterv:@ring#reduce:@knomial#alltoall:@bruck", 1);
    start_untraced();
    EACH_TYPE(type, ALL_TYPES) {
        ucc_team_h team = create_team(strided_team(0, 1, np, 2));
        call_t *call = init_call(new_call((spec_t){type, LARGE}), team);
        if (me == 2) use_up_memory(0);
        OK(ucc_collective_post(call->request));
        ucc_status_t status = wait_for(call->request);
        if (me == 2) restore_memory();
        if (status == UCC_OK) check_call(call);
        else RETURNS(UCC_ERR_NO_MEMORY, status), ++*shared_counter();
        OK(ucc_collective_finalize(call->request));
        free_call(call);
        meet();
        destroy_team(team);
    }
    CHECK(*shared_counter() >= np);
    stop();
}
