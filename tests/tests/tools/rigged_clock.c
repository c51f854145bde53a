/* A preload under which time passes only when a call is traced, by as much as the table below gives that call. So what
 * `tune` measures does not depend on the machine. Run it with UCC_COLL_TRACE=debug, at which all ranks trace. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const struct { const char *collective, *algorithm; long least, most, microseconds; } rigged[] = {
    {"allreduce", "ring", 16, 256, 50},
    {"allreduce", "knomial", 0, 256, 97},  /* too small a gain, and beaten by ring */
    {"bcast", "double_tree", 128, 128, 50}, /* wins at this size, */
    {"bcast", "double_tree", 256, 256, 400}, /* but loses more within the range that it stands for */
};
enum { USUAL = 100 };

static long microseconds;

static long time_of(const char *collective, const char *algorithm, long bytes)
{
    for (size_t i = 0; i < sizeof rigged / sizeof *rigged; i++)
        if (!strcmp(collective, rigged[i].collective) && !strcmp(algorithm, rigged[i].algorithm) &&
            rigged[i].least <= bytes && bytes <= rigged[i].most)
            return rigged[i].microseconds;
    return USUAL;
}

ssize_t write(int file, const void *text, size_t length)
{
    char line[256], collective[32], algorithm[32];
    long bytes;
    snprintf(line, sizeof line, "%.*s", (int)length, (const char *)text);
    const char *trace = strstr(line, " TRACE ");
    if (!trace) return syscall(SYS_write, file, text, length);
    /* Only an init's line starts with the collective. */
    if (sscanf(trace, " TRACE %31s bytes=%ld transport=%*s algorithm=%31s", collective, &bytes, algorithm) == 3)
        microseconds += time_of(collective, algorithm, bytes);
    return length;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC) return syscall(SYS_clock_gettime, clock, time);
    *time = (struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000};
    return 0;
}
