/* One rank of benches/growth, which gives the method: growth FILE RANK SIZE memory BYTES, or ... instructions. */
#include <glob.h>
#include <sys/stat.h>
#include <time.h>

#include "rank.h"

enum { REPEATS = 2, WARM_UP = 8, SAMPLES = 9, IDLE_CALLS = 1024, TURNS = 8 };

/* Every element that a rank sends is its rank plus one. */
static double *in, *out;
static uint32_t counts[MAX_RANKS], offsets[MAX_RANKS];

/* A field of /proc/self/status, in KiB. */
static long status_of(const char *name)
{
    char text[4096] = "";
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && strstr(text, name) && close(file) == 0);
    return atol(strstr(text, name) + strlen(name));
}

/* The KiB that back this rank's own files of shared memory, whichever rank has touched them. */
static long shared_memory(void)
{
    glob_t files;
    long kib = 0;
    CHECK(glob("/proc/self/fd/*", 0, NULL, &files) == 0);
    for (char **path = files.gl_pathv; *path; path++) {
        char target[64] = "";
        struct stat about;
        if (readlink(*path, target, sizeof target - 1) > 0 && strstr(target, "memfd:") && stat(*path, &about) == 0)
            kib += about.st_blocks / 2;
    }
    globfree(&files);
    CHECK(kib > 0);
    return kib;
}

/* Shared mappings, so that the caller's buffers do not count as private memory. */
static void make_buffers(size_t bytes)
{
    in = mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(in != MAP_FAILED);
    out = in + bytes / sizeof *in;
}

/* How many blocks a buffer has: none, one, one for each rank, or the same with counts and offsets. */
enum shape { NONE, ONE, EACH, VARIED };
enum result { ROOTS_VALUE, LAST_VALUE, SUM };
static const struct call { const char *name; ucc_coll_type_t type; enum shape src, dst; enum result result; } calls[] = {
    {"allreduce", UCC_COLL_TYPE_ALLREDUCE, ONE, ONE, SUM},
    {"alltoall", UCC_COLL_TYPE_ALLTOALL, EACH, EACH, LAST_VALUE},
    {"alltoallv", UCC_COLL_TYPE_ALLTOALLV, VARIED, VARIED, LAST_VALUE},
    {"allgather", UCC_COLL_TYPE_ALLGATHER, ONE, EACH, LAST_VALUE},
    {"allgatherv", UCC_COLL_TYPE_ALLGATHERV, ONE, VARIED, LAST_VALUE},
    {"bcast", UCC_COLL_TYPE_BCAST, ONE, NONE, ROOTS_VALUE},
    {"gather", UCC_COLL_TYPE_GATHER, ONE, EACH, LAST_VALUE},
    {"gatherv", UCC_COLL_TYPE_GATHERV, ONE, VARIED, LAST_VALUE},
    {"reduce", UCC_COLL_TYPE_REDUCE, ONE, ONE, SUM},
    {"reduce_scatter", UCC_COLL_TYPE_REDUCE_SCATTER, EACH, ONE, SUM},
    {"reduce_scatterv", UCC_COLL_TYPE_REDUCE_SCATTERV, EACH, VARIED, SUM},
    {"scatter", UCC_COLL_TYPE_SCATTER, EACH, ONE, ROOTS_VALUE},
    {"scatterv", UCC_COLL_TYPE_SCATTERV, VARIED, ONE, ROOTS_VALUE},
};

static int is_gather(const struct call *call) { return call->type & (UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV); }
static int is_scatter(const struct call *call) { return call->type & (UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV); }

/* Fills the input of a call with root 0 and `block` elements in a block. */
static ucc_coll_args_t describe(const struct call *call, size_t block)
{
    size_t inputs = call->src == ONE ? block : block * size, outputs = call->dst == ONE ? block : block * size;
    for (size_t i = 0; i < inputs && (me == 0 || !is_scatter(call)); i++) in[i] = me + 1;
    for (int rank = 0; rank < size; rank++) counts[rank] = block, offsets[rank] = rank * block;
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS, .flags = UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY, .coll_type = call->type,
        .op = UCC_OP_SUM, .src.info = {in, inputs, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
        .dst.info = {out, outputs, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST}};
    ucc_coll_buffer_info_v_t varied = {in, (void *)counts, (void *)offsets, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST};
    if (call->src == VARIED) args.src.info_v = varied;
    varied.buffer = out;
    if (call->dst == VARIED) args.dst.info_v = varied;
    return args;
}

/* Sleeps between polls, so that a few cores can serve all ranks. */
static void complete(ucc_coll_req_h request)
{
    for (int polls = 1; ucc_collective_test(request) == UCC_INPROGRESS; polls++) {
        if (polls % 2 == 0) usleep(10 * size);
        ucc_context_progress(context);
    }
    OK(ucc_collective_test(request));
    OK(ucc_collective_finalize(request));
}

