/* What the ranks of benches/instructions and benches/growth have in common: joining a job with no MPI, and leaving it. */
#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucc/api/ucc.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { MAX_RANKS = 1024 };

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "rank %d: failed: %s\n", me, #condition), exit(1)))
#define OK(call) CHECK((call) == UCC_OK)

static int me, size, allgathers;
static ucc_lib_h lib;
static ucc_context_h context;
static ucc_team_h team;
static struct {
    atomic_int arrivals, passed, unfinished;
    char slots[MAX_RANKS][1 << 14];
} *shared;

/* A barrier that does not enter the library, so that messages stay where they arrived. */
static void meet(void)
{
    int arrival = shared->arrivals++, round = arrival / size;
    if (arrival % size == size - 1) {
        shared->passed++;
        syscall(SYS_futex, &shared->passed, FUTEX_WAKE, size, NULL);
    }
    while (shared->passed == round) syscall(SYS_futex, &shared->passed, FUTEX_WAIT, round, NULL);
}

static ucc_status_t allgather(void *mine, void *all, size_t bytes, void *info, void **request)
{
    CHECK(bytes <= sizeof shared->slots[me]);
    memcpy(shared->slots[me], mine, bytes);
    meet();
    for (int rank = 0; rank < size; rank++) memcpy((char *)all + rank * bytes, shared->slots[rank], bytes);
    meet();
    allgathers++;
    *request = info;
    return UCC_OK;
}

static ucc_status_t done(void *request) { return request ? UCC_OK : UCC_ERR_INVALID_PARAM; }

/* Joins the job as Open MPI does. The arguments begin with FILE RANK SIZE; FILE is empty, and the ranks share it as memory. */
static void start(int argc, char **argv)
{
    CHECK(argc > 4);
    me = atoi(argv[2]), size = atoi(argv[3]);
    int file = open(argv[1], O_RDWR);
    CHECK(size <= MAX_RANKS && file >= 0 && ftruncate(file, sizeof *shared) == 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(shared != MAP_FAILED);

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
}

static void finish(void)
{
    meet();
    ucc_status_t status;
    while ((status = ucc_team_destroy(team)) == UCC_INPROGRESS) ucc_context_progress(context);
    OK(status);
    OK(ucc_context_destroy(context));
    OK(ucc_finalize(lib));
}
