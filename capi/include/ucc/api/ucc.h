/* Plenum's C interface: the UCC 1.8 API. SPDX-License-Identifier: BSD-3-Clause
 *
 * A program makes a library, a context in it, teams in that, and runs collectives on the teams:
 *
 *     ucc_lib_config_read, ucc_init
 *     ucc_context_config_read, ucc_context_create
 *     ucc_team_create_post, then ucc_team_create_test until UCC_OK
 *     ucc_collective_init, ucc_collective_post
 *     ucc_context_progress while ucc_collective_test is above zero
 *     ucc_collective_finalize, ucc_team_destroy, ucc_context_destroy, ucc_finalize
 *
 * A struct's `mask` says which optional fields hold a value; the others are never read. Parameter structs and
 * configs may be freed once the call that took them returns. A NULL handle gives UCC_ERR_INVALID_PARAM. */
#ifndef UCC_H_
#define UCC_H_

#include <stdio.h>
#include <ucc/api/ucc_def.h>
#include <ucc/api/ucc_status.h>
#include <ucc/api/ucc_version.h>

BEGIN_C_DECLS

/* ---- Collectives, memory, datatypes and operations ---- */

typedef enum {
    UCC_COLL_TYPE_ALLGATHER = UCC_BIT(0),
    UCC_COLL_TYPE_ALLGATHERV = UCC_BIT(1),
    UCC_COLL_TYPE_ALLREDUCE = UCC_BIT(2),
    UCC_COLL_TYPE_ALLTOALL = UCC_BIT(3),
    UCC_COLL_TYPE_ALLTOALLV = UCC_BIT(4),
    UCC_COLL_TYPE_BARRIER = UCC_BIT(5),
    UCC_COLL_TYPE_BCAST = UCC_BIT(6),
    UCC_COLL_TYPE_FANIN = UCC_BIT(7),  /* the root waits for everybody */
    UCC_COLL_TYPE_FANOUT = UCC_BIT(8), /* everybody waits for the root */
    UCC_COLL_TYPE_GATHER = UCC_BIT(9),
    UCC_COLL_TYPE_GATHERV = UCC_BIT(10),
    UCC_COLL_TYPE_REDUCE = UCC_BIT(11),
    UCC_COLL_TYPE_REDUCE_SCATTER = UCC_BIT(12),
    UCC_COLL_TYPE_REDUCE_SCATTERV = UCC_BIT(13),
    UCC_COLL_TYPE_SCATTER = UCC_BIT(14),
    UCC_COLL_TYPE_SCATTERV = UCC_BIT(15),
    UCC_COLL_TYPE_LAST
} ucc_coll_type_t;

typedef enum ucc_memory_type {
    UCC_MEMORY_TYPE_HOST,
    UCC_MEMORY_TYPE_CUDA,
    UCC_MEMORY_TYPE_CUDA_MANAGED,
    UCC_MEMORY_TYPE_ROCM,
    UCC_MEMORY_TYPE_ROCM_MANAGED,
    UCC_MEMORY_TYPE_LAST,
    UCC_MEMORY_TYPE_UNKNOWN = UCC_MEMORY_TYPE_LAST /* the library finds out */
} ucc_memory_type_t;

/* One of the constants below, or the result of ucc_dt_create_generic. */
typedef uint64_t ucc_datatype_t;

