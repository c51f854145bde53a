/* Calls as PyTorch's ProcessGroupUCC does. The user's thread inits and posts. A second thread drives the oldest request
 * and finalizes it the moment that it is done; with nothing queued, nobody calls progress. */
#include "../harness/harness.h"
#include <pthread.h>

static call_t *queue[256];
static atomic_int queued, finished;
static atomic_bool closing;

static void *progress_thread(void *unused)
{
    while (!closing)
        if (finished < queued) finish_call(queue[finished]), finished++;
        else usleep(100);
    return unused;
}

static void enqueue(call_t *call, ucc_team_h team)
{
    CHECK(queued < LEN(queue));
    add_timeout(&call->args, 1800);
    queue[queued] = post_call(call, team);
    queued++;
}

static void drain(void)
{
    while (finished < queued) usleep(100);
}

static void enqueue_a_training_step(ucc_team_h team, group_t group, int count)
{
    spec_t base = {0, count, place_in(&group), group.size, .root = group.size - 1, .salt = count};
    spec_t spec = base;

    spec.type = UCC_COLL_TYPE_ALLREDUCE, spec.in_place = true;
    call_t *allreduce = new_call(spec);
    allreduce->args.src.info = allreduce->args.dst.info;
    allreduce->args.src.info.buffer = NULL;
    enqueue(allreduce, team);

    /* Every rank passes its one tensor as both sides, in place. */
    spec.type = UCC_COLL_TYPE_REDUCE;
    call_t *reduce = new_call(spec);
    if (spec.rank == spec.root) reduce->args.src.info = reduce->args.dst.info;
    else reduce->args.dst.info = reduce->args.src.info;
    add_flags(&reduce->args, UCC_COLL_ARGS_FLAG_IN_PLACE);
    enqueue(reduce, team);

    /* Lists of tensors, some of them absent. */
    spec = base, spec.layout = ABSOLUTE, spec.idle_rank = count == MEDIUM;
    EACH_TYPE(type, DISPLACED) spec.type = type, enqueue(new_call(spec), team);

    spec = base;
    EACH_TYPE(type, UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_BARRIER)
        spec.type = type, enqueue(new_call(spec), team);

    /* A send to the next rank, which can only end if the younger receive advances too. */
    for (int back = 0; back < 2; back++) {
        int from = (base.rank + base.size - back) % base.size, to = (from + 1) % base.size;
        spec.type = UCC_COLL_TYPE_BCAST, spec.root = from;
        call_t *transfer = new_call(spec);
        add_active_set(&transfer->args, from, to - from, 2);
        add_tag(&transfer->args, 0);
        enqueue(transfer, team);
    }
}

/* The first group makes the context, which the second shares. */
static void train(group_t first, group_t second)
{
    pthread_t driver;
    ucc_context_params_t params = context_over(first);
    params.mask |= UCC_CONTEXT_PARAM_FIELD_TYPE;
    params.type = UCC_CONTEXT_SHARED;
    lib = open_lib("TORCH", UCC_THREAD_MULTIPLE);
    context = open_context(lib, params);
    CHECK(!pthread_create(&driver, NULL, progress_thread, NULL));

    ucc_team_h first_team = create_team(oob_team(first));
    enqueue_a_training_step(first_team, first, LARGE);
    ucc_team_h second_team = create_team(oob_team(second)); /* while the progress thread is busy */
    enqueue_a_training_step(second_team, second, SMALL);
    drain();
    enqueue_a_training_step(first_team, first, MEDIUM);
    enqueue_a_training_step(second_team, second, LARGE);
    drain();

    closing = true;
    CHECK(!pthread_join(driver, NULL));
    OK(ucc_team_destroy(second_team)); /* once, with no retry */
    OK(ucc_team_destroy(first_team));
    close_context();
    OK(ucc_finalize(lib));
}

static group_t my_half(void) { return me < np / 2 ? strided(0, 1, np / 2) : strided(np / 2, 1, np - np / 2); }

CASE(pytorch_world_then_subgroup, REFERENCE_TOO) { train(everyone(), my_half()); }
CASE(pytorch_subgroup_then_world, PLENUM_ONLY("it looks members up in the context")) { train(my_half(), everyone()); }
