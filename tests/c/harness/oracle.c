/* Builds one rank's arguments for any collective, and works out both buffers' final contents without the library. */
#include "harness.h"

enum { GUARD = 16, GAP = 5, FILLER = -77, ANYTHING = -78, SUM = -1 };

static bool is(const spec_t *s, int types) { return s->type & types; }

/* The root's special duties fall on every rank of a collective that has no root. */
static bool acts_as_root(const spec_t *s) { return !is(s, ROOTED) || s->rank == s->root; }

/* Elements in the block of `peer`; for an alltoall, between it and this rank. Symmetric, as in-place calls need. */
static int block(const spec_t *s, int peer)
{
    int other = is(s, ALLTOALLS) ? s->rank : 0;
    if (!is(s, VECTORED)) return s->count;
    if (s->idle_rank && (peer == 1 || other == 1)) return 0;
    return s->count + (s->count ? (peer + other) % 3 : 0);
}

/* Element i of what `from` holds for `to`, or the sum of that over all ranks. */
static int32_t value(const spec_t *s, int from, int to, int i)
{
    if (from != SUM) return (s->salt * 7919u + from * 104729u + to * 1299709u + i * (from + 3u)) % 1000003;
    int32_t sum = 0;
    for (int rank = 0; rank < s->size; rank++) sum += value(s, rank, to, i);
    return sum;
}

/* ---- The arguments ---- */

static bool in_bytes(const spec_t *s) { return !is(s, REDUCTIONS) && (s->as_bytes || s->layout == ABSOLUTE); }
static int scale(const spec_t *s) { return in_bytes(s) ? sizeof(int32_t) : 1; }
static ucc_datatype_t datatype(const spec_t *s) { return in_bytes(s) ? UCC_DT_UINT8 : UCC_DT_INT32; }
static ucc_memory_type_t memory(const spec_t *s) { return s->rank % 2 ? UCC_MEMORY_TYPE_UNKNOWN : UCC_MEMORY_TYPE_HOST; }

static ucc_coll_buffer_info_t one_run(const spec_t *s, side_t *side, int count)
{
    return (ucc_coll_buffer_info_t){side->data + GUARD, count * scale(s), datatype(s), memory(s)};
}

/* Returns the sum of the counts. */
static int place_blocks(const spec_t *s, side_t *side)
{
    bool scattered = is(s, DISPLACED) && s->layout != PACKED;
    int total = 0;
    for (int i = 0; i < s->size; i++) {
        int peer = scattered ? s->size - 1 - i : i;
        side->at[peer] = GUARD + total + (scattered ? i * GAP : 0);
        total += side->count[peer] = block(s, peer);
    }
    return total;
}

/* Exactly as long as it must be, so that valgrind sees a read at the wrong width. */
static void *new_array(const int64_t *entries, int n, bool wide)
{
    void *array = malloc(n * (wide ? 8 : 4));
    for (int i = 0; i < n; i++)
        if (wide) ((int64_t *)array)[i] = entries[i];
        else ((int32_t *)array)[i] = entries[i];
    return array;
}

static ucc_coll_buffer_info_v_t blocks(const call_t *call, side_t *side)
{
    const spec_t *s = &call->spec;
    int32_t *base = s->layout == ABSOLUTE ? NULL : side->data + (s->layout == NEGATIVE ? call->capacity : GUARD);
    int64_t counts[MAX_RANKS], displacements[MAX_RANKS];
    for (int peer = 0; peer < s->size; peer++) {
        counts[peer] = side->count[peer] * scale(s);
        displacements[peer] = counts[peer] ? ((intptr_t)(side->data + side->at[peer]) - (intptr_t)base) / 4 * scale(s) : 0;
    }
    side->counts = new_array(counts, s->size, s->wide_counts);
    if (is(s, DISPLACED)) side->displacements = new_array(displacements, s->size, s->wide_displacements);
    return (ucc_coll_buffer_info_v_t){base, side->counts, side->displacements, datatype(s), memory(s)};
}