#define UCC_DT_INT8 UCC_PREDEFINED_DT(0)
#define UCC_DT_INT16 UCC_PREDEFINED_DT(1)
#define UCC_DT_INT32 UCC_PREDEFINED_DT(2)
#define UCC_DT_INT64 UCC_PREDEFINED_DT(3)
#define UCC_DT_INT128 UCC_PREDEFINED_DT(4)
#define UCC_DT_UINT8 UCC_PREDEFINED_DT(5)
#define UCC_DT_UINT16 UCC_PREDEFINED_DT(6)
#define UCC_DT_UINT32 UCC_PREDEFINED_DT(7)
#define UCC_DT_UINT64 UCC_PREDEFINED_DT(8)
#define UCC_DT_UINT128 UCC_PREDEFINED_DT(9)
#define UCC_DT_FLOAT16 UCC_PREDEFINED_DT(10)
#define UCC_DT_FLOAT32 UCC_PREDEFINED_DT(11)
#define UCC_DT_FLOAT64 UCC_PREDEFINED_DT(12)
#define UCC_DT_BFLOAT16 UCC_PREDEFINED_DT(13)
#define UCC_DT_FLOAT128 UCC_PREDEFINED_DT(14) /* C's long double */
#define UCC_DT_FLOAT32_COMPLEX UCC_PREDEFINED_DT(15)
#define UCC_DT_FLOAT64_COMPLEX UCC_PREDEFINED_DT(16)
#define UCC_DT_FLOAT128_COMPLEX UCC_PREDEFINED_DT(17)
#define UCC_DT_PREDEFINED_LAST 18

/* A pair of datatype and operation with no meaning is refused by ucc_collective_init. */
typedef enum {
    UCC_OP_SUM,
    UCC_OP_PROD,
    UCC_OP_MAX,
    UCC_OP_MIN,
    UCC_OP_LAND, /* the three logical operations give 0 or 1 */
    UCC_OP_LOR,
    UCC_OP_LXOR,
    UCC_OP_BAND,
    UCC_OP_BOR,
    UCC_OP_BXOR,
    UCC_OP_MAXLOC, /* always refused, like MINLOC: no datatype carries an index */
    UCC_OP_MINLOC,
    UCC_OP_AVG, /* the sum over the team size; integers truncate */
    UCC_OP_LAST
} ucc_reduction_op_t;

/* ---- Datatypes of your own ---- */

enum ucc_generic_dt_ops_field { UCC_GENERIC_DT_OPS_FIELD_FLAGS = UCC_BIT(0) };

typedef enum {
    UCC_GENERIC_DT_OPS_FLAG_CONTIG = UCC_BIT(0), /* an element is `contig_size` plain bytes */
    UCC_GENERIC_DT_OPS_FLAG_REDUCE = UCC_BIT(1)  /* `reduce` is set, and replaces a collective's `op` */
} ucc_generic_dt_ops_flags_t;

/* One call of a reduction callback: reduce `src1` and the vectors at `src2` into `dst`, element by element.
 * A call that it makes on the collective's context is refused. */
typedef struct ucc_reduce_cb_params {
    uint64_t mask;
    void *src1;
    void *src2;
    void *dst;        /* may be one of the inputs */
    size_t n_vectors; /* how many vectors start at src2 */
    size_t count;     /* elements in each vector */
    size_t stride;    /* bytes from one src2 vector to the next */
    ucc_dt_generic_t *dt;
    void *cb_ctx;
} ucc_reduce_cb_params_t;

typedef struct ucc_generic_dt_ops {
    uint64_t mask;  /* enum ucc_generic_dt_ops_field */
    uint64_t flags; /* ucc_generic_dt_ops_flags_t */
    size_t contig_size;
    /* Serialisation, for types that are not contiguous. The start functions return the others' `state`. */
    void *(*start_pack)(void *context, const void *buffer, size_t count);
    void *(*start_unpack)(void *context, void *buffer, size_t count);
    size_t (*packed_size)(void *state);
    size_t (*pack)(void *state, size_t offset, void *to, size_t room);
    ucc_status_t (*unpack)(void *state, size_t offset, const void *from, size_t length);
    void (*finish)(void *state);
    struct {
        ucc_status_t (*cb)(const ucc_reduce_cb_params_t *params);
        void *cb_ctx;
    } reduce;
} ucc_generic_dt_ops_t;

/* Makes a datatype from a copy of `ops`. */
ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t *ops, void *context, ucc_datatype_t *datatype);

