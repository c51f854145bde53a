/* A harness for callers of the C API, with no MPI. Every rank is a forked process that runs the same case.
 *
 *   cases --list          one line a case: its name, a tab, and why the reference UCC cannot pass it, if so
 *   cases CASE [RANKS]    RANKS is 4 to 8, default 4
 *
 * Exit 0: every rank passed. The first rank to fail, crash or outlast the watchdog ends them all. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucc/api/ucc.h>
#include <unistd.h>

#ifndef MAX_RANKS
enum { MIN_RANKS = 4, MAX_RANKS = 8 };
#endif
#define LEN(a) ((int)(sizeof(a) / sizeof *(a)))

/* ---- Cases and checks (main.c) ---- */

#define REFERENCE_TOO ""
#define PLENUM_ONLY(why) why
#define CASE(name, verdict) \
    static void case_##name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, verdict, case_##name); } \
    static void case_##name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "%s", #condition))
#define RETURNS(status, call) check_status(status, call, #call, __FILE__, __LINE__)
#define OK(call) RETURNS(UCC_OK, call)
#define INVALID(call) RETURNS(UCC_ERR_INVALID_PARAM, call)
#define REFUSED(call) RETURNS(UCC_ERR_NOT_SUPPORTED, call)
#define FAILS(call) CHECK((call) < 0)

/* Says what this thread is doing, for the report of a failure or a hang. */
#define STEP(...) snprintf(step, sizeof step, __VA_ARGS__)
extern _Thread_local char step[200];

extern int me, np;

void add_case(const char *name, const char *verdict, void (*run)(void));
__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line, const char *format, ...);
void check_status(ucc_status_t want, ucc_status_t got, const char *call, const char *file, int line);
double seconds(void);
/* Runs `work` on a thread with a stack of 32 KiB (cases/calling_thread.c). */
void on_a_small_stack(void *(*work)(void *));

/* Clients leave stack garbage in the fields that they do not use. */
#define JUNK(variable) memset(&(variable), 0xA5, sizeof(variable))

/* ---- Communication outside the library (oob.c) ---- */

/* Some of the forked ranks, in team order. */
typedef struct { int size, ranks[MAX_RANKS]; } group_t;

group_t strided(int start, int stride, int size);
group_t everyone(void);
int place_in(const group_t *group); /* this rank's index, or -1 */

/* An allgather that fails the case on any use that a real client's would not survive. */
ucc_oob_coll_t oob_over(group_t group);
extern bool oob_is_gone; /* once set, any exchange fails the case */

void map_shared_memory(void); /* before the fork */
void meet(void);              /* a barrier that drives `context` while it waits */
void meet_idle(void);         /* one that does not call the library */
atomic_int *shared_counter(void);
void share(const void *mine, void *all, size_t bytes_each);

/* ---- Library, context and teams (session.c) ---- */

extern ucc_lib_h lib;
extern ucc_context_h context;
extern ucc_team_h world;

ucc_lib_h open_lib(const char *prefix, ucc_thread_mode_t mode);
ucc_context_params_t context_over(group_t group);
ucc_context_h open_context(ucc_lib_h parent, ucc_context_params_t params);
void close_context(void);

enum { NO_ID = -1 };
ucc_team_params_t mapped_team(ucc_ep_map_t map, int rank, long id); /* as MPI describes a team */
ucc_team_params_t strided_team(int start, int stride, int size, long id);
ucc_team_params_t oob_team(group_t group); /* as PyTorch does */
ucc_team_h create_team(ucc_team_params_t params);
void destroy_team(ucc_team_h team);

/* Make and destroy `lib`, `context` and `world`. */
void start(void);
void start_as(const char *prefix, ucc_thread_mode_t mode);
void stop(void);

void progress(void);
void progress_for(double duration);
ucc_status_t wait_for(ucc_coll_req_h request);
ucc_status_t run_args(ucc_coll_args_t args, ucc_team_h team); /* init, post, wait, finalize: the first error */
ucc_status_t init_only(ucc_coll_args_t args, ucc_team_h team); /* what init says; the request is never posted */

ucc_coll_args_t junk_args(ucc_coll_type_t type);
ucc_coll_args_t allreduce_args(void *src, void *dst, uint64_t count, ucc_datatype_t type, ucc_reduction_op_t op);
ucc_coll_args_t bcast_args(void *buffer, uint64_t count, ucc_datatype_t type, uint64_t root);
void add_flags(ucc_coll_args_t *args, uint64_t flags);
void add_tag(ucc_coll_args_t *args, int tag);
void add_timeout(ucc_coll_args_t *args, double timeout);
void add_callback(ucc_coll_args_t *args, void (*callback)(void *, ucc_status_t), void *data);
void add_active_set(ucc_coll_args_t *args, int start, int stride, int size);

/* ---- Any collective, with its expected result (oracle.c) ---- */

/* Where the blocks of a v-collective lie. */
typedef enum {
    PACKED,
    SCATTERED, /* in reverse, with gaps */
    NEGATIVE,  /* the same, before the base pointer */
    ABSOLUTE   /* the same, as addresses from a NULL base, in bytes */
} layout_t;

typedef struct {
    ucc_coll_type_t type;
    int count;      /* of 32-bit integers in a block; v-collectives vary it by rank, down to 0 */
    int rank, size; /* in the team; size 0 means `world` */
    int root;
    int salt; /* makes this call's data unlike another's */
    bool in_place, wide_counts, wide_displacements;
    bool as_bytes;  /* describe the data as UINT8 */
    bool idle_rank; /* rank 1 has no data in a v-collective */
    layout_t layout;
} spec_t;

typedef struct {
    int32_t *data, *want;
    int at[MAX_RANKS], count[MAX_RANKS];
    void *counts, *displacements;
} side_t;

typedef struct {
    spec_t spec;
    ucc_coll_args_t args; /* junk wherever the call has no use for a field */
    ucc_coll_req_h request;
    side_t src, dst;
    int capacity;
} call_t;

/* Sets of collectives. */
enum {
    SYNCS = UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT,
    ALLGATHERS = UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
    GATHERS = UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV,
    SCATTERS = UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV,
    ALLTOALLS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV,
    REDUCE_SCATTERS = UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
    REDUCTIONS = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | REDUCE_SCATTERS,
    DISPLACED = UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV,
    VECTORED = DISPLACED | UCC_COLL_TYPE_REDUCE_SCATTERV,
    ROOTED = UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT | GATHERS | SCATTERS,
    ALL_TYPES = 0xFFFF,
    COMMON_TYPES = ALL_TYPES & ~UCC_COLL_TYPE_SCATTER /* what the reference has too */
};
#define EACH_TYPE(type, set) for (ucc_coll_type_t type = 1; type < UCC_COLL_TYPE_LAST; type <<= 1) if (type & (set))

/* Element counts on either side of any likely change of protocol. */
enum { SMALL = 3, MEDIUM = 1025, LARGE = 70001 };

call_t *new_call(spec_t spec);
void fill_call(call_t *call, int salt); /* writes fresh input, and what must come of it */
void free_arrays(call_t *call);         /* overwrites and frees the counts and displacements */
void check_call(const call_t *call);    /* both buffers, with their gaps and guards */
void free_call(call_t *call);

call_t *init_call(call_t *call, ucc_team_h team);
call_t *post_call(call_t *call, ucc_team_h team); /* init and post */
void finish_call(call_t *call);                   /* wait, check, finalize, free */
void run_call(spec_t spec, ucc_team_h team);
void exercise(ucc_team_h team, int rank, int size, int salt); /* a few checked collectives */

#endif