static void describe(call_t *call)
{
    const spec_t *s = &call->spec;
    ucc_coll_args_t *args = &call->args;
    side_t *src = &call->src, *dst = &call->dst;
    int own = block(s, s->rank), total = place_blocks(s, src);
    place_blocks(s, dst);

    if (is(s, UCC_COLL_TYPE_BCAST)) {
        args->src.info = one_run(s, src, own);
    } else if (is(s, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE)) {
        if (!s->in_place) args->src.info = one_run(s, src, own);
        if (acts_as_root(s)) args->dst.info = one_run(s, dst, own);
    } else if (is(s, REDUCE_SCATTERS)) {
        if (!s->in_place) args->src.info = one_run(s, src, total);
        if (is(s, VECTORED)) args->dst.info_v = blocks(call, dst);
        else args->dst.info = one_run(s, dst, s->in_place ? total : own);
    } else if (!is(s, SYNCS)) {
        bool sends_blocks = is(s, SCATTERS) ? acts_as_root(s) : is(s, ALLTOALLS) && !s->in_place;
        bool receives_blocks = !is(s, SCATTERS) && acts_as_root(s);
        if (sends_blocks && is(s, VECTORED)) args->src.info_v = blocks(call, src);
        else if (sends_blocks) args->src.info = one_run(s, src, total);
        else if (is(s, ALLGATHERS | GATHERS) && !s->in_place) args->src.info = one_run(s, src, own);

        if (receives_blocks && is(s, VECTORED)) args->dst.info_v = blocks(call, dst);
        else if (receives_blocks) args->dst.info = one_run(s, dst, total);
        else if (is(s, SCATTERS) && !s->in_place) args->dst.info = one_run(s, dst, own);
    }
    if (is(s, ROOTED)) args->root = s->root;
    if (is(s, REDUCTIONS)) args->op = UCC_OP_SUM;
    if (s->in_place) add_flags(args, UCC_COLL_ARGS_FLAG_IN_PLACE);
    if (s->wide_counts) add_flags(args, UCC_COLL_ARGS_FLAG_COUNT_64BIT);
    if (s->wide_displacements) add_flags(args, UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT);
}

/* ---- The data ---- */

static void expect(const spec_t *s, side_t *side, int at, int count, int from, int to)
{
    for (int i = 0; i < count; i++) side->want[at + i] = value(s, from, to, i);
}

static void put(const spec_t *s, side_t *side, int at, int count, int from, int to)
{
    expect(s, side, at, count, from, to);
    memcpy(side->data + at, side->want + at, count * sizeof *side->data);
}

void fill_call(call_t *call, int salt)
{
    const spec_t *s = &call->spec;
    side_t *src = &call->src, *dst = &call->dst, *input = s->in_place ? dst : src;
    int rank = s->rank, own = block(s, rank), own_at = s->in_place ? dst->at[rank] : GUARD;
    call->spec.salt = salt;
    for (int i = 0; i < call->capacity; i++) src->data[i] = src->want[i] = dst->data[i] = dst->want[i] = FILLER;

    if (is(s, UCC_COLL_TYPE_BCAST)) {
        (acts_as_root(s) ? put : expect)(s, src, GUARD, own, s->root, 0);
    } else if (is(s, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE)) {
        put(s, input, GUARD, own, rank, 0);
        if (acts_as_root(s)) expect(s, dst, GUARD, own, SUM, 0);
    } else if (is(s, ALLGATHERS | GATHERS)) {
        put(s, input, own_at, own, rank, 0);
        for (int peer = 0; acts_as_root(s) && peer < s->size; peer++) expect(s, dst, dst->at[peer], dst->count[peer], peer, 0);
    } else if (is(s, SCATTERS)) {
        for (int peer = 0; acts_as_root(s) && peer < s->size; peer++) put(s, src, src->at[peer], src->count[peer], rank, peer);
        if (!s->in_place) expect(s, dst, GUARD, own, s->root, rank);
    } else if (is(s, ALLTOALLS)) {
        for (int peer = 0; peer < s->size; peer++) {
            put(s, input, input->at[peer], input->count[peer], rank, peer);
            expect(s, dst, dst->at[peer], dst->count[peer], peer, rank);
        }
    } else if (is(s, REDUCE_SCATTERS)) {
        for (int peer = 0; peer < s->size; peer++) {
            put(s, input, input->at[peer], input->count[peer], rank, peer);
            for (int i = 0; s->in_place && i < dst->count[peer]; i++) dst->want[dst->at[peer] + i] = ANYTHING;
        }
        expect(s, dst, own_at, own, SUM, rank);
    }
}

