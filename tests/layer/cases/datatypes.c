/* Random datatypes, different on each rank, through every collective that only moves data.
 * SEED and ROUNDS choose other and more trials.
 *
 * A type's map says where each byte belongs. With UNPACK=1 the MPI's own MPI_Unpack says it, which only MPICH's does
 * reliably. Open MPI's errs on empty members, a stride of -1 and vectors of resized types, and Intel's on negative
 * extents. */
#include "random_type.h"

enum { BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, COLLECTIVES };
typedef enum { SINGLE, REGULAR, VARIED, TYPED } Shape;
static const struct { const char *name; Shape sent, received; } collectives[COLLECTIVES] = {
    {"bcast", SINGLE, SINGLE},       {"gather", SINGLE, REGULAR},    {"gatherv", SINGLE, VARIED},
    {"scatter", REGULAR, SINGLE},    {"scatterv", VARIED, SINGLE},   {"allgather", SINGLE, REGULAR},
    {"allgatherv", SINGLE, VARIED},  {"alltoall", REGULAR, REGULAR}, {"alltoallv", VARIED, VARIED},
    {"alltoallw", TYPED, TYPED}};
enum { GUARD = 256 };

/* What all ranks agree on. Every message is a multiple of `grain` units. */
typedef struct {
    int collective, root, unit_kind;
    bool in_place;
    long grain;
    uint64_t seed;
} Trial;

/* One buffer with its arguments, and the image that it must have after the call. */
typedef struct {
    int blocks, type_count;
    MPI_Datatype types[MAX_RANKS], passed[MAX_RANKS];
    Numbers counts, displacements;
    long offsets[MAX_RANKS], origin, bytes;
    char *actual, *expected;
    void *address;
} Side;

/* Tells the messages of a trial apart. A rank with a single block sends the same one to all. */
static uint64_t message(const Trial *trial, int from, int to) {
    return mix(trial->seed + from * MAX_RANKS + (collectives[trial->collective].sent == SINGLE ? 0 : to));
}

static long units_between(const Trial *trial, int from, int to) {
    if (collectives[trial->collective].sent < VARIED && collectives[trial->collective].received < VARIED)
        return trial->grain;
    bool mirrored = trial->in_place && trial->collective >= ALLTOALL && from > to;
    return trial->grain * ((mirrored ? message(trial, to, from) : message(trial, from, to)) % 4);
}

static void fill(char *bytes, long length, uint64_t seed) {
    for (uint64_t at = 0, word = seed; at < (uint64_t)length; at += 8, word += 0x9E3779B97F4A7C15u)
        memcpy(bytes + at, &word, 8);
}

static void unpack(const Side *side, char *image, int block, uint64_t message) {
    MPI_Datatype type = side->types[block % side->type_count];
    int count = side->counts.narrow[block], bytes = count * size_of(type), position = 0;
    char *stream = malloc(bytes + 8);
    fill(stream, bytes, message);
    image += side->origin + side->offsets[block];
    if (bytes && number_from("UNPACK", 0)) MPI_Unpack(stream, bytes, &position, image, count, type, WORLD);
    else position = unpack_by_map(stream, image, count, type);
    NEED(position == bytes);
    free(stream);
}

/* Blocks of the forms with displacements lie in any rotation, with gaps. */
static void place_blocks(Side *side, Shape shape, uint64_t *own) {
    long end = 0, low = 0, high = 0, first = shape >= VARIED ? below(own, side->blocks) : 0;
    for (int i = 0; i < side->blocks; i++) {
        int block = (first + i) % side->blocks;
        MPI_Datatype type = side->types[block % side->type_count];
        Span span = span_of(type, side->counts.wide[block]);
        if (shape >= VARIED) end += below(own, 2);
        put(&side->displacements, block, shape == TYPED ? end - span.low : end);
        long offset = side->offsets[block] = side->displacements.wide[block] * (shape == TYPED ? 1 : extent_of(type));
        end += shape == TYPED ? span.high - span.low : side->counts.wide[block];
        if (offset + span.low < low) low = offset + span.low;
        if (offset + span.high > high) high = offset + span.high;
    }
    side->origin = (GUARD - low + 15) / 16 * 16, side->bytes = side->origin + high + GUARD;
}

/* The same layout, for use with MPI_BOTTOM. */
static MPI_Datatype absolute(MPI_Datatype type, void *origin) {
    MPI_Datatype moved, made;
    MPI_Aint address;
    MPI_Get_address(origin, &address);
    MPI_Type_create_hindexed_block(1, 1, &address, type, &moved);
    MPI_Type_create_resized(moved, address, extent_of(type), &made);
    MPI_Type_free(&moved), MPI_Type_commit(&made);
    return made;
}

static void prepare(Side *side, const Trial *trial, bool sends, bool from_bottom, uint64_t *own) {
    Shape shape = sends ? collectives[trial->collective].sent : collectives[trial->collective].received;
    side->blocks = shape == SINGLE ? 1 : np, side->type_count = shape == TYPED ? np : 1;
    long each = 0;
    for (int block = 0; block < side->blocks; block++) {
        int peer = shape == SINGLE ? trial->root : block;
        if (block < side->type_count) {
            each = random_divisor(own, trial->grain);
            side->types[block] = random_type(own, trial->unit_kind, each);
        }
        put(&side->counts, block, (sends ? units_between(trial, me, peer) : units_between(trial, peer, me)) / each);
    }
    place_blocks(side, shape, own);
    side->actual = malloc(side->bytes + 8), side->expected = malloc(side->bytes + 8);
    fill(side->expected, side->bytes, mix(++*own));
    side->address = from_bottom ? MPI_BOTTOM : side->actual + side->origin;
    for (int t = 0; t < side->type_count; t++)
        side->passed[t] = from_bottom ? absolute(side->types[t], side->actual + side->origin) : side->types[t];
}