/* Frees a generic datatype, once no request uses it. */
void ucc_dt_destroy(ucc_datatype_t datatype);

/* ---- Library ---- */

typedef enum {
    UCC_THREAD_SINGLE = 0,   /* the program has one thread */
    UCC_THREAD_FUNNELED = 1, /* one of its threads makes all the calls */
    UCC_THREAD_MULTIPLE = 2  /* any thread may call at any time */
} ucc_thread_mode_t;

typedef enum { UCC_NO_SYNC_COLLECTIVES = 0, UCC_SYNC_COLLECTIVES = 1 } ucc_coll_sync_type_t;

enum ucc_lib_params_field {
    UCC_LIB_PARAM_FIELD_THREAD_MODE = UCC_BIT(0),
    UCC_LIB_PARAM_FIELD_COLL_TYPES = UCC_BIT(1),
    UCC_LIB_PARAM_FIELD_REDUCTION_TYPES = UCC_BIT(2),
    UCC_LIB_PARAM_FIELD_SYNC_TYPE = UCC_BIT(3)
};

typedef struct ucc_lib_params {
    uint64_t mask; /* enum ucc_lib_params_field */
    ucc_thread_mode_t thread_mode;
    uint64_t coll_types;
    uint64_t reduction_types;
    ucc_coll_sync_type_t sync_type;
} ucc_lib_params_t;

enum ucc_lib_attr_field {
    UCC_LIB_ATTR_FIELD_THREAD_MODE = UCC_BIT(0),
    UCC_LIB_ATTR_FIELD_COLL_TYPES = UCC_BIT(1),
    UCC_LIB_ATTR_FIELD_REDUCTION_TYPES = UCC_BIT(2),
    UCC_LIB_ATTR_FIELD_SYNC_TYPE = UCC_BIT(3)
};

typedef struct ucc_lib_attr {
    uint64_t mask; /* enum ucc_lib_attr_field: what you want to know */
    ucc_thread_mode_t thread_mode;
    uint64_t coll_types; /* the ucc_coll_type_t bits on offer */
    uint64_t reduction_types;
    ucc_coll_sync_type_t sync_type;
} ucc_lib_attr_t;

/* Reads the UCC_* settings. With `env_prefix` "X", X_UCC_* beats UCC_*. Either string may be NULL. */
ucc_status_t ucc_lib_config_read(const char *env_prefix, const char *filename, ucc_lib_config_h *config);

/* Sets one value; `name` has no UCC_ in front. Unknown name: UCC_ERR_NOT_FOUND. Bad value: UCC_ERR_INVALID_PARAM. */
ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char *name, const char *value);

void ucc_lib_config_print(const ucc_lib_config_h config, FILE *stream, const char *title,
                          ucc_config_print_flags_t what);
void ucc_lib_config_release(ucc_lib_config_h config);

/* The API version of the library that is loaded, which may differ from these headers'. */
void ucc_get_version(unsigned *major, unsigned *minor, unsigned *release);
const char *ucc_get_version_string(void);

/* What ucc_init expands to. */
ucc_status_t ucc_init_version(unsigned api_major, unsigned api_minor, const ucc_lib_params_t *params,
                              const ucc_lib_config_h config, ucc_lib_h *lib);

/* Makes a library. Local; a process may hold several. */
static inline ucc_status_t ucc_init(const ucc_lib_params_t *params, const ucc_lib_config_h config, ucc_lib_h *lib)
{
    return ucc_init_version(UCC_API_MAJOR, UCC_API_MINOR, params, config, lib);
}

ucc_status_t ucc_lib_get_attr(ucc_lib_h lib, ucc_lib_attr_t *attr);

/* Frees a library. Contexts that outlive it start nothing new, but can still be destroyed. */
ucc_status_t ucc_finalize(ucc_lib_h lib);

/* ---- Context ---- */