static void name_step(const spec_t *s)
{
    static const char *names[] = {"allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "barrier",
        "bcast", "fanin", "fanout", "gather", "gatherv", "reduce", "reduce_scatter", "reduce_scatterv", "scatter", "scatterv"};
    STEP("%s count=%d rank=%d/%d root=%d in_place=%d layout=%d salt=%d", names[__builtin_ctz(s->type)], s->count,
         s->rank, s->size, s->root, s->in_place, s->layout, s->salt);
}

void check_call(const call_t *call)
{
    name_step(&call->spec);
    for (const side_t *side = &call->src; side; side = side == &call->src ? &call->dst : NULL)
        for (int i = 0; i < call->capacity; i++)
            if (side->data[i] != side->want[i] && side->want[i] != ANYTHING)
                fail(__FILE__, __LINE__, "%s[%d] is %d, not %d", side == &call->src ? "src" : "dst", i - GUARD,
                     side->data[i], side->want[i]);
}

/* ---- A call's life ---- */

call_t *new_call(spec_t spec)
{
    call_t *call = calloc(1, sizeof *call);
    if (!spec.size) spec.rank = me, spec.size = np;
    spec.in_place &= acts_as_root(&spec) && !is(&spec, SYNCS | UCC_COLL_TYPE_BCAST);
    if (spec.layout == ABSOLUTE) spec.wide_counts = spec.wide_displacements = true;
    call->spec = spec;
    call->args = junk_args(spec.type);
    call->capacity = 2 * GUARD + spec.size * (spec.count + 2 + GAP);
    int32_t **buffers[] = {&call->src.data, &call->src.want, &call->dst.data, &call->dst.want};
    for (int i = 0; i < LEN(buffers); i++) *buffers[i] = malloc(call->capacity * sizeof(int32_t));
    describe(call);
    fill_call(call, spec.salt);
    return call;
}

static void discard(void **array, size_t bytes)
{
    if (*array) explicit_bzero(*array, bytes);
    free(*array);
    *array = NULL;
}

void free_arrays(call_t *call)
{
    size_t bytes = call->spec.size * sizeof(int32_t);
    discard(&call->src.counts, bytes), discard(&call->src.displacements, bytes);
    discard(&call->dst.counts, bytes), discard(&call->dst.displacements, bytes);
}

void free_call(call_t *call)
{
    free_arrays(call);
    free(call->src.data), free(call->src.want), free(call->dst.data), free(call->dst.want);
    free(call);
}

call_t *init_call(call_t *call, ucc_team_h team)
{
    ucc_coll_args_t args = call->args;
    name_step(&call->spec);
    OK(ucc_collective_init(&args, &call->request, team));
    explicit_bzero(&args, sizeof args);
    return call;
}

call_t *post_call(call_t *call, ucc_team_h team)
{
    OK(ucc_collective_post(init_call(call, team)->request));
    return call;
}

void finish_call(call_t *call)
{
    name_step(&call->spec);
    OK(wait_for(call->request));
    check_call(call);
    OK(ucc_collective_finalize(call->request));
    free_call(call);
}

void run_call(spec_t spec, ucc_team_h team) { finish_call(post_call(new_call(spec), team)); }

void exercise(ucc_team_h team, int rank, int size, int salt)
{
    EACH_TYPE(type, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_BCAST)
        run_call((spec_t){type, salt % 2 ? MEDIUM : SMALL, rank, size, salt % size, salt}, team);
}