static void check_and_free(Side *side, const char *which) {
    if (memcmp(side->actual, side->expected, side->bytes)) {
        long at = 0;
        while (side->actual[at] == side->expected[at]) at++;
        fprintf(stderr, "byte %ld of the %s buffer is wrong\n", at - side->origin, which);
        NEED(!"the buffer is as expected");
    }
    for (int t = 0; t < side->type_count; t++) {
        if (side->passed[t] != side->types[t]) free_type(side->passed[t]);
        free_type(side->types[t]);
    }
    free(side->actual), free(side->expected);
}

#define ONE(side) (side)->address, (side)->counts.narrow[0], (side)->passed[0]
#define MANY(side) (side)->address, ARRAY(large, (side)->counts), ARRAY(large, (side)->displacements)

static int call(int collective, bool large, Side *in, Side *out, int root) {
    switch (collective) {
    case BCAST: return EITHER(large, Bcast, ONE(me == root ? in : out), root, WORLD);
    case GATHER: return EITHER(large, Gather, ONE(in), ONE(out), root, WORLD);
    case GATHERV: return EITHER(large, Gatherv, ONE(in), MANY(out), out->passed[0], root, WORLD);
    case SCATTER: return EITHER(large, Scatter, ONE(in), ONE(out), root, WORLD);
    case SCATTERV: return EITHER(large, Scatterv, MANY(in), in->passed[0], ONE(out), root, WORLD);
    case ALLGATHER: return EITHER(large, Allgather, ONE(in), ONE(out), WORLD);
    case ALLGATHERV: return EITHER(large, Allgatherv, ONE(in), MANY(out), out->passed[0], WORLD);
    case ALLTOALL: return EITHER(large, Alltoall, ONE(in), ONE(out), WORLD);
    case ALLTOALLV: return EITHER(large, Alltoallv, MANY(in), in->passed[0], MANY(out), out->passed[0], WORLD);
    default: return EITHER(large, Alltoallw, MANY(in), in->passed, MANY(out), out->passed, WORLD);
    }
}

/* Passes what MPI allows for arguments that it ignores. */
static Side *ignored(Side *side, void *address) {
    *side = (Side){.address = address};
    for (int r = 0; r < np; r++) side->passed[r] = MPI_DATATYPE_NULL;
    return side;
}

static void run(const Trial *trial) {
    int collective = trial->collective, root = trial->root;
    bool gathers = collective == GATHER || collective == GATHERV;
    bool scatters = collective == SCATTER || collective == SCATTERV;
    bool in_place = trial->in_place && collective != BCAST && (me == root || !(gathers || scatters));
    bool sends = (me == root || !(scatters || collective == BCAST)) && !(in_place && !scatters);
    bool receives = gathers ? me == root : collective == BCAST ? me != root : !(in_place && scatters);
    uint64_t own = mix(trial->seed ^ mix(me));
    int bottom = below(&own, 8);
    Side in, out, none;

    prepare(&in, trial, true, bottom == 0, &own), prepare(&out, trial, false, bottom == 1, &own);
    for (int block = 0; block < in.blocks; block++) unpack(&in, in.expected, block, message(trial, me, block));
    for (int block = 0; in_place && !scatters && block < np; block++)
        if (collective >= ALLTOALL || block == me) unpack(&out, out.expected, block, message(trial, me, block));
    memcpy(in.actual, in.expected, in.bytes), memcpy(out.actual, out.expected, out.bytes);
    for (int block = 0; receives && block < out.blocks; block++)
        unpack(&out, out.expected, block, message(trial, out.blocks == 1 ? root : block, me));

    ignored(&none, in_place ? MPI_IN_PLACE : NULL);
    NEED(call(collective, below(&own, 2), sends ? &in : &none, receives ? &out : &none, root) == MPI_SUCCESS);
    check_and_free(&in, "send"), check_and_free(&out, "receive");
}

/* Lengths with many divisors give deep types. One round in eight is long enough to be cut in fragments. */
static long random_grain(uint64_t *seed, int round) {
    long grain = 1, least = round % 8 == 7 ? 20000 : round % 2 ? 200 : 1 + below(seed, 30);
    while (grain < least) grain *= (int[]){2, 2, 2, 3, 3, 5, 7}[below(seed, grain * 4 < least || least < 200 ? 7 : 3)];
    return grain;
}

CASE(datatypes) {
    long first = number_from("SEED", 0), rounds = number_from("ROUNDS", 48);
    for (long round = first; round < first + rounds; round++)
        for (int collective = 0; collective < COLLECTIVES; collective++) {
            uint64_t seed = mix(round * COLLECTIVES + collective);
            Trial trial = {.collective = collective};
            trial.root = below(&seed, np), trial.unit_kind = below(&seed, UNIT_KINDS);
            trial.in_place = !below(&seed, 3);
            trial.grain = random_grain(&seed, round), trial.seed = mix(seed);
            STEP("SEED=%ld ROUNDS=1: %s%s, root %d, grain %ld. The types to send and to receive, innermost first:",
                 round, collectives[collective].name, trial.in_place ? " in place" : "", trial.root, trial.grain);
            run(&trial);
        }
}