/* Your own non-blocking allgather, through which the ranks find each other. The library runs one exchange at a time,
 * keeps both buffers until `req_test` returns UCC_OK, and then calls `req_free`. */
typedef struct ucc_oob_coll {
    ucc_status_t (*allgather)(void *mine, void *all, size_t bytes_each, void *coll_info, void **request);
    ucc_status_t (*req_test)(void *request);
    ucc_status_t (*req_free)(void *request);
    void *coll_info;
    uint32_t n_oob_eps; /* how many take part */
    uint32_t oob_ep;    /* the caller's place among them */
} ucc_oob_coll_t;
typedef ucc_oob_coll_t ucc_context_oob_coll_t;
typedef ucc_oob_coll_t ucc_team_oob_coll_t;

typedef struct ucc_mem_map {
    void *address;
    size_t len; /* bytes */
} ucc_mem_map_t;

typedef struct ucc_mem_map_params {
    ucc_mem_map_t *segments;
    uint64_t n_segments;
} ucc_mem_map_params_t;

/* Whether the context is meant for one team or for several. */
typedef enum { UCC_CONTEXT_EXCLUSIVE = 0, UCC_CONTEXT_SHARED } ucc_context_type_t;

enum ucc_context_params_field {
    UCC_CONTEXT_PARAM_FIELD_TYPE = UCC_BIT(0),
    UCC_CONTEXT_PARAM_FIELD_SYNC_TYPE = UCC_BIT(1),
    UCC_CONTEXT_PARAM_FIELD_OOB = UCC_BIT(2),
    UCC_CONTEXT_PARAM_FIELD_ID = UCC_BIT(3),
    UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS = UCC_BIT(4)
};

typedef struct ucc_context_params {
    uint64_t mask; /* enum ucc_context_params_field */
    ucc_context_type_t type;
    ucc_coll_sync_type_t sync_type;
    ucc_context_oob_coll_t oob; /* without it, every team must bring its own */
    uint64_t ctx_id;
    ucc_mem_map_params_t mem_params;
} ucc_context_params_t;

enum ucc_context_attr_field {
    UCC_CONTEXT_ATTR_FIELD_TYPE = UCC_BIT(0),
    UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE = UCC_BIT(1),
    UCC_CONTEXT_ATTR_FIELD_CTX_ADDR = UCC_BIT(2),
    UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN = UCC_BIT(3),
    UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE = UCC_BIT(4)
};

typedef struct ucc_context_attr {
    uint64_t mask; /* enum ucc_context_attr_field: what you want to know */
    ucc_context_type_t type;
    ucc_coll_sync_type_t sync_type;
    ucc_context_addr_h ctx_addr; /* belongs to the context */
    ucc_context_addr_len_t ctx_addr_len;
    uint64_t global_work_buffer_size; /* in longs */
} ucc_context_attr_t;

/* Reads a context's settings under the library's prefix. `filename` may be NULL. */
ucc_status_t ucc_context_config_read(ucc_lib_h lib, const char *filename, ucc_context_config_h *config);

/* As ucc_lib_config_modify. `component` is NULL for the context itself, or a list such as "tl/ucp,cl/basic". */
ucc_status_t ucc_context_config_modify(ucc_context_config_h config, const char *component, const char *name,
                                       const char *value);

void ucc_context_config_print(const ucc_context_config_h config, FILE *stream, const char *title,
                              ucc_config_print_flags_t what);
void ucc_context_config_release(ucc_context_config_h config);

/* Makes a context. With an `oob`, it blocks until all of that allgather's ranks have called it. */
ucc_status_t ucc_context_create(ucc_lib_h lib, const ucc_context_params_t *params, const ucc_context_config_h config,
                                ucc_context_h *context);

/* Advances every posted collective, and never waits. A collective's failure shows in its request, not here. */
ucc_status_t ucc_context_progress(ucc_context_h context);

ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t *attr);

