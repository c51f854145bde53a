/* What depends on whether the caller is an MPI, and the counts that some direct clients pass. */
#include "../harness/harness.h"
#include <dlfcn.h>
#include <signal.h>

/* As MPICH does it: with no prefix, and an allgather from its own library. */
static void start_as_mpich(void)
{
    void *mpich = dlopen("libmpich_stand_in.so", RTLD_NOW | RTLD_GLOBAL);
    CHECK(mpich);
    ucc_context_params_t params = context_over(everyone());
    ((void (*)(ucc_oob_coll_t *))dlsym(mpich, "take_over_allgather"))(&params.oob);
    lib = open_lib(NULL, UCC_THREAD_SINGLE);
    context = open_context(lib, params);
    world = create_team(strided_team(0, 1, np, 0));
}

static void pass(int unused) { _exit(0 * unused); }

/* From here on the case passes only if the library aborts. */
static void expect_abort(void)
{
    meet();
    signal(SIGABRT, pass);
}

static ucc_status_t sum_of_unlike_counts(void)
{
    int32_t src[2] = {0}, dst[2];
    return run_args(allreduce_args(src, dst, me == 1 ? 1 : 2, UCC_DT_INT32, UCC_OP_SUM), world);
}

CASE(mpich_refuses_scatters, PLENUM_ONLY("it serves scatterv, and hangs on a root with a derived type"))
{
    start_as_mpich();
    EACH_TYPE(type, SCATTERS) {
        call_t *call = new_call((spec_t){type, SMALL});
        REFUSED(init_only(call->args, world));
        free_call(call);
    }
    exercise(world, me, np, 0);
    stop();
}

CASE(mpich_mismatch_ends_the_job, PLENUM_ONLY("it checks nothing"))
{
    start_as_mpich();
    expect_abort();
    sum_of_unlike_counts();
    CHECK(!"the call returned");
}

CASE(direct_client_beside_mpich_gets_its_errors, PLENUM_ONLY("it checks nothing"))
{
    start_as_mpich();
    ucc_lib_h its_lib = lib;
    ucc_context_h its_context = context;
    ucc_team_h its_world = world;
    start();
    run_call((spec_t){UCC_COLL_TYPE_SCATTERV, SMALL}, world);
    meet();
    INVALID(sum_of_unlike_counts());
    stop();
    lib = its_lib, context = its_context, world = its_world;
    exercise(world, me, np, 0);
    stop();
}

/* The MPI would run its own collective on the rank whose init failed, and call progress meanwhile. */
static void reject_on_one_rank(ucc_coll_type_t type, int rank)
{
    start_as_mpich();
    call_t *call = new_call((spec_t){type, SMALL});
    if (me == rank) call->args.src.info.buffer = NULL;
    expect_abort();
    CHECK((run_args(call->args, world) < 0) == (me == rank));
    for (;;) progress();
}

CASE(mpi_init_failing_on_one_rank_ends_the_job, PLENUM_ONLY("it crashes")) { reject_on_one_rank(UCC_COLL_TYPE_ALLREDUCE, 1); }
CASE(mpi_init_failing_on_a_root_ends_the_job, PLENUM_ONLY("it crashes")) { reject_on_one_rank(UCC_COLL_TYPE_BCAST, 0); }
CASE(mpi_init_failing_on_a_leaf_ends_the_job, PLENUM_ONLY("it crashes")) { reject_on_one_rank(UCC_COLL_TYPE_BCAST, np - 1); }

CASE(mpi_init_failing_on_all_ranks_is_returned, PLENUM_ONLY("it crashes"))
{
    start_as_mpich();
    INVALID(init_only(bcast_args(NULL, 1, UCC_DT_INT32, 0), world));
    exercise(world, me, np, 0);
    INVALID(init_only(bcast_args(NULL, 1, UCC_DT_INT32, 0), world));
    progress_for(0.5);
    stop();
}

/* Teams are made with no message, so the other ranks would never learn that this one has none. */
CASE(mpi_team_failing_ends_the_job, PLENUM_ONLY("it does not check the map"))
{
    ucc_team_h team;
    start_as_mpich();
    ucc_team_params_t params = strided_team(0, 1, np, 1);
    params.ep = (me + 1) % np;
    expect_abort();
    ucc_team_create_post(&context, 1, &params, &team);
    CHECK(!"the call returned");
}

/* Legion's Realm passes one rank's count. */
CASE(gather_with_one_ranks_count, REFERENCE_TOO)
{
    start();
    for (int root = 0; root < np; root++) {
        call_t *call = new_call((spec_t){UCC_COLL_TYPE_GATHER, MEDIUM, .root = root});
        if (me == root) call->args.dst.info.count = MEDIUM;
        finish_call(post_call(call, world));
    }
    stop();
}

/* The reference reads only one side's count of these, so a client may have the other wrong. */
CASE(counts_that_the_reference_does_not_read, REFERENCE_TOO)
{
    start();
    EACH_TYPE(type, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_REDUCE_SCATTER) {
        STEP("type %#x", type);
        call_t *call = new_call((spec_t){type, SMALL});
        uint64_t *count = &call->args.src.info.count;
        if (type == UCC_COLL_TYPE_ALLGATHER) *count *= np;
        else if (type == UCC_COLL_TYPE_REDUCE_SCATTER) *count /= np;
        else if (type == UCC_COLL_TYPE_ALLREDUCE || me == 0) *count = 0;
        finish_call(post_call(call, world));
    }
    stop();
}

CASE(other_wrong_counts_stay_errors, PLENUM_ONLY("it does not check them"))
{
    start();
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_GATHER, SMALL, .root = me});
    call->args.dst.info.count -= np;
    INVALID(init_only(call->args, world));
    free_call(call);
    call = new_call((spec_t){UCC_COLL_TYPE_SCATTER, SMALL * np, .root = me});
    call->args.src.info.count /= np;
    INVALID(init_only(call->args, world));
    free_call(call);
    stop();
}

CASE(clients_up_to_1_10_draw_no_warning, PLENUM_ONLY("it warns"))
{
    FILE *log = tmpfile();
    ucc_lib_config_h config;
    dup2(fileno(log), 1), dup2(fileno(log), 2);
    OK(ucc_lib_config_read(NULL, NULL, &config));
    for (unsigned minor = 0; minor <= 11; minor++) {
        OK(ucc_init_version(1, minor, &(ucc_lib_params_t){0}, config, &lib));
        OK(ucc_finalize(lib));
        fflush(NULL);
        CHECK((lseek(1, 0, SEEK_END) > 0) == (minor == 11));
    }
    ucc_lib_config_release(config);
}
