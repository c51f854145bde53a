/* Makes nested datatypes from a seed, with every constructor. Each says what it made in `step`. */
#include "random_type.h"

#define SAY(...) snprintf(step + strlen(step), sizeof step - strlen(step), __VA_ARGS__)
enum { MAX_DEPTH = 4, MAX_AXES = 3, MAX_MEMBERS = 4 };

typedef struct { uint64_t *seed; int unit_kind, depth; bool large; } Draw;
static MPI_Datatype nested(Draw draw, long units);

long size_of(MPI_Datatype type) {
    int size;
    MPI_Type_size(type, &size);
    return size;
}

long random_divisor(uint64_t *seed, long of) {
    long divisor = 1 + below(seed, below(seed, 2) && of > 8 ? 8 : of);
    while (of % divisor) divisor--;
    return below(seed, 3) ? divisor : of / divisor;
}

/* Takes a random factor out of `units`. */
static long factor(Draw draw, long *units, long most) {
    long taken;
    do taken = random_divisor(draw.seed, *units);
    while (taken > most);
    *units /= taken;
    return taken;
}

/* No gap is the most likely, since dense types take short cuts. */
static long gap(Draw draw) { return below(draw.seed, 2) * below(draw.seed, 4); }
static long byte_gap(Draw draw) { return gap(draw) * (below(draw.seed, 3) ? 8 : 1); }
static long direction(Draw draw) { return below(draw.seed, 4) ? 1 : -1; }

/* The order in which `count` blocks lie in memory. */
static void arrange(Draw draw, int *order, int count) {
    bool shuffled = below(draw.seed, 2);
    for (int i = 0; i < count; i++) {
        int other = shuffled ? below(draw.seed, i + 1) : i;
        order[i] = i, order[i] = order[other], order[other] = i;
    }
}

static MPI_Datatype with_bounds(Draw draw, MPI_Datatype old, long lower, long extent) {
    MPI_Datatype made;
    SAY(" resized(%ld,%ld)", lower, extent);
    EITHER(draw.large, Type_create_resized, old, lower, extent, &made);
    map_block(made, old, 0, 1);
    free_type(old);
    return made;
}

/* Members of any sizes, in any order, with gaps between them. */
static MPI_Datatype joined(Draw draw, int members, Numbers lengths, MPI_Datatype *types) {
    MPI_Datatype made;
    Numbers places;
    int order[MAX_MEMBERS];
    long end = -byte_gap(draw);
    arrange(draw, order, members);
    for (int i = 0; i < members; i++) {
        Span span = span_of(types[order[i]], lengths.wide[order[i]]);
        put(&places, order[i], end - span.low);
        end += span.high - span.low + byte_gap(draw);
    }
    SAY(" struct(");
    for (int i = 0; i < members; i++) SAY("%d@%d,", lengths.narrow[i], places.narrow[i]);
    SAY(")");
    EITHER(draw.large, Type_create_struct, members, ARRAY(draw.large, lengths), (void *)places.wide, types, &made);
    for (int i = 0; i < members; i++) map_block(made, types[i], places.wide[i], lengths.wide[i]);
    for (int i = 0; i < members; i++) free_type(types[i]);
    return made;
}

static MPI_Datatype basic(MPI_Datatype type) { return map_predefined(type, size_of(type), 0, 0); }

