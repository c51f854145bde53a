/* Results of calls and states of requests. SPDX-License-Identifier: BSD-3-Clause */
#ifndef UCC_STATUS_H_
#define UCC_STATUS_H_

#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

BEGIN_C_DECLS

/* Zero is done, above zero is not done yet, below zero is a failure. */
typedef enum {
    UCC_OK = 0,
    UCC_INPROGRESS = 1,
    UCC_OPERATION_INITIALIZED = 2, /* a request that has never been posted */

    UCC_ERR_NOT_SUPPORTED = -1, /* a legal call that the library declines; the caller may do it another way */
    UCC_ERR_NOT_IMPLEMENTED = -2,
    UCC_ERR_INVALID_PARAM = -3,
    UCC_ERR_NO_MEMORY = -4,
    UCC_ERR_NO_RESOURCE = -5,
    UCC_ERR_NO_MESSAGE = -6, /* no other code fits; the log has the cause */
    UCC_ERR_NOT_FOUND = -7,
    UCC_ERR_TIMED_OUT = -8,
    UCC_ERR_IO_ERROR = -9,
    UCC_ERR_LAST = -100
} ucc_status_t;

/* A few words on `status`. Never NULL; not to be freed. */
const char *ucc_status_string(ucc_status_t status);

END_C_DECLS

#endif
