/* An out-of-band allgather with the worst habits of every real client's:
 *
 * - Open MPI: one exchange at a time. The call only records its arguments, and req_test reads them later.
 * - OpenSHMEM: req_test calls ucc_context_progress.
 * - PyTorch: req_free blocks until every member has called it, and must come before the next exchange. */
#include "harness.h"
#include <sched.h>
#include <sys/mman.h>

enum { MAX_BYTES = 1 << 17, IDLE_TESTS = 2, GROUPS = 1 << MAX_RANKS };

static struct {
    struct { size_t bytes; char data[MAX_BYTES]; } slot[MAX_RANKS];
    /* How many exchanges each rank has published and freed, for each set of members. */
    atomic_int published[GROUPS][MAX_RANKS], freed[GROUPS][MAX_RANKS];
    atomic_int arrivals, counter;
} *shared;

static struct exchange {
    const group_t *group; /* NULL between exchanges */
    int set, round, tests;
    void *mine;
    char *all;
    size_t bytes;
    bool complete;
} current;

bool oob_is_gone;

void map_shared_memory(void)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
}

group_t strided(int start, int stride, int size)
{
    group_t group = {.size = size};
    for (int i = 0; i < size; i++) group.ranks[i] = start + i * stride;
    return group;
}

group_t everyone(void) { return strided(0, 1, np); }

int place_in(const group_t *group)
{
    for (int i = 0; i < group->size; i++)
        if (group->ranks[i] == me) return i;
    return -1;
}

static bool all_reached(atomic_int *rounds)
{
    for (int i = 0; i < current.group->size; i++)
        if (rounds[current.group->ranks[i]] < current.round) return false;
    return true;
}

static ucc_status_t allgather(void *mine, void *all, size_t bytes, void *info, void **request)
{
    const group_t *group = info;
    int set = 0;
    CHECK(!oob_is_gone);
    CHECK(!current.group);
    CHECK(group->size > 1); /* some versions of Open MPI crash on an exchange of one */
    CHECK(bytes <= MAX_BYTES);
    for (int i = 0; i < group->size; i++) set |= 1 << group->ranks[i];
    current = (struct exchange){group, set, shared->freed[set][me] + 1, .mine = mine, .all = all, .bytes = bytes};
    *request = &current;
    return UCC_OK;
}

static ucc_status_t test(void *request)
{
    static _Thread_local bool inside;
    CHECK(request == &current && current.group && !inside);
    inside = true;
    progress();
    inside = false;

    if (current.tests++ == IDLE_TESTS) {
        memcpy(shared->slot[me].data, current.mine, shared->slot[me].bytes = current.bytes);
        shared->published[current.set][me] = current.round;
    }
    if (!all_reached(shared->published[current.set])) return UCC_INPROGRESS;
    for (int i = 0; i < current.group->size; i++) {
        int peer = current.group->ranks[i];
        CHECK(shared->slot[peer].bytes == current.bytes);
        memcpy(current.all + i * current.bytes, shared->slot[peer].data, current.bytes);
    }
    current.complete = true;
    return UCC_OK;
}

static ucc_status_t release(void *request)
{
    CHECK(request == &current && current.group && current.complete);
    shared->freed[current.set][me] = current.round;
    while (!all_reached(shared->freed[current.set])) sched_yield();
    current.group = NULL;
    return UCC_OK;
}

ucc_oob_coll_t oob_over(group_t group)
{
    static group_t kept[GROUPS];
    static int n_kept;
    CHECK(n_kept < GROUPS);
    kept[n_kept] = group;
    return (ucc_oob_coll_t){allgather, test, release, &kept[n_kept++], group.size, place_in(&group)};
}

void share(const void *mine, void *all, size_t bytes_each)
{
    group_t group = everyone();
    void *request;
    allgather((void *)mine, all, bytes_each, &group, &request);
    while (test(request) == UCC_INPROGRESS) continue;
    release(request);
}

static int arrive(void) { return (shared->arrivals++ / np + 1) * np; }

void meet(void)
{
    for (int all = arrive(); shared->arrivals < all;) progress();
}

void meet_idle(void)
{
    for (int all = arrive(); shared->arrivals < all;) usleep(100);
}

atomic_int *shared_counter(void) { return &shared->counter; }