/* Frees a context; UCC_ERR_INVALID_PARAM while a collective is in flight. Teams that outlive it start nothing new,
 * but can still be destroyed. */
ucc_status_t ucc_context_destroy(ucc_context_h context);

/* ---- Team ---- */

typedef enum {
    UCC_COLLECTIVE_POST_ORDERED = 0,
    UCC_COLLECTIVE_POST_UNORDERED = 1,
    UCC_COLLECTIVE_INIT_ORDERED = 2,
    UCC_COLLECTIVE_INIT_UNORDERED = 3,
    UCC_COLLECTIVE_INIT_AND_POST_ORDERED = 4,
    UCC_COLLECTIVE_INIT_AND_POST_UNORDERED = 5
} ucc_post_ordering_t;

/* CONTIG: the members' `ep` values are 0 to size - 1, and serve as their ranks. */
typedef enum { UCC_COLLECTIVE_EP_RANGE_CONTIG = 0, UCC_COLLECTIVE_EP_RANGE_NONCONTIG = 1 } ucc_ep_range_type_t;

/* Where team rank i stands in the context's allgather. */
typedef enum {
    UCC_EP_MAP_FULL = 1,    /* at i */
    UCC_EP_MAP_STRIDED = 2, /* at start + i * stride */
    UCC_EP_MAP_ARRAY = 3,   /* at map[i] */
    UCC_EP_MAP_CB = 4       /* at cb(i, cb_ctx) */
} ucc_ep_map_type_t;

struct ucc_ep_map_strided {
    uint64_t start;
    int64_t stride;
};

struct ucc_ep_map_array {
    void *map;
    size_t elem_size; /* bytes in an entry */
};

struct ucc_ep_map_cb {
    uint64_t (*cb)(uint64_t ep, void *cb_ctx);
    void *cb_ctx;
};

typedef struct ucc_ep_map_t {
    ucc_ep_map_type_t type;
    uint64_t ep_num; /* the team's size */
#ifdef __GNUC__
    __extension__ /* C99 has no nameless unions */
#endif
    union {
        struct ucc_ep_map_strided strided;
        struct ucc_ep_map_array array;
        struct ucc_ep_map_cb cb;
    };
} ucc_ep_map_t;

/* Part of the layout only: Plenum makes its own connections. */
typedef struct ucc_team_p2p_conn {
    int (*conn_info_lookup)(void *conn_ctx, uint64_t ep, ucc_p2p_conn_t **conn_info, void *request);
    int (*conn_info_release)(ucc_p2p_conn_t *conn_info);
    void *conn_ctx;
    ucc_status_t (*req_test)(void *request);
    ucc_status_t (*req_free)(void *request);
} ucc_team_p2p_conn_t;

enum ucc_team_flags { UCC_TEAM_FLAG_COLL_WORK_BUFFER = UCC_BIT(0) };

enum ucc_team_params_field {
    UCC_TEAM_PARAM_FIELD_ORDERING = UCC_BIT(0),
    UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS = UCC_BIT(1),
    UCC_TEAM_PARAM_FIELD_EP = UCC_BIT(2),
    UCC_TEAM_PARAM_FIELD_EP_LIST = UCC_BIT(3),
    UCC_TEAM_PARAM_FIELD_EP_RANGE = UCC_BIT(4),
    UCC_TEAM_PARAM_FIELD_TEAM_SIZE = UCC_BIT(5),
    UCC_TEAM_PARAM_FIELD_SYNC_TYPE = UCC_BIT(6),
    UCC_TEAM_PARAM_FIELD_OOB = UCC_BIT(7),
    UCC_TEAM_PARAM_FIELD_P2P_CONN = UCC_BIT(8),
    UCC_TEAM_PARAM_FIELD_MEM_PARAMS = UCC_BIT(9),
    UCC_TEAM_PARAM_FIELD_EP_MAP = UCC_BIT(10),
    UCC_TEAM_PARAM_FIELD_ID = UCC_BIT(11),
    UCC_TEAM_PARAM_FIELD_FLAGS = UCC_BIT(12)
};

