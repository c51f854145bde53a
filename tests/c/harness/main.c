/* Picks a case, forks its ranks and watches them. */
#define _GNU_SOURCE
#include "harness.h"
#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

enum { MAX_CASES = 256, WATCHDOG_SECONDS = 60 };

int me, np = MIN_RANKS;
_Thread_local char step[200];

static struct { const char *name, *verdict; void (*run)(void); } cases[MAX_CASES];
static int n_cases;

void add_case(const char *name, const char *verdict, void (*run)(void))
{
    CHECK(n_cases < MAX_CASES);
    cases[n_cases].name = name;
    cases[n_cases].verdict = verdict;
    cases[n_cases++].run = run;
}

void fail(const char *file, int line, const char *format, ...)
{
    char why[400];
    va_list rest;
    va_start(rest, format);
    vsnprintf(why, sizeof why, format, rest);
    va_end(rest);
    dprintf(2, "rank %d: FAILED at %s:%d: %s [%s]\n", me, basename(file), line, why, step);
    _exit(1);
}

void check_status(ucc_status_t want, ucc_status_t got, const char *call, const char *file, int line)
{
    if (got != want) fail(file, line, "%s gave %d (%s), not %d", call, got, ucc_status_string(got), want);
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void on_watchdog(int number)
{
    dprintf(2, "rank %d: HANG [%s]\n", me, step);
    sleep(1); /* the others say where they are too */
    _exit(128 + number);
}

static void run_rank(void (*run)(void))
{
    const char *limit = getenv("STRESS_WATCHDOG");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGALRM, on_watchdog);
    alarm(limit ? atoi(limit) : WATCHDOG_SECONDS);
    run();
    exit(0);
}

/* Returning ends the ranks that are left, by their parent-death signal. */
static bool all_ranks_pass(void)
{
    for (int done = 0, how; done < np; done++) {
        CHECK(wait(&how) > 0);
        if (WIFSIGNALED(how)) dprintf(2, "a rank died: %s\n", strsignal(WTERMSIG(how)));
        if (how) return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    int chosen = 0;
    if (!strcmp(name, "--list")) {
        for (int i = 0; i < n_cases; i++) printf("%s\t%s\n", cases[i].name, cases[i].verdict);
        return 0;
    }
    while (chosen < n_cases && strcmp(cases[chosen].name, name)) chosen++;
    if (argc > 2) np = atoi(argv[2]);
    if (chosen == n_cases || np < MIN_RANKS || np > MAX_RANKS) {
        fprintf(stderr, "usage: %s --list | CASE [RANKS %d..%d]\n", argv[0], MIN_RANKS, MAX_RANKS);
        return 2;
    }

    Dl_info library;
    CHECK(dladdr(dlsym(RTLD_NEXT, "ucc_init_version"), &library));
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("library: %s\n", library.dli_fname);

    map_shared_memory();
    for (me = 0; me < np; me++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (!child) run_rank(cases[chosen].run);
    }
    bool passed = all_ranks_pass();
    printf("%s: %s\n", name, passed ? "ok" : "FAIL");
    return !passed;
}
