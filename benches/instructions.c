/* One rank of benches/instructions, which gives the method: instructions FILE RANK SIZE CALL...
 *
 * FILE is empty, and the ranks share it as memory. Rank 0 runs under callgrind, and dumps one count for each call. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucc/api/ucc.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { MAX_RANKS = 4, WARM_UP = 32, SAMPLES = 48, IDLE_CALLS = 4096 };

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "rank %d: failed: %s\n", me, #condition), exit(1)))
#define OK(call) CHECK((call) == UCC_OK)

static int me, size;
static ucc_context_h context;
static ucc_team_h team;
static struct {
    atomic_int arrivals;
    char slots[MAX_RANKS][1 << 17];
} *shared;

/* A barrier that does not enter the library, so that messages stay where they arrived. */
static void meet(void)
{
    for (int all = (shared->arrivals++ / size + 1) * size; shared->arrivals < all;) usleep(50);
}

static ucc_status_t allgather(void *mine, void *all, size_t bytes, void *info, void **request)
{
    CHECK(bytes <= sizeof shared->slots[me]);
    memcpy(shared->slots[me], mine, bytes);
    meet();
    for (int rank = 0; rank < size; rank++) memcpy((char *)all + rank * bytes, shared->slots[rank], bytes);
    meet();
    *request = info;
    return UCC_OK;
}

static ucc_status_t done(void *request) { return request ? UCC_OK : UCC_ERR_INVALID_PARAM; }

/* As Open MPI does it. */
static ucc_lib_h start(void)
{
    ucc_lib_h lib;
    ucc_lib_config_h lib_config;
    ucc_context_config_h config;
    ucc_status_t status;
    ucc_lib_params_t lib_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_SINGLE};
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = {allgather, done, done, shared, size, me}};
    ucc_team_params_t team_params = {
        .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID,
        .ep = me, .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG, .ep_map = {.type = UCC_EP_MAP_FULL, .ep_num = size}};
    OK(ucc_lib_config_read("OMPI", NULL, &lib_config));
    OK(ucc_init(&lib_params, lib_config, &lib));
    OK(ucc_context_config_read(lib, NULL, &config));
    OK(ucc_context_create(lib, &params, config, &context));
    ucc_context_config_release(config);
    ucc_lib_config_release(lib_config);
    OK(ucc_team_create_post(&context, 1, &team_params, &team));
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) ucc_context_progress(context);
    OK(status);
    return lib;
}

/* Every element that a rank sends is its rank plus one. `last` is what rank 0 must find at the end of its output. */
struct call { const char *name; ucc_coll_type_t type; int root, inputs, outputs; double last; };

static void collective(const struct call *call, const char *label)
{
    double in[MAX_RANKS], out[MAX_RANKS] = {0};
    for (int i = 0; i < size; i++) in[i] = me + 1;
    ucc_coll_req_h request;
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS, .flags = UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY,
        .coll_type = call->type, .op = UCC_OP_SUM, .root = call->root,
        .src.info = {in, call->inputs, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
        .dst.info = {out, call->outputs, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST}};
    meet();
    if (me == 0) meet(); /* the others have posted */
    CALLGRIND_TOGGLE_COLLECT;
    OK(ucc_collective_init(&args, &request, team));
    OK(ucc_collective_post(request));
    if (me != 0) meet();
    while (ucc_collective_test(request) == UCC_INPROGRESS) {
        ucc_context_progress(context);
        if (me != 0) usleep(50);
    }
    OK(ucc_collective_test(request));
    OK(ucc_collective_finalize(request));
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT(label);
    CHECK(me != 0 || (call->outputs ? out[call->outputs - 1] : in[0]) == call->last);
}

static void idle(const char *label)
{
    CALLGRIND_TOGGLE_COLLECT;
    for (int i = 0; i < IDLE_CALLS; i++) ucc_context_progress(context);
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT(label);
}

int main(int argc, char **argv)
{
    CHECK(argc > 4);
    me = atoi(argv[2]), size = atoi(argv[3]);
    int file = open(argv[1], O_RDWR);
    CHECK(size <= MAX_RANKS && file >= 0 && ftruncate(file, sizeof *shared) == 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(shared != MAP_FAILED);
    ucc_lib_h lib = start();

    const double sum = size * (size + 1) / 2;
    const struct call calls[] = {
        {"allreduce", UCC_COLL_TYPE_ALLREDUCE, 0, 1, 1, sum},
        {"bcast-root", UCC_COLL_TYPE_BCAST, 0, 1, 0, 1},
        {"bcast-receiver", UCC_COLL_TYPE_BCAST, 1, 1, 0, 2},
        {"barrier", UCC_COLL_TYPE_BARRIER, 0, 0, 0, 1},
        {"alltoall", UCC_COLL_TYPE_ALLTOALL, 0, size, size, size},
        {"allgather", UCC_COLL_TYPE_ALLGATHER, 0, 1, size, size},
        {"reduce-root", UCC_COLL_TYPE_REDUCE, 0, 1, 1, sum},
        {"reduce_scatter", UCC_COLL_TYPE_REDUCE_SCATTER, 0, size, 1, sum},
    }, *end = calls + sizeof calls / sizeof *calls;
    for (char **name = argv + 4; *name; name++) {
        const struct call *call = calls;
        while (call < end && strcmp(call->name, *name)) call++;
        CHECK(call < end || !strcmp(*name, "idle-progress"));
        char label[64];
        snprintf(label, sizeof label, "%s %d", *name, call < end ? 1 : IDLE_CALLS);
        for (int round = -WARM_UP; round < SAMPLES; round++)
            call < end ? collective(call, round < 0 ? "warm-up" : label) : idle(round < 0 ? "warm-up" : label);
    }

    meet();
    ucc_status_t status;
    while ((status = ucc_team_destroy(team)) == UCC_INPROGRESS) ucc_context_progress(context);
    OK(status);
    OK(ucc_context_destroy(context));
    OK(ucc_finalize(lib));
}