/* Name the members by `ep_map` and `ep`, or by `oob`, which may reach ranks outside the context. Where several fields
 * give the size, they must agree. */
typedef struct ucc_team_params {
    uint64_t mask;  /* enum ucc_team_params_field */
    uint64_t flags; /* enum ucc_team_flags */
    ucc_post_ordering_t ordering;
    uint64_t outstanding_colls;
    uint64_t ep; /* the caller's rank, if ep_range is CONTIG */
    uint64_t *ep_list;
    ucc_ep_range_type_t ep_range;
    uint64_t team_size;
    ucc_coll_sync_type_t sync_type;
    ucc_team_oob_coll_t oob;
    ucc_team_p2p_conn_t p2p_conn;
    ucc_mem_map_params_t mem_params;
    ucc_ep_map_t ep_map;
    uint64_t id; /* the same on all members; need not be unique */
} ucc_team_params_t;

enum ucc_team_attr_field {
    UCC_TEAM_ATTR_FIELD_POST_ORDERING = UCC_BIT(0),
    UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS = UCC_BIT(1),
    UCC_TEAM_ATTR_FIELD_EP = UCC_BIT(2),
    UCC_TEAM_ATTR_FIELD_EP_RANGE = UCC_BIT(3),
    UCC_TEAM_ATTR_FIELD_SYNC_TYPE = UCC_BIT(4),
    UCC_TEAM_ATTR_FIELD_MEM_PARAMS = UCC_BIT(5),
    UCC_TEAM_ATTR_FIELD_SIZE = UCC_BIT(6),
    UCC_TEAM_ATTR_FIELD_EPS = UCC_BIT(7)
};

typedef struct ucc_team_attr {
    uint64_t mask; /* enum ucc_team_attr_field: what you want to know */
    ucc_post_ordering_t ordering;
    uint64_t outstanding_colls;
    uint64_t ep;
    ucc_ep_range_type_t ep_range;
    ucc_coll_sync_type_t sync_type;
    ucc_mem_map_params_t mem_params;
    uint32_t size;
    uint64_t *eps;
} ucc_team_attr_t;

/* Starts making a team, on every member. `num_contexts` must be 1. */
ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t num_contexts, const ucc_team_params_t *params,
                                  ucc_team_h *team);

/* UCC_INPROGRESS until the team can be used. */
ucc_status_t ucc_team_create_test(ucc_team_h team);

ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t *attr);

/* Frees a team, locally and in one call; UCC_ERR_INVALID_PARAM while a collective is in flight.
 * Under the prefix OMPI it succeeds even then, and those collectives run to their end. */
ucc_status_t ucc_team_destroy(ucc_team_h team);

/* UCC 1.8 declares this and defines it nowhere, and so does Plenum. Use an `ep_map`. */
ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included, ucc_team_h parent, ucc_team_h *team);

/* ---- Mapped memory ---- */

typedef void *ucc_mem_map_mem_h;

typedef enum {
    UCC_MEM_MAP_MODE_EXPORT = 0, /* make a handle of `*memh_size` bytes, which may be copied to peers */
    UCC_MEM_MAP_MODE_IMPORT = 1, /* adopt such a copy, passed in `*memh` */
    UCC_MEM_MAP_MODE_EXPORT_OFFLOAD = 2,
    UCC_MEM_MAP_MODE_IMPORT_OFFLOAD = 3,
    UCC_MEM_MAP_MODE_LAST = 4
} ucc_mem_map_mode_t;

/* Announces a buffer ahead of the collectives that use it. Local, and never required. */
ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode, const ucc_mem_map_params_t *params,
                         size_t *memh_size, ucc_mem_map_mem_h *memh);
ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h *memh);

/* ---- Running a collective ---- */