/* A pair type matches a structure of its two halves. */
static MPI_Datatype unit(Draw draw) {
    const struct { MPI_Datatype whole, first; int index_at; } kinds[UNIT_KINDS - 4] = {
        {MPI_BYTE}, {MPI_SHORT}, {MPI_INT}, {MPI_DOUBLE}, {MPI_C_DOUBLE_COMPLEX}, {MPI_SHORT_INT, MPI_SHORT, 4},
        {MPI_DOUBLE_INT, MPI_DOUBLE, 8}, {MPI_LONG_INT, MPI_LONG, 8}, {MPI_FLOAT_INT, MPI_FLOAT, 4},
        {MPI_2INT, MPI_INT, 4}};
    Numbers lengths = {{1, 1, 3}, {1, 1, 3}};
    MPI_Datatype made;
    SAY(" unit%d", draw.unit_kind);
    switch (draw.unit_kind - LEN(kinds)) {
    case 0: return MPI_Type_create_f90_real(15, MPI_UNDEFINED, &made), basic(made);
    case 1: return MPI_Type_create_f90_integer(9, &made), basic(made);
    case 2: return MPI_Type_create_f90_complex(6, MPI_UNDEFINED, &made), basic(made);
    case 3: return joined(draw, 3, lengths, (MPI_Datatype[]){basic(MPI_CHAR), basic(MPI_DOUBLE), basic(MPI_SHORT)});
    }
    MPI_Datatype whole = kinds[draw.unit_kind].whole, first = kinds[draw.unit_kind].first;
    if (!first) return basic(whole);
    if (below(draw.seed, 3)) return map_predefined(whole, size_of(first), kinds[draw.unit_kind].index_at, sizeof(int));
    return joined(draw, 2, lengths, (MPI_Datatype[]){basic(first), basic(MPI_INT)});
}

/* A type to build on: its repetitions do not overlap. */
static MPI_Datatype element(Draw draw, long units, bool forwards) {
    MPI_Datatype type = nested(draw, units);
    Span span = span_of(type, 1);
    long extent = forwards ? extent_of(type) : labs(extent_of(type));
    return extent >= span.high - span.low ? type : with_bounds(draw, type, span.low, span.high - span.low);
}

static MPI_Datatype repeated(Draw draw, long count, MPI_Datatype old) {
    MPI_Datatype made;
    SAY(" contiguous(%ld)", count);
    EITHER(draw.large, Type_contiguous, count, old, &made);
    map_block(made, old, 0, count);
    free_type(old);
    return made;
}

static MPI_Datatype contiguous(Draw draw, long units) {
    long count = factor(draw, &units, units);
    return repeated(draw, count, element(draw, units, false));
}

static MPI_Datatype vector(Draw draw, long units) {
    long count = factor(draw, &units, units), length = factor(draw, &units, units);
    MPI_Datatype made, old = element(draw, units, false);
    bool in_bytes = below(draw.seed, 2);
    long stride = in_bytes ? length * labs(extent_of(old)) + byte_gap(draw) : length + gap(draw);
    stride *= direction(draw);
    SAY(" %svector(%ld,%ld,%ld)", in_bytes ? "h" : "", count, length, stride);
    if (in_bytes) EITHER(draw.large, Type_create_hvector, count, length, stride, old, &made);
    else EITHER(draw.large, Type_vector, count, length, stride, old, &made);
    for (long i = 0; i < count; i++) map_block(made, old, i * stride * (in_bytes ? 1 : extent_of(old)), length);
    free_type(old);
    return made;
}

/* Columns of a matrix, whose extent is less than what they span. */
static MPI_Datatype columns(Draw draw, long units) {
    long count = factor(draw, &units, units), rows = factor(draw, &units, units), stride = count + gap(draw);
    MPI_Datatype column, old = element(draw, units, true);
    SAY(" vector(%ld,1,%ld)", rows, stride);
    EITHER(draw.large, Type_vector, rows, 1, stride, old, &column);
    for (long i = 0; i < rows; i++) map_block(column, old, i * stride * extent_of(old), 1);
    column = with_bounds(draw, column, 0, extent_of(old));
    free_type(old);
    return repeated(draw, count, column);
}

