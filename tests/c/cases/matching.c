/* Which call meets which: order of init, tags and active sets. */
#include "../harness/harness.h"

static spec_t nth_call(int i)
{
    static const ucc_coll_type_t types[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_ALLTOALLV,
                                            UCC_COLL_TYPE_BARRIER, UCC_COLL_TYPE_GATHER};
    return (spec_t){types[i % LEN(types)], i % 16 == 7 ? LARGE : i % 3 ? SMALL : MEDIUM, .root = i % np, .salt = i};
}

CASE(post_order_is_free, REFERENCE_TOO)
{
    call_t *calls[100];
    int n = LEN(calls);
    start();
    for (int i = 0; i < n; i++) calls[i] = init_call(new_call(nth_call(i)), world);
    for (int i = 0; i < n; i++) OK(ucc_collective_post(calls[me % 2 ? n - 1 - i : i]->request));
    for (int i = 0; i < n; i++) finish_call(calls[(i + 17 * me) % n]);
    stop();
}

/* Rank 0 posts the older call only once the younger one is done. */
CASE(younger_call_overtakes, REFERENCE_TOO)
{
    start();
    call_t *older = init_call(new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, 8 * LARGE}), world);
    if (me) OK(ucc_collective_post(older->request));
    run_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, LARGE, .salt = 1}, world);
    if (!me) OK(ucc_collective_post(older->request));
    finish_call(older);
    stop();
}

CASE(tags_replace_init_order, REFERENCE_TOO)
{
    call_t *calls[10];
    int n = LEN(calls);
    start();
    for (int i = 0; i < n; i++) {
        int next = (i + 3 * me) % n;
        calls[next] = new_call(nth_call(next));
        add_tag(&calls[next]->args, 100 + next);
        post_call(calls[next], world);
    }
    while (n--) finish_call(calls[n]);
    exercise(world, me, np, 0);
    stop();
}

CASE(tags_never_meet_untagged_calls, REFERENCE_TOO)
{
    call_t *tagged[8], *plain[8];
    start();
    for (int i = 0; i < LEN(tagged); i++) {
        tagged[i] = new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL, .salt = i});
        add_tag(&tagged[i]->args, i);
        if (me % 2) post_call(tagged[i], world);
        plain[i] = post_call(new_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL, .salt = 100 + i}), world);
    }
    for (int i = 0; me % 2 == 0 && i < LEN(tagged); i++) post_call(tagged[i], world);
    for (int i = 0; i < LEN(tagged); i++) finish_call(tagged[i]), finish_call(plain[i]);
    stop();
}

/* ---- Active sets ---- */

enum { NO_TAG = -1 };

/* PyTorch's send and receive. */
static call_t *post_transfer(int from, int to, int tag, int count, int salt)
{
    call_t *call = new_call((spec_t){UCC_COLL_TYPE_BCAST, count, .root = from, .salt = salt});
    add_active_set(&call->args, from, to - from, 2);
    if (tag != NO_TAG) add_tag(&call->args, tag);
    return post_call(call, world);
}

/* The ranks take part in different numbers of these, so the team's own sequence must not count them. */
CASE(active_set_every_pair, REFERENCE_TOO)
{
    start();
    for (int from = 0; from < np; from++) {
        for (int to = 0; to < np; to++)
            if (from != to && (me == from || me == to))
                finish_call(post_transfer(from, to, to % 2 ? 0xFFFF : NO_TAG, to % 3 ? SMALL : LARGE, to));
        exercise(world, me, np, from);
    }
    stop();
}

CASE(active_set_root_is_a_team_rank, REFERENCE_TOO)
{
    const group_t sets[] = {strided(1, 1, np - 1), strided(np - 1, -1, 3), strided(1, 2, np / 2), strided(np - 1, -2, 2)};
    start();
    for (const group_t *set = sets; set < sets + LEN(sets); set++)
        for (int i = 0; i < set->size && place_in(set) >= 0; i++) {
            call_t *call = new_call((spec_t){UCC_COLL_TYPE_BCAST, MEDIUM, .root = set->ranks[i], .salt = set - sets});
            add_active_set(&call->args, set->ranks[0], set->ranks[1] - set->ranks[0], set->size);
            finish_call(post_call(call, world));
        }
    stop();
}

CASE(active_set_equal_tags_keep_order, REFERENCE_TOO)
{
    call_t *calls[40];
    start();
    for (int i = 0; me < 2 && i < LEN(calls); i++) calls[i] = post_transfer(1, 0, 0, i % 8 ? SMALL : LARGE, i);
    for (int i = LEN(calls); me < 2 && i--;) finish_call(calls[i]);
    stop();
}

CASE(active_set_other_tags_overtake, REFERENCE_TOO)
{
    start();
    if (me == 0) {
        call_t *first = post_transfer(0, 2, 1, LARGE, 1);
        finish_call(post_transfer(0, 2, 2, LARGE, 2));
        finish_call(first);
    } else if (me == 2) {
        finish_call(post_transfer(0, 2, 2, LARGE, 2));
        finish_call(post_transfer(0, 2, 1, LARGE, 1));
    }
    stop();
}

CASE(active_set_ring_sends_first, REFERENCE_TOO)
{
    start();
    call_t *send = post_transfer(me, (me + 1) % np, 0, LARGE, 0);
    finish_call(post_transfer((me + np - 1) % np, me, 0, LARGE, 0));
    finish_call(send);
    stop();
}

/* Only rank 0 tries, so a refusal that took a number would put it out of step. */
CASE(active_set_is_for_bcast_only, REFERENCE_TOO)
{
    start();
    EACH_TYPE(type, me ? 0 : ALL_TYPES & ~UCC_COLL_TYPE_BCAST) {
        call_t *call = new_call((spec_t){type, SMALL});
        add_active_set(&call->args, 0, 1, 2);
        REFUSED(init_only(call->args, world));
        free_call(call);
    }
    exercise(world, me, np, 0);
    stop();
}
