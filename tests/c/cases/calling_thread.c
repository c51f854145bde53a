/* The calling thread may trap on floating-point exceptions, test their flags, or have little stack. */
#define _GNU_SOURCE
#include "../harness/harness.h"
#include <fenv.h>
#include <pthread.h>

/* Every collective at every size, on integers, so that any floating-point operation is the library's own. */
static void *whole_session(void *prefix)
{
    static const int counts[] = {SMALL, MEDIUM, LARGE};
    start_as(prefix, UCC_THREAD_SINGLE);
    ucc_team_h second = create_team(oob_team(everyone()));
    exercise(second, me, np, 1);
    destroy_team(second);
    for (int i = 0; i < LEN(counts); i++)
        EACH_TYPE(type, prefix ? COMMON_TYPES & ~SCATTERS : ALL_TYPES) run_call((spec_t){type, counts[i]}, world);
    stop();
    return NULL;
}

/* Under an MPI's prefix UCX is set up in another way. */
static void *both_sessions(void *unused)
{
    whole_session(NULL);
    whole_session("OMPI");
    return unused;
}

/* UCX 1.22 hooks every munmap of the process, the program's too, and rounds a number there. */
static int watched(void)
{
    const char *transports = getenv("UCC_TLS");
    return FE_ALL_EXCEPT & ~(transports && strstr(transports, "ucp") ? FE_INEXACT : 0);
}

static void leave_the_environment_alone(void)
{
    fenv_t before = {0}, after = {0};
    setenv("UCC_SUMMARY", "y", 1);
    setenv("UCC_STALL_TIME", "0.7777m", 1);
    int traps = fegetexcept(), rounding = fegetround(), flags = fetestexcept(watched());
    fegetenv(&before);
    both_sessions(NULL);
    fegetenv(&after);
    CHECK(fegetexcept() == traps && fegetround() == rounding && fetestexcept(watched()) == flags);
#ifdef __x86_64__ /* The first two read only the x87 unit. */
    CHECK(!((before.__mxcsr ^ after.__mxcsr) & ~(FE_ALL_EXCEPT & ~watched())));
#endif
}

CASE(floating_point_traps, PLENUM_ONLY("UCX traps inside the reference"))
{
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_UPWARD);
    feenableexcept(watched());
    leave_the_environment_alone();
}

CASE(floating_point_flags, PLENUM_ONLY("UCX raises flags inside the reference"))
{
    feclearexcept(FE_ALL_EXCEPT);
    feraiseexcept(FE_DIVBYZERO);
    leave_the_environment_alone();
}

/* The others query the late rank, read its flight recorder, and report a stall. */
static void *sessions_and_a_stall(void *unused)
{
    both_sessions(NULL);
    setenv("UCC_STALL_TIME", "700ms", 1);
    start();
    if (me == 1) usleep(1300000);
    run_call((spec_t){UCC_COLL_TYPE_ALLREDUCE, SMALL}, world);
    stop();
    return unused;
}

void on_a_small_stack(void *(*work)(void *))
{
    pthread_attr_t small;
    pthread_t caller;
    long least = sysconf(_SC_THREAD_STACK_MIN);
    CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, least > 32 << 10 ? least : 32 << 10));
    CHECK(!pthread_attr_setguardsize(&small, 1 << 20)); /* so that a large frame cannot jump over it */
    CHECK(!pthread_create(&caller, &small, work, NULL) && !pthread_join(caller, NULL));
}

CASE(stack_of_32_kib, PLENUM_ONLY("the reference promises no such limit")) { on_a_small_stack(sessions_and_a_stall); }