typedef enum {
    UCC_COLL_ARGS_FLAG_IN_PLACE = UCC_BIT(0),
    UCC_COLL_ARGS_FLAG_PERSISTENT = UCC_BIT(1),          /* may be posted again after UCC_OK */
    UCC_COLL_ARGS_FLAG_COUNT_64BIT = UCC_BIT(2),         /* without it, `counts` has 32-bit entries */
    UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT = UCC_BIT(3), /* without it, `displacements` has signed 32-bit entries */
    UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER = UCC_BIT(4),
    UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER = UCC_BIT(5),
    UCC_COLL_ARGS_FLAG_TIMEOUT = UCC_BIT(6), /* `timeout` is set */
    UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS = UCC_BIT(7),
    UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL = UCC_BIT(8),
    UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL = UCC_BIT(9)
} ucc_coll_args_flags_t;

/* These go in `flags` too, and never change a result. */
typedef enum {
    UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_CPU = UCC_BIT(24),
    UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_GPU = UCC_BIT(25),
    UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY = UCC_BIT(26), /* the caller will do nothing but wait */
    UCC_COLL_ARGS_HINT_CONTIG_SRC_BUFFER = UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER,
    UCC_COLL_ARGS_HINT_CONTIG_DST_BUFFER = UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER
} ucc_coll_args_hints_t;

/* Contiguous elements. */
typedef struct ucc_coll_buffer_info {
    void *buffer;
    ucc_count_t count;
    ucc_datatype_t datatype;
    ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_t;

/* One block for each rank, in any order and with any gaps. Init copies both arrays. */
typedef struct ucc_coll_buffer_info_v {
    void *buffer;
    ucc_count_t *counts;
    ucc_aint_t *displacements;
    ucc_datatype_t datatype;
    ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_v_t;

typedef enum { UCC_ERR_TYPE_LOCAL = 0, UCC_ERR_TYPE_GLOBAL = 1 } ucc_error_type_t;

enum ucc_coll_args_field {
    UCC_COLL_ARGS_FIELD_FLAGS = UCC_BIT(0),
    UCC_COLL_ARGS_FIELD_TAG = UCC_BIT(1),
    UCC_COLL_ARGS_FIELD_CB = UCC_BIT(2),
    UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER = UCC_BIT(3),
    UCC_COLL_ARGS_FIELD_ACTIVE_SET = UCC_BIT(4),
    UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH = UCC_BIT(5),
    UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH = UCC_BIT(6)
};

/* With N ranks and c elements a rank (v: use info_v; a side that is not listed is never read):
 *
 *                      src             dst             with IN_PLACE
 *   BCAST              c, in and out
 *   ALLREDUCE          c               c               the input is in dst
 *   REDUCE             c               c at the root   the root's input is in dst
 *   ALLGATHER(V)       c               N*c (v)         the own block is in dst already
 *   GATHER(V)          c               the same, root  the root's block is in dst already
 *   SCATTER(V)         N*c (v), root   c               the root's block stays in src
 *   ALLTOALL(V)        N*c (v)         N*c (v)         dst is the input too
 *   REDUCE_SCATTER     N*c             c               dst holds all N*c; the result replaces the own block
 *   REDUCE_SCATTERV    sum of counts   v, counts only  likewise
 *
 * Ranks may describe the same bytes with different datatypes, except in a reduction. */
typedef struct ucc_coll_args {
    uint64_t mask; /* enum ucc_coll_args_field */
    ucc_coll_type_t coll_type;
    union {
        ucc_coll_buffer_info_t info;
        ucc_coll_buffer_info_v_t info_v;
    } src;
    union {
        ucc_coll_buffer_info_t info;
        ucc_coll_buffer_info_v_t info_v;
    } dst;
    ucc_reduction_op_t op;
    uint64_t flags; /* ucc_coll_args_flags_t and ucc_coll_args_hints_t */
    uint64_t root;  /* a team rank, also in an active set */
    ucc_error_type_t error_type;
    ucc_coll_id_t tag; /* matches the call by this value, not by its place among the team's inits */
    void *global_work_buffer;
    ucc_coll_callback_t cb;
    double timeout; /* seconds from each post */
    struct {        /* BCAST among the ranks start + i * stride, i < size, who alone call it */
        uint64_t start;
        int64_t stride;
        uint64_t size;
    } active_set;
    union {
        ucc_mem_map_mem_h local_memh;
        ucc_mem_map_mem_h *global_memh;
    } src_memh;
    union {
        ucc_mem_map_mem_h local_memh;
        ucc_mem_map_mem_h *global_memh;
    } dst_memh;
} ucc_coll_args_t;

/* Makes a request, and touches no buffer yet. Members init in the same order, and may post in any. */
ucc_status_t ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team);

/* Starts a request. The buffers are the library's until its status is no longer above zero. */
ucc_status_t ucc_collective_post(ucc_coll_req_h request);

ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team);

