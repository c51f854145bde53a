/* Handles and small types that ucc.h builds on. SPDX-License-Identifier: BSD-3-Clause */
#ifndef UCC_DEF_H_
#define UCC_DEF_H_

#include <stddef.h>
#include <stdint.h>
#include <ucc/api/ucc_status.h>

#define UCC_BIT(i) (1ul << (i))
#define UCC_MASK(i) (UCC_BIT(i) - 1)

/* Opaque handles. */
typedef struct ucc_lib_config *ucc_lib_config_h;
typedef struct ucc_lib_info *ucc_lib_h;
typedef struct ucc_context_config *ucc_context_config_h;
typedef struct ucc_context *ucc_context_h;
typedef struct ucc_team *ucc_team_h;
typedef struct ucc_ee *ucc_ee_h;
typedef struct ucc_mem_handle *ucc_mem_h;
typedef struct ucc_dt_generic ucc_dt_generic_t;

/* The visible head of a request. Only the library writes it. */
typedef struct ucc_coll_req {
    ucc_status_t status;
} ucc_coll_req_t;
typedef struct ucc_coll_req *ucc_coll_req_h;

/* Runs once per post, after the final status is stored, perhaps before the post returns. It may finalize the request. */
typedef struct ucc_coll_callback {
    void (*cb)(void *data, ucc_status_t status);
    void *data;
} ucc_coll_callback_t;

typedef uint64_t ucc_count_t;   /* a length, in elements */
typedef uint64_t ucc_aint_t;    /* a displacement, in elements */
typedef uint16_t ucc_coll_id_t; /* a collective's tag */

typedef void *ucc_p2p_conn_t;
typedef void *ucc_context_addr_h;
typedef size_t ucc_context_addr_len_t;

/* What the two config_print functions write. */
typedef enum {
    UCC_CONFIG_PRINT_CONFIG = UCC_BIT(0), /* NAME=value lines */
    UCC_CONFIG_PRINT_HEADER = UCC_BIT(1), /* the title */
    UCC_CONFIG_PRINT_DOC = UCC_BIT(2),    /* help text */
    UCC_CONFIG_PRINT_HIDDEN = UCC_BIT(3)  /* rarely needed settings too */
} ucc_config_print_flags_t;

/* The low three bits of a datatype say whether the rest is a number or a pointer. */
typedef enum {
    UCC_DATATYPE_PREDEFINED = 0,
    UCC_DATATYPE_GENERIC = UCC_BIT(0),
    UCC_DATATYPE_SHIFT = 3,
    UCC_DATATYPE_CLASS_MASK = UCC_MASK(UCC_DATATYPE_SHIFT)
} ucc_dt_type_t;

#define UCC_PREDEFINED_DT(id) ((ucc_datatype_t)((uint64_t)(id) << UCC_DATATYPE_SHIFT | UCC_DATATYPE_PREDEFINED))

#endif
