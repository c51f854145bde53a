#pragma once
#include "type_map.h"

/* A unit is a short type signature. Two types match if they hold as many units of the same kind. */
enum { UNIT_KINDS = 14 };

/* A committed type of `units` units. Neither its bytes nor its repetitions overlap, so it can receive. */
MPI_Datatype random_type(uint64_t *seed, int unit_kind, long units);

long random_divisor(uint64_t *seed, long of);
long size_of(MPI_Datatype type);
