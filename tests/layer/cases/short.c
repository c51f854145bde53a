/* Calls that the layer runs on its short path, once it has seen their handles. */
#include "cases.h"
#include <unistd.h>

enum { MOST = 1100 };
static int in[MAX_RANKS * MOST + 1], out[MAX_RANKS * MOST + 1];

static int value(int rank, int round, int at) { return 100000 * rank + 7 * round + at; }

static int sum_below(int ranks, int round, int at) {
    return ranks ? sum_below(ranks - 1, round, at) + value(ranks - 1, round, at) : 0;
}

static void fill(int round) {
    for (int i = 0; i < LEN(in); i++) in[i] = value(me, round, i), out[i] = -1;
}

/* The first `count` elements of `out` are `expected`, and the next is untouched. */
#define EXPECT(count, expected) \
    for (int i = 0; i <= (count); i++) NEED(out[i] == (i < (count) ? (expected) : -1))

/* Sizes on both sides of a tiny message and of a slot. Now and then a rank is so late that the others need a request. */
CASE(short_calls) {
    static const int counts[] = {1, 2, 3, 8, 9, 16, 17, 152, 153, MOST};
    for (int round = 0; round < 6 * LEN(counts); round++) {
        const int n = counts[round % LEN(counts)], root = round / LEN(counts) % np;
#define BEGIN(name) STEP("%s of %d, round %d", name, n, round), fill(round), usleep(round % 7 == me ? 2000 : 0)
        BEGIN("allreduce"), MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, WORLD);
        EXPECT(n, sum_below(np, round, i));
        BEGIN("allreduce in place"), memcpy(out, in, n * sizeof *in), MPI_Allreduce(MPI_IN_PLACE, out, n, MPI_INT, MPI_MAX, WORLD);
        EXPECT(n, value(np - 1, round, i));
        BEGIN("bcast"), MPI_Bcast(me == root ? in : out, n, MPI_INT, root, WORLD);
        EXPECT(me == root ? 0 : n, value(root, round, i));
        BEGIN("reduce"), MPI_Reduce(in, out, n, MPI_INT, MPI_SUM, root, WORLD);
        EXPECT(me == root ? n : 0, sum_below(np, round, i));
        BEGIN("reduce_scatter_block"), MPI_Reduce_scatter_block(in, out, n, MPI_INT, MPI_SUM, WORLD);
        EXPECT(n, sum_below(np, round, me * n + i));
        BEGIN("scan"), MPI_Scan(in, out, n, MPI_INT, MPI_SUM, WORLD);
        EXPECT(n, sum_below(me + 1, round, i));
        BEGIN("allgather"), MPI_Allgather(in, n, MPI_INT, out, n, MPI_INT, WORLD);
        EXPECT(np * n, value(i / n, round, i % n));
        BEGIN("alltoall"), MPI_Alltoall(in, n, MPI_INT, out, n * sizeof *out, MPI_BYTE, WORLD);
        EXPECT(np * n, value(i / n, round, me * n + i % n));
        BEGIN("gather"), MPI_Gather(in, n, MPI_INT, out, n, MPI_INT, root, WORLD);
        EXPECT(me == root ? np * n : 0, value(i / n, round, i % n));
        BEGIN("scatter"), MPI_Scatter(in, n, MPI_INT, out, n, MPI_INT, root, WORLD);
        EXPECT(n, value(root, round, me * n + i));
        BEGIN("barrier"), MPI_Barrier(WORLD);
    }
}

/* The root fills its FIFOs while a receiver sleeps, and passes several of the barriers that hold it back. */
CASE(root_runs_ahead) {
    for (int round = 0; round < 1000; round++) {
        int word = me == 0 ? round : -1;
        if (me == 1 && round % 100 == 0) usleep(2000);
        MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
        NEED(word == round);
    }
}

/* Rank 1 gives more room than is sent, so its call starts again with another size. */
CASE(roomy_bcast) {
    for (int round = 0; round < 4; round++) {
        fill(round);
        MPI_Bcast(me == 0 ? in : out, me == 1 && round % 2 ? 8 : 2, MPI_INT, 0, WORLD);
        EXPECT(me == 0 ? 0 : 2, value(0, round, i));
    }
}

/* The standard forbids it, but MPIs run it. Only the odd ranks do it. */
CASE(overlapping_reductions) {
    int *result = me % 2 ? in + 1 : out;
    fill(0), MPI_Allreduce(in, result, 4, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < 4; i++) NEED(result[i] == sum_below(np, 0, i));
    fill(1), MPI_Reduce(in, result, 4, MPI_INT, MPI_SUM, 1, WORLD);
    for (int i = 0; i < 4 && me == 1; i++) NEED(result[i] == sum_below(np, 1, i));
    fill(2), MPI_Scan(in, result, 4, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < 4; i++) NEED(result[i] == sum_below(me + 1, 2, i));
    result += me % 2 ? 4 * me : 0;
    fill(3), MPI_Reduce_scatter_block(in, result, 4, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < 4; i++) NEED(result[i] == sum_below(np, 3, 4 * me + i));
}