static MPI_Datatype indexed(Draw draw, long units) {
    bool in_bytes = below(draw.seed, 2), even = below(draw.seed, 2), large = draw.large;
    int blocks = even ? factor(draw, &units, MAX_NUMBERS) : 1 + below(draw.seed, below(draw.seed, 4) ? 5 : MAX_NUMBERS);
    long length = factor(draw, &units, units), left = length, end = -gap(draw);
    MPI_Datatype made, old = element(draw, units, false);
    Numbers lengths, places;
    int order[MAX_NUMBERS];
    arrange(draw, order, blocks);
    for (int i = 0; i < blocks; i++) {
        long here = even ? length : i == blocks - 1 ? left : below(draw.seed, 2 * left / (blocks - i) + 1);
        put(&lengths, order[i], here), put(&places, order[i], in_bytes ? end * extent_of(old) : end);
        left -= here, end += here + gap(draw);
    }
    SAY(" %sindexed%s(", in_bytes ? "h" : "", even ? "_block" : "");
    for (int i = 0; i < blocks && i < 6; i++) SAY("%d@%d,", lengths.narrow[i], places.narrow[i]);
    SAY("of %d)", blocks);
    void *bytes = places.wide;
    if (even && in_bytes) EITHER(large, Type_create_hindexed_block, blocks, length, bytes, old, &made);
    else if (even) EITHER(large, Type_create_indexed_block, blocks, length, ARRAY(large, places), old, &made);
    else if (in_bytes) EITHER(large, Type_create_hindexed, blocks, ARRAY(large, lengths), bytes, old, &made);
    else EITHER(large, Type_indexed, blocks, ARRAY(large, lengths), ARRAY(large, places), old, &made);
    for (int i = 0; i < blocks; i++)
        map_block(made, old, places.wide[i] * (in_bytes ? 1 : extent_of(old)), lengths.wide[i]);
    free_type(old);
    return made;
}

/* A member that gets no units has a length of zero, or an empty type. */
static MPI_Datatype structure(Draw draw, long units) {
    int members = 1 + below(draw.seed, MAX_MEMBERS);
    MPI_Datatype types[MAX_MEMBERS];
    Numbers lengths;
    for (int i = 0; i < members; i++) {
        long share = i == members - 1 ? units : below(draw.seed, units + 1);
        units -= share;
        put(&lengths, i, share ? factor(draw, &share, share) : below(draw.seed, 2));
        SAY(" {");
        if (share) types[i] = element(draw, share, false);
        else types[i] = lengths.wide[i] ? repeated(draw, 0, basic(MPI_INT)) : basic(MPI_DOUBLE);
        SAY(" }");
    }
    return joined(draw, members, lengths, types);
}

/* Of an axis of `whole` indexes, a type has `length` from `start` on, and again after every `period`. */
typedef struct { long whole, start, length, period; } Axis;

/* Maps the elements that all `axes` have, below the element at `index` of the slower axes. */
static void map_array(MPI_Datatype made, MPI_Datatype old, const Axis *axes, int count, int order, long index) {
    if (!count) return map_block(made, old, index * extent_of(old), 1);
    const Axis *slowest = order == MPI_ORDER_C ? axes++ : &axes[count - 1];
    for (long i = slowest->start; i < slowest->whole; i++)
        if ((i - slowest->start) % slowest->period < slowest->length)
            map_array(made, old, axes, count - 1, order, index * slowest->whole + i);
}