/* Runs a call, and checks the last element of its result. */
static void run(const struct call *call, size_t block)
{
    ucc_coll_args_t args = describe(call, block);
    ucc_coll_req_h request;
    int has_result = me == 0 || !(is_gather(call) || call->type == UCC_COLL_TYPE_REDUCE);
    double *last = (call->dst == NONE ? in : out) + (call->result == LAST_VALUE ? size : 1) * block - 1;
    if (has_result && call->dst != NONE) *last = 0;
    OK(ucc_collective_init(&args, &request, team));
    OK(ucc_collective_post(request));
    complete(request);
    CHECK(!has_result || *last == (call->result == SUM ? size * (size + 1) / 2 : call->result == LAST_VALUE ? size : 1));
    meet();
}

/* Prints the allgathers, and the KiB of address space, of shared memory and of private memory after each call. */
static void measure_memory(size_t longest)
{
    long address_space = status_of("VmSize:"), before = status_of("RssAnon:");
    make_buffers(longest * size);
    long buffers = status_of("VmSize:") - address_space;
    for (size_t bytes = longest >> 12; bytes <= longest; bytes <<= 3)
        for (const struct call *call = calls; call < calls + sizeof calls / sizeof *calls; call++) {
            int blocks = is_gather(call) || is_scatter(call) ? 16 : call->src < EACH && call->dst < EACH ? 1 : size;
            for (int round = 0; round < REPEATS; round++) run(call, (bytes / sizeof *in + blocks - 1) / blocks);
            dprintf(1, "after %s %zu: %d %ld %ld %ld\n", call->name, bytes, allgathers, status_of("VmSize:") - buffers,
                    shared_memory(), status_of("RssAnon:") - before);
            meet();
        }
}

/* While instructions are counted, the clock of the library's periodic checks stands still. Otherwise their share would
 * depend on how slowly the machine runs the job. */
static int is_counting;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    *time = (struct timespec){0};
    return is_counting && clock == CLOCK_MONOTONIC_COARSE ? 0 : syscall(SYS_clock_gettime, clock, time);
}

#define COUNTED(code) do { CALLGRIND_TOGGLE_COLLECT; code; CALLGRIND_TOGGLE_COLLECT; } while (0)

/* An allreduce of one double. Rank 0 acts only when the others have got as far as they can without it. */
static void count_short_call(const char *label)
{
    ucc_coll_args_t args = describe(&calls[0], 1);
    ucc_coll_req_h request = NULL;
    shared->unfinished++;
    meet();
    for (int has_finished = 0, goes_on = 1; goes_on; meet()) {
        for (int turn = 0; turn <= TURNS; turn++, meet()) {
            if (has_finished || (me == 0) != (turn == TURNS)) continue;
            if (request)
                COUNTED(ucc_context_progress(context));
            else
                COUNTED(OK(ucc_collective_init(&args, &request, team)); OK(ucc_collective_post(request)));
            has_finished = ucc_collective_test(request) != UCC_INPROGRESS;
            shared->unfinished -= has_finished;
        }
        goes_on = shared->unfinished;
    }
    COUNTED(OK(ucc_collective_test(request)); OK(ucc_collective_finalize(request)));
    CALLGRIND_DUMP_STATS_AT(label);
    CHECK(out[0] == size * (size + 1) / 2);
}

/* Polls while rank 0 waits in a bcast whose root has not come. Each `progress` then polls the link. */
static void count_idle_polls(void)
{
    ucc_coll_args_t args = describe(&(struct call){.type = UCC_COLL_TYPE_BCAST, .src = ONE}, 1);
    ucc_coll_req_h request;
    char label[32];
    snprintf(label, sizeof label, "poll %d", IDLE_CALLS);
    args.root = 1;
    if (me != 0) meet();
    OK(ucc_collective_init(&args, &request, team));
    OK(ucc_collective_post(request));
    for (int round = 0; me == 0 && round < SAMPLES; round++) {
        COUNTED(for (int i = 0; i < IDLE_CALLS; i++) ucc_context_progress(context));
        CALLGRIND_DUMP_STATS_AT(label);
    }
    if (me == 0) meet();
    complete(request);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    if (argc > 5 && !strcmp(argv[4], "memory")) {
        measure_memory(atol(argv[5]));
    } else {
        is_counting = 1;
        /* Before each count, every rank has waited for every other, in an alltoallv. */
        make_buffers(size * sizeof *in);
        run(&calls[2], 1);
        count_idle_polls();
        run(&calls[2], 1);
        for (int round = -WARM_UP; round < SAMPLES; round++) count_short_call(round < 0 ? "warm-up 1" : "call 1");
    }
    finish();
}