/* Only reads the status: ucc_context_progress does the work. A timeout or a mismatch fails the team for good. */
static inline ucc_status_t ucc_collective_test(ucc_coll_req_h request)
{
    return request->status;
}

/* Frees a request, posted or not; UCC_ERR_INVALID_PARAM while it is in flight. */
ucc_status_t ucc_collective_finalize(ucc_coll_req_h request);

/* ---- Execution engines: collectives ordered on a stream or a thread ---- */

typedef enum ucc_ee_type {
    UCC_EE_FIRST = 0,
    UCC_EE_CUDA_STREAM = UCC_EE_FIRST,
    UCC_EE_CPU_THREAD,
    UCC_EE_ROCM_STREAM,
    UCC_EE_LAST,
    UCC_EE_UNKNOWN = UCC_EE_LAST
} ucc_ee_type_t;

typedef struct ucc_ee_params {
    ucc_ee_type_t ee_type;
    void *ee_context; /* the stream itself, for a stream */
    size_t ee_context_size;
} ucc_ee_params_t;

typedef enum ucc_event_type {
    UCC_EVENT_COLLECTIVE_POST = UCC_BIT(0),
    UCC_EVENT_COLLECTIVE_COMPLETE = UCC_BIT(1),
    UCC_EVENT_COMPUTE_COMPLETE = UCC_BIT(2),
    UCC_EVENT_OVERFLOW = UCC_BIT(3)
} ucc_event_type_t;

typedef struct ucc_event {
    ucc_event_type_t ev_type;
    void *ev_context;
    size_t ev_context_size;
    ucc_coll_req_h req;
} ucc_ev_t;

ucc_status_t ucc_ee_create(ucc_team_h team, const ucc_ee_params_t *params, ucc_ee_h *ee);

/* May come after the team is destroyed. */
ucc_status_t ucc_ee_destroy(ucc_ee_h ee);

/* Posts `trigger->req` behind the engine's earlier work, and reports that with a COLLECTIVE_POST event. */
ucc_status_t ucc_collective_triggered_post(ucc_ee_h ee, ucc_ev_t *trigger);

/* Lends out the oldest event, or returns UCC_ERR_NOT_FOUND. Give it back with ucc_ee_ack_event. */
ucc_status_t ucc_ee_get_event(ucc_ee_h ee, ucc_ev_t **event);
ucc_status_t ucc_ee_ack_event(ucc_ee_h ee, ucc_ev_t *event);

/* Hands the engine a copy of an event of yours, such as the end of the work that a triggered post follows.
 * If that post's team or context is gone by then, its request ends with an error, and its callback runs. */
ucc_status_t ucc_ee_set_event(ucc_ee_h ee, ucc_ev_t *event);

/* Blocks until there is an event, and moves it into `*event`. */
ucc_status_t ucc_ee_wait(ucc_ee_h ee, ucc_ev_t *event);

END_C_DECLS

#endif