static MPI_Datatype subarray(Draw draw, long units) {
    int axes = 1 + below(draw.seed, MAX_AXES), order = below(draw.seed, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    Numbers whole, part, start;
    Axis owned[MAX_AXES];
    for (int a = 0; a < axes; a++) {
        put(&part, a, factor(draw, &units, units)), put(&start, a, gap(draw));
        put(&whole, a, start.wide[a] + part.wide[a] + gap(draw));
        owned[a] = (Axis){whole.wide[a], start.wide[a], part.wide[a], whole.wide[a]};
    }
    MPI_Datatype made, old = element(draw, units, true);
    SAY(" subarray(");
    for (int a = 0; a < axes; a++) SAY("%d@%d/%d,", part.narrow[a], start.narrow[a], whole.narrow[a]);
    SAY(order == MPI_ORDER_C ? "C)" : "Fortran)");
    bool large = draw.large;
    EITHER(large, Type_create_subarray, axes, ARRAY(large, whole), ARRAY(large, part), ARRAY(large, start), order, old,
           &made);
    map_array(made, old, owned, axes, order, 0);
    free_type(old);
    return made;
}

/* An axis of which process `at` of `processes` owns `mine` elements. */
static Axis distribute(Draw draw, long mine, int at, int processes, int *how, int *block) {
    bool by_default = below(draw.seed, 2), last = at == processes - 1;
    long each, whole;
    if (processes == 1 && below(draw.seed, 2)) {
        *how = MPI_DISTRIBUTE_NONE, by_default = true, each = whole = mine;
    } else if (below(draw.seed, 2)) {
        *how = MPI_DISTRIBUTE_BLOCK, each = by_default || !last ? mine : mine + gap(draw);
        whole = last ? at * each + mine : processes * each - below(draw.seed, 2);
    } else {
        *how = MPI_DISTRIBUTE_CYCLIC, each = by_default ? 1 : 1 + below(draw.seed, 5);
        whole = mine / each * each * processes;
        whole += mine % each ? at * each + mine % each : below(draw.seed, at * each + 1);
    }
    *block = by_default ? MPI_DISTRIBUTE_DFLT_DARG : each;
    return (Axis){whole, at * each, each, processes * each};
}

static MPI_Datatype darray(Draw draw, long units) {
    int axes = 1 + below(draw.seed, MAX_AXES), order = below(draw.seed, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int how[MAX_AXES], block[MAX_AXES], grid[MAX_AXES], size = 1, rank = 0;
    Numbers whole;
    Axis owned[MAX_AXES];
    for (int a = 0; a < axes; a++) {
        grid[a] = 1 + below(draw.seed, 3);
        int at = below(draw.seed, grid[a]);
        owned[a] = distribute(draw, factor(draw, &units, units), at, grid[a], &how[a], &block[a]);
        put(&whole, a, owned[a].whole);
        size *= grid[a], rank = rank * grid[a] + at;
    }
    MPI_Datatype made, old = element(draw, units, true);
    SAY(" darray(rank %d,", rank);
    for (int a = 0; a < axes; a++)
        SAY("%d over %d%s by %d,", whole.narrow[a], grid[a], how[a] == MPI_DISTRIBUTE_CYCLIC ? " cycle" : "", block[a]);
    SAY(order == MPI_ORDER_C ? "C)" : "Fortran)");
    bool large = draw.large;
    EITHER(large, Type_create_darray, size, rank, axes, ARRAY(large, whole), how, block, grid, order, old, &made);
    map_array(made, old, owned, axes, order, 0);
    free_type(old);
    return made;
}

static MPI_Datatype resized(Draw draw, long units) {
    MPI_Datatype old = nested(draw, units);
    Span span = span_of(old, 1);
    long lower = span.low - byte_gap(draw), extent = span.high - span.low + byte_gap(draw);
    return with_bounds(draw, old, lower, direction(draw) * extent);
}

static MPI_Datatype duplicate(Draw draw, long units) {
    MPI_Datatype made, old = nested(draw, units);
    SAY(" dup");
    MPI_Type_dup(old, &made);
    map_block(made, old, 0, 1);
    free_type(old);
    return made;
}

static MPI_Datatype nested(Draw draw, long units) {
    static MPI_Datatype (*const constructors[])(Draw, long) = {
        contiguous, vector, vector, columns, indexed, indexed, indexed, structure, structure, subarray, darray,
        resized, duplicate};
    draw.large = !below(draw.seed, 3);
    if (draw.depth-- > 0) return constructors[below(draw.seed, LEN(constructors))](draw, units);
    return units == 1 ? unit(draw) : repeated(draw, units, element(draw, 1, false));
}

MPI_Datatype random_type(uint64_t *seed, int unit_kind, long units) {
    for (size_t said = strlen(step);; step[said] = 0) {
        SAY("\n ");
        MPI_Datatype type = element((Draw){seed, unit_kind, below(seed, MAX_DEPTH + 1)}, units, false);
        /* Gaps multiply with the depth, and every byte of them is checked. */
        if (labs(extent_of(type)) <= (units < 100 ? 200 : 6) * size_of(type)) return MPI_Type_commit(&type), type;
        free_type(type);
    }
}
