/* One rank of benches/instructions, which gives the method: instructions FILE RANK SIZE CALL...
 *
 * Rank 0 runs under callgrind, and dumps one count for each call. */
#include "rank.h"

enum { MOST_RANKS = 4, WARM_UP = 32, SAMPLES = 48, IDLE_CALLS = 4096 };

/* Every element that a rank sends is its rank plus one. `last` is what rank 0 must find at the end of its output. */
struct call { const char *name; ucc_coll_type_t type; int root, inputs, outputs; double last; };

static inline __attribute__((always_inline)) void complete(ucc_coll_req_h request)
{
    OK(ucc_collective_post(request));
    if (me != 0) meet();
    while (ucc_collective_test(request) == UCC_INPROGRESS) {
        ucc_context_progress(context);
        if (me != 0) usleep(50);
    }
    OK(ucc_collective_test(request));
}

static void collective(const struct call *call, const char *label)
{
    double in[MOST_RANKS], out[MOST_RANKS] = {0};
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
    complete(request);
    OK(ucc_collective_finalize(request));
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT(label);
    CHECK(me != 0 || (call->outputs ? out[call->outputs - 1] : in[0]) == call->last);
}

/* The same call again and again on one persistent request, which only posts and tests. */
static void restarts(const char *label)
{
    double in = me + 1, out;
    ucc_coll_req_h request;
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS, .flags = UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY | UCC_COLL_ARGS_FLAG_PERSISTENT,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE, .op = UCC_OP_SUM,
        .src.info = {&in, 1, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
        .dst.info = {&out, 1, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST}};
    OK(ucc_collective_init(&args, &request, team));
    for (int round = -WARM_UP; round < SAMPLES; round++) {
        out = 0;
        meet();
        if (me == 0) meet();
        CALLGRIND_TOGGLE_COLLECT;
        complete(request);
        CALLGRIND_TOGGLE_COLLECT;
        CALLGRIND_DUMP_STATS_AT(round < 0 ? "warm-up" : label);
        CHECK(out == size * (size + 1) / 2);
    }
    OK(ucc_collective_finalize(request));
}

static void idle(const char *label)
{
    CALLGRIND_TOGGLE_COLLECT;
    for (int i = 0; i < IDLE_CALLS; i++) ucc_context_progress(context);
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT(label);
}

/* What the marks around a call cost. */
static void nothing(void)
{
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT("nothing 1");
}

int main(int argc, char **argv)
{
    start(argc, argv);
    CHECK(size <= MOST_RANKS);
    nothing();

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
        const int is_idle = !strcmp(*name, "idle-progress");
        char label[64];
        snprintf(label, sizeof label, "%s %d", *name, is_idle ? IDLE_CALLS : 1);
        if (!strcmp(*name, "allreduce-restart")) {
            restarts(label);
            continue;
        }
        CHECK(call < end || is_idle);
        for (int round = -WARM_UP; round < SAMPLES; round++)
            is_idle ? idle(round < 0 ? "warm-up" : label) : collective(call, round < 0 ? "warm-up" : label);
    }
    finish();
}
