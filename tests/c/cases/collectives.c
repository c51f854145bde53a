/* The sixteen collectives: what each reads and writes. */
#include "../harness/harness.h"

/* Runs `types` with the options in `spec`, on teams of every size, at every count, with the root at either end. */
static void sweep(int types, spec_t spec)
{
    static const int counts[] = {0, 1, SMALL, MEDIUM, LARGE};
    start();
    for (spec.size = np, spec.rank = me; spec.size > me; spec.size--) {
        ucc_team_h team = create_team(strided_team(0, 1, spec.size, spec.size));
        EACH_TYPE(type, types)
            for (int i = 0; i < (type & SYNCS ? 1 : LEN(counts)); i++)
                for (int end = 0; end < (type & ROOTED ? 2 : 1); end++) {
                    spec.type = type, spec.count = counts[i], spec.root = end * (spec.size - 1), spec.salt++;
                    run_call(spec, team);
                }
        destroy_team(team);
    }
    stop();
}

CASE(barrier_fanin_fanout, REFERENCE_TOO) { sweep(SYNCS, (spec_t){0}); }
CASE(bcast, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_BCAST, (spec_t){0}); }
CASE(allreduce, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_ALLREDUCE, (spec_t){0}); }
CASE(allreduce_in_place, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_ALLREDUCE, (spec_t){.in_place = true}); }
CASE(reduce, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_REDUCE, (spec_t){0}); }
CASE(reduce_in_place, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_REDUCE, (spec_t){.in_place = true}); }
CASE(allgathers, REFERENCE_TOO) { sweep(ALLGATHERS, (spec_t){0}); }
CASE(allgathers_in_place, REFERENCE_TOO) { sweep(ALLGATHERS, (spec_t){.in_place = true}); }
CASE(gathers, REFERENCE_TOO) { sweep(GATHERS, (spec_t){0}); }
CASE(gathers_in_place, REFERENCE_TOO) { sweep(GATHERS, (spec_t){.in_place = true}); }
CASE(scatterv, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_SCATTERV, (spec_t){0}); }
CASE(scatterv_in_place, REFERENCE_TOO) { sweep(UCC_COLL_TYPE_SCATTERV, (spec_t){.in_place = true}); }
CASE(alltoalls, REFERENCE_TOO) { sweep(ALLTOALLS, (spec_t){0}); }
CASE(reduce_scatters, REFERENCE_TOO) { sweep(REDUCE_SCATTERS, (spec_t){0}); }
CASE(reduce_scatters_in_place, REFERENCE_TOO) { sweep(REDUCE_SCATTERS, (spec_t){.in_place = true}); }
CASE(scatter, PLENUM_ONLY("it has no host scatter")) { sweep(UCC_COLL_TYPE_SCATTER, (spec_t){0}); }
CASE(scatter_in_place, PLENUM_ONLY("it has no host scatter")) { sweep(UCC_COLL_TYPE_SCATTER, (spec_t){.in_place = true}); }
CASE(alltoalls_in_place, PLENUM_ONLY("it refuses them")) { sweep(ALLTOALLS, (spec_t){.in_place = true, .layout = SCATTERED}); }

/* Runs `types` on the whole job, at a small and a large count. */
static void on_world(int types, spec_t spec)
{
    start();
    EACH_TYPE(type, types)
        for (int large = 0; large < 2; large++) {
            spec.type = type, spec.count = large ? LARGE : SMALL, spec.root = ++spec.salt % np;
            run_call(spec, world);
        }
    stop();
}

CASE(widths_differ_by_rank, REFERENCE_TOO) { on_world(VECTORED, (spec_t){.wide_counts = me & 1, .wide_displacements = me & 2}); }
CASE(blocks_unordered_with_gaps, REFERENCE_TOO) { on_world(DISPLACED, (spec_t){.layout = SCATTERED}); }
CASE(absolute_displacements, REFERENCE_TOO) { on_world(DISPLACED, (spec_t){.layout = ABSOLUTE}); }
CASE(negative_displacements_64, REFERENCE_TOO) { on_world(DISPLACED, (spec_t){.layout = NEGATIVE, .wide_displacements = true}); }
CASE(negative_displacements_32, PLENUM_ONLY("it reads them as unsigned")) { on_world(DISPLACED, (spec_t){.layout = NEGATIVE}); }
CASE(rank_without_data_stays_in_step, REFERENCE_TOO) { on_world(VECTORED, (spec_t){.idle_rank = true}); }
CASE(datatypes_differ_by_rank, PLENUM_ONLY("it splits a large bcast by elements")) { on_world(COMMON_TYPES & ~REDUCTIONS, (spec_t){.as_bytes = me % 2}); }

CASE(datatypes_differ_by_side, REFERENCE_TOO)
{
    start();
    EACH_TYPE(type, UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_GATHER) {
        call_t *call = new_call((spec_t){type, MEDIUM});
        call->args.src.info.datatype = UCC_DT_UINT16;
        call->args.src.info.count *= 2;
        finish_call(post_call(call, world));
    }
    stop();
}

CASE(in_place_is_ignored_off_the_root, REFERENCE_TOO)
{
    start();
    for (int root = 0; root < np; root++) {
        call_t *call = new_call((spec_t){UCC_COLL_TYPE_REDUCE, MEDIUM, .root = root, .in_place = true});
        add_flags(&call->args, UCC_COLL_ARGS_FLAG_IN_PLACE);
        finish_call(post_call(call, world));
    }
    stop();
}

CASE(arrays_freed_after_init, PLENUM_ONLY("it keeps the caller's arrays"))
{
    start();
    EACH_TYPE(type, VECTORED) {
        call_t *call = init_call(new_call((spec_t){type, MEDIUM, .layout = SCATTERED}), world);
        free_arrays(call);
        OK(ucc_collective_post(call->request));
        finish_call(call);
    }
    stop();
}

CASE(hints_change_nothing, REFERENCE_TOO)
{
    static const uint64_t hints[] = {UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY, UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_CPU,
                                     UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_GPU, 0};
    start();
    EACH_TYPE(type, COMMON_TYPES) {
        call_t *call = new_call((spec_t){type, MEDIUM});
        add_flags(&call->args, hints[me % LEN(hints)]);
        finish_call(post_call(call, world));
    }
    stop();
}

/* Only rank 0 calls until the meeting, so it would hang if it needed anybody else. */
CASE(zero_bytes_complete_locally, REFERENCE_TOO)
{
    start();
    if (me) meet();
    EACH_TYPE(type, COMMON_TYPES & ~(SYNCS | VECTORED | REDUCE_SCATTERS)) run_call((spec_t){type, 0}, world);
    if (!me) meet();
    exercise(world, me, np, 0);
    stop();
}

/* The late rank raises the counter just before it calls. Those that must wait for it see that. */
static void waits_for(ucc_coll_type_t type, int root, int late, bool must_wait)
{
    meet();
    int before = *shared_counter();
    meet();
    if (me == late) progress_for(0.03), ++*shared_counter();
    run_call((spec_t){type, .root = root}, world);
    if (must_wait) CHECK(*shared_counter() == before + 1);
}

CASE(synchronisation_waits_for_the_late, REFERENCE_TOO)
{
    start();
    for (int late = 0; late < np; late++) {
        waits_for(UCC_COLL_TYPE_BARRIER, 0, late, true);
        waits_for(UCC_COLL_TYPE_FANIN, 1, late, me == 1);
        waits_for(UCC_COLL_TYPE_FANOUT, late, late, true);
    }
    stop();
}
