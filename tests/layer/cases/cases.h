/* What the cases of this folder share. They make one program, so that they can share a launch. */
#pragma once
#define _GNU_SOURCE
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LEN(array) ((int)(sizeof(array) / sizeof *(array)))
enum { MAX_RANKS = 16 };

extern int me, np;

/* Defines a case that the command line can name. */
#define CASE(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)
void add_case(const char *name, void (*run)(void));

/* Ends the job unless `ok`, and shows what the thread last put in `step`. */
#define NEED(ok) ((ok) ? (void)0 : fail(__FILE__, __LINE__, #ok))
#define STEP(...) snprintf(step, sizeof step, __VA_ARGS__)
extern _Thread_local char step[4096];
_Noreturn void fail(const char *file, int line, const char *what);

/* Sums a bit of each rank, to show that `comm` works. */
void sum_bits(MPI_Comm comm);

/* The value of an environment variable, if it is set. */
long number_from(const char *variable, long otherwise);

static inline uint64_t mix(uint64_t x) {
    x = (x + 1) * 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 31) * 0xD6E8FEB86659FD93u;
    return x ^ x >> 29;
}

/* Draws a number from 0 to `bound` - 1. */
static inline long below(uint64_t *seed, long bound) { return mix(++*seed) % bound; }

/* Calls MPI_name, or its large-count form if `large` is set and this MPI has one. */
#if MPI_VERSION >= 4
#define EITHER(large, name, ...) ((large) ? MPI_##name##_c(__VA_ARGS__) : MPI_##name(__VA_ARGS__))
#define ARRAY(large, numbers) ((large) ? (void *)(numbers).wide : (void *)(numbers).narrow)
#else
#define EITHER(large, name, ...) ((void)(large), MPI_##name(__VA_ARGS__))
#define ARRAY(large, numbers) ((numbers).narrow)
#endif

/* Counts or displacements, in both widths. MPI_Count and MPI_Aint have the same. */
enum { MAX_NUMBERS = 96 };
typedef struct {
    int narrow[MAX_NUMBERS];
    MPI_Aint wide[MAX_NUMBERS];
} Numbers;

static inline void put(Numbers *numbers, int at, long value) { numbers->narrow[at] = numbers->wide[at] = value; }
