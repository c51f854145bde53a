/* Where the bytes of each datatype lie, worked out beside the MPI from the standard's definitions. */
#pragma once
#include "cases.h"

long extent_of(MPI_Datatype type);

/* Says that a predefined type has `bytes` at offset 0, and `index_bytes` more at `index_at`. Returns the type. */
MPI_Datatype map_predefined(MPI_Datatype type, long bytes, long index_at, long index_bytes);

/* Says that `count` elements of `old`, from byte `offset` on, come next in `made`. */
void map_block(MPI_Datatype made, MPI_Datatype old, long offset, long count);

/* Frees a type with its map, unless it is predefined. */
void free_type(MPI_Datatype type);

/* Does what MPI_Unpack should do, and returns how many bytes it read. */
long unpack_by_map(const char *stream, char *buffer, long count, MPI_Datatype type);

/* The bytes that `count` elements touch lie from `low` to just before `high`. */
typedef struct { long low, high; } Span;
Span span_of(MPI_Datatype type, long count);
