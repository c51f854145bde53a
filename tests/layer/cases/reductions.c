/* Every reducing collective, scans included, on numbers, pairs and logical values. Elements hold small whole
 * numbers, so the oracle works on integers and results are compared byte for byte, padding included. */
#include "cases.h"

enum { REDUCE, ALLREDUCE, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER, SCAN, EXSCAN, COLLECTIVES };
enum { INPUT_PADDING = 0x5A, OUTPUT_PADDING = 0xA5, X87_BYTES = 10 };
typedef enum { NONE, I8, I16, I32, I64, F32, F64, F80 } Field;
typedef struct { const char *name; MPI_Datatype type; Field value, index; int index_at; } Element;
typedef struct { long value, index; } Item;
#define ELEMENT(type, ...) {#type, type, __VA_ARGS__}

static void store(char *to, Field field, long number) {
    switch (field) {
    case NONE: break;
    case I8: *(int8_t *)to = number; break;
    case I16: *(int16_t *)to = number; break;
    case I32: *(int32_t *)to = number; break;
    case I64: *(int64_t *)to = number; break;
    case F32: *(float *)to = number; break;
    case F64: *(double *)to = number; break;
    case F80: memcpy(to, &(long double){number}, X87_BYTES); break;
    }
}

static void store_item(char *to, const Element *element, Item item) {
    store(to, element->value, item.value), store(to + element->index_at, element->index, item.index);
}

/* Few values, so that ties are common. The indexes are in no order of rank. */
static Item item_of(MPI_Op op, int rank, long at) {
    uint64_t bits = mix(at * MAX_RANKS + rank);
    bool logical = op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR;
    long value = logical ? bits % 2 : bits % 4, shift = logical ? 0 : op == MPI_PROD ? 1 : -2;
    return (Item){value + shift, (long)(bits >> 8 & 63) - 9};
}

static Item combine(MPI_Op op, Item a, Item b) {
    if (op == MPI_SUM) return (Item){a.value + b.value};
    if (op == MPI_PROD) return (Item){a.value * b.value};
    if (op == MPI_LAND) return (Item){a.value & b.value};
    if (op == MPI_LOR) return (Item){a.value | b.value};
    if (op == MPI_LXOR || op == MPI_BXOR) return (Item){a.value ^ b.value};
    if (a.value == b.value) return a.index < b.index ? a : b;
    return (a.value < b.value) == (op == MPI_MINLOC || op == MPI_MIN) ? a : b;
}

static void trial(const Element *element, MPI_Op op, int collective, int count, bool in_place) {
    static int turn;
    int root = ++turn % np;
    bool large = mix(turn * MAX_RANKS + me) & 1;
    bool scatters = collective == REDUCE_SCATTER_BLOCK || collective == REDUCE_SCATTER;
    long total = scatters ? 0 : count, first = 0;
    Numbers shares;
    for (int r = 0; scatters && r < np; r++) {
        put(&shares, r, collective == REDUCE_SCATTER ? count * ((r + turn) % 3) : count);
        if (r == me) first = total;
        total += shares.wide[r];
    }
    int contributors = collective == SCAN ? me + 1 : collective == EXSCAN ? me : np;
    long results = scatters ? shares.wide[me] : (collective == REDUCE && me != root) || !contributors ? 0 : count;
    in_place &= collective != REDUCE || me == root;
    STEP("%s, collective %d, count %d, root %d, in place %d", element->name, collective, count, root, in_place);

    MPI_Aint lower, extent;
    MPI_Type_get_extent(element->type, &lower, &extent);
    long bytes = (total + 1) * extent;
    char *in = malloc(4 * bytes), *kept = in + bytes, *out = kept + bytes, *expected = out + bytes;
    memset(in, INPUT_PADDING + me, bytes), memset(out, OUTPUT_PADDING + me, bytes);
    for (long i = 0; i < total; i++) store_item((in_place ? out : in) + i * extent, element, item_of(op, me, i));
    memcpy(kept, in, bytes), memcpy(expected, out, bytes);
    for (long i = 0; i < results; i++) {
        Item item = item_of(op, 0, first + i);
        for (int r = 1; r < contributors; r++) item = combine(op, item, item_of(op, r, first + i));
        store_item(expected + i * extent, element, item);
    }

    const void *from = in_place ? MPI_IN_PLACE : in;
    MPI_Datatype type = element->type;
    switch (collective) {
    case REDUCE: EITHER(large, Reduce, from, out, count, type, op, root, WORLD); break;
    case ALLREDUCE: EITHER(large, Allreduce, from, out, count, type, op, WORLD); break;
    case REDUCE_SCATTER_BLOCK: EITHER(large, Reduce_scatter_block, from, out, count, type, op, WORLD); break;
    case REDUCE_SCATTER: EITHER(large, Reduce_scatter, from, out, ARRAY(large, shares), type, op, WORLD); break;
    case SCAN: EITHER(large, Scan, from, out, count, type, op, WORLD); break;
    case EXSCAN: EITHER(large, Exscan, from, out, count, type, op, WORLD); break;
    }

    /* The six bytes after a long double's ten belong to it, and may hold anything. */
    for (long i = 0; element->value == F80 && i < results; i++)
        memcpy(expected + i * extent + X87_BYTES, out + i * extent + X87_BYTES, sizeof(long double) - X87_BYTES);
    /* MPI does not say what becomes of the input that a scattering call in place has no result for. */
    long defined = scatters && in_place ? results * extent : bytes;
    NEED(!memcmp(out, expected, defined) && !memcmp(out + total * extent, expected + total * extent, extent));
    NEED(!memcmp(in, kept, bytes));
    free(in);
}

/* The long count takes its turn among the combinations, since it costs the most. */
static void sweep(const Element *elements, int element_count, const MPI_Op *ops, int op_count) {
    for (int e = 0; e < element_count; e++)
        for (int collective = 0; collective < COLLECTIVES; collective++) {
            for (int o = 0; o < op_count; o++)
                for (int in_place = 0; in_place < 2; in_place++)
                    for (int c = 0; c < 3; c++)
                        trial(&elements[e], ops[o], collective, (int[]){0, 1, 301}[c], in_place);
            trial(&elements[e], ops[(e + collective / 2) % op_count], collective, 40009, (e + collective) % 2);
        }
}

CASE(numbers) {
    const Element whole[] = {ELEMENT(MPI_INT, I32), ELEMENT(MPI_INT64_T, I64), ELEMENT(MPI_INTEGER, I32)};
    const Element real[] = {ELEMENT(MPI_FLOAT, F32), ELEMENT(MPI_DOUBLE_PRECISION, F64),
                            ELEMENT(MPI_LONG_DOUBLE, F80)};
    sweep(whole, LEN(whole), (MPI_Op[]){MPI_SUM, MPI_MIN, MPI_BXOR}, 3);
    sweep(real, LEN(real), (MPI_Op[]){MPI_SUM, MPI_MAX, MPI_PROD}, 3);
}

CASE(locations) {
    const Element pairs[] = {
        ELEMENT(MPI_FLOAT_INT, F32, I32, 4),        ELEMENT(MPI_DOUBLE_INT, F64, I32, 8),
        ELEMENT(MPI_LONG_INT, I64, I32, 8),         ELEMENT(MPI_SHORT_INT, I16, I32, 4),
        ELEMENT(MPI_LONG_DOUBLE_INT, F80, I32, 16), ELEMENT(MPI_2INT, I32, I32, 4),
        ELEMENT(MPI_2INTEGER, I32, I32, 4),         ELEMENT(MPI_2REAL, F32, F32, 4),
        ELEMENT(MPI_2DOUBLE_PRECISION, F64, F64, 8)};
    sweep(pairs, LEN(pairs), (MPI_Op[]){MPI_MINLOC, MPI_MAXLOC}, 2);
}

CASE(logicals) {
    const Element truths[] = {ELEMENT(MPI_C_BOOL, I8), ELEMENT(MPI_CXX_BOOL, I8), ELEMENT(MPI_LOGICAL, I32),
                              ELEMENT(MPI_INT, I32)};
    sweep(truths, LEN(truths), (MPI_Op[]){MPI_LAND, MPI_LOR, MPI_LXOR}, 3);
}
