/* Settings as a C caller sees them: read, modify, print. */
#include "../harness/harness.h"

static ucc_context_config_h read_context_config(const char *prefix, const char *file)
{
    ucc_context_config_h config;
    lib = open_lib(prefix, UCC_THREAD_SINGLE);
    OK(ucc_context_config_read(lib, file, &config));
    return config;
}

static void release(ucc_context_config_h config)
{
    ucc_context_config_release(config);
    OK(ucc_finalize(lib));
}

static char printed[1 << 18];

static FILE *printer(void)
{
    memset(printed, 0, sizeof printed);
    return fmemopen(printed, sizeof printed - 1, "w");
}

static bool shows(ucc_context_config_h config, const char *line)
{
    FILE *stream = printer();
    ucc_context_config_print(config, stream, "unused", UCC_CONFIG_PRINT_CONFIG);
    fclose(stream);
    return strstr(printed, line);
}

/* A path to `text` that lasts as long as the process and leaves nothing behind. */
static const char *file_holding(const char *text)
{
    static char path[64];
    FILE *file = tmpfile();
    CHECK(file && fputs(text, file) >= 0 && !fflush(file));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    return path;
}

CASE(config_keys_that_clients_set, REFERENCE_TOO)
{
    ucc_lib_config_h lib_config;
    OK(ucc_lib_config_read("OMPI", NULL, &lib_config));
    OK(ucc_lib_config_modify(lib_config, "CLS", "basic"));
    ucc_lib_config_release(lib_config);

    ucc_context_config_h config = read_context_config("OMPI", NULL);
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "4"));
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_PPN", "4"));
    OK(ucc_context_config_modify(config, NULL, "NODE_LOCAL_ID", "1"));
    OK(ucc_context_config_modify(config, NULL, "LOCK_FREE_PROGRESS_Q", "1"));
    OK(ucc_context_config_modify(config, NULL, "TEAM_IDS_POOL_SIZE", "64"));
    OK(ucc_context_config_modify(config, NULL, "THROTTLE_PROGRESS", "10"));
    OK(ucc_context_config_modify(config, "tl/ucp", "TUNE", "allreduce:0-4k:host:[2-8]:@knomial#bcast:0"));
    release(config);
}

CASE(config_modify_unknown_key, PLENUM_ONLY("it gives UCC_ERR_NO_MESSAGE"))
{
    ucc_lib_config_h lib_config;
    OK(ucc_lib_config_read(NULL, NULL, &lib_config));
    RETURNS(UCC_ERR_NOT_FOUND, ucc_lib_config_modify(lib_config, "NO_SUCH_KEY", "1"));
    ucc_lib_config_release(lib_config);

    ucc_context_config_h config = read_context_config(NULL, NULL);
    RETURNS(UCC_ERR_NOT_FOUND, ucc_context_config_modify(config, NULL, "NO_SUCH_KEY", "1"));
    release(config);
}

CASE(config_modify_rejects, REFERENCE_TOO)
{
    ucc_context_config_h config = read_context_config(NULL, NULL);
    FAILS(ucc_context_config_modify(config, NULL, "NO_SUCH_KEY", "1"));
    RETURNS(UCC_ERR_NOT_FOUND, ucc_context_config_modify(config, "tl/no_such_tl", "TUNE", "0"));
    INVALID(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "many"));
    release(config);
}

CASE(config_prints_library_settings, REFERENCE_TOO)
{
    ucc_lib_config_h config;
    OK(ucc_lib_config_read(NULL, NULL, &config));
    OK(ucc_lib_config_modify(config, "CLS", "hier"));
    FILE *stream = printer();
    ucc_lib_config_print(config, stream, "Our title", UCC_CONFIG_PRINT_CONFIG);
    fclose(stream);
    CHECK(strstr(printed, "UCC_CLS=hier\n") && !strstr(printed, "Our title"));
    size_t bare = strlen(printed);

    stream = printer();
    ucc_lib_config_print(config, stream, "Our title", UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_HEADER | UCC_CONFIG_PRINT_DOC);
    fclose(stream);
    CHECK(strstr(printed, "UCC_CLS=hier\n") && strstr(printed, "Our title") && strlen(printed) > bare + 50);
    ucc_lib_config_release(config);
}

CASE(config_prints_what_was_modified, REFERENCE_TOO)
{
    ucc_context_config_h config = read_context_config(NULL, NULL);
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "7"));
    CHECK(shows(config, "ESTIMATED_NUM_EPS=7\n"));
    release(config);
}

CASE(config_prefix_beats_plain_name, REFERENCE_TOO)
{
    setenv("UCC_ESTIMATED_NUM_EPS", "5", 1);
    setenv("UCC_ESTIMATED_NUM_PPN", "3", 1);
    setenv("TORCH_UCC_ESTIMATED_NUM_EPS", "6", 1);
    setenv("OMPI_UCC_ESTIMATED_NUM_PPN", "9", 1);
    ucc_context_config_h config = read_context_config("TORCH", NULL);
    CHECK(shows(config, "ESTIMATED_NUM_EPS=6\n") && shows(config, "ESTIMATED_NUM_PPN=3\n"));
    release(config);
}

CASE(config_file_yields_to_environment, REFERENCE_TOO)
{
    setenv("UCC_CONFIG_FILE", file_holding("# a site's file\nUCC_ESTIMATED_NUM_EPS=11\nUCC_ESTIMATED_NUM_PPN=12\n"), 1);
    setenv("UCC_ESTIMATED_NUM_PPN", "13", 1);
    ucc_context_config_h config = read_context_config(NULL, NULL);
    CHECK(shows(config, "ESTIMATED_NUM_EPS=11\n") && shows(config, "ESTIMATED_NUM_PPN=13\n"));
    release(config);
}

CASE(config_from_a_named_file, PLENUM_ONLY("it is not implemented there"))
{
    ucc_lib_config_h lib_config;
    OK(ucc_lib_config_read(NULL, file_holding("UCC_CLS=hier\n"), &lib_config));
    FILE *stream = printer();
    ucc_lib_config_print(lib_config, stream, "unused", UCC_CONFIG_PRINT_CONFIG);
    fclose(stream);
    CHECK(strstr(printed, "UCC_CLS=hier\n"));
    ucc_lib_config_release(lib_config);
    FAILS(ucc_lib_config_read(NULL, "/no/such/ucc.conf", &lib_config));

    ucc_context_config_h config = read_context_config(NULL, file_holding("UCC_ESTIMATED_NUM_EPS=11\n"));
    CHECK(shows(config, "ESTIMATED_NUM_EPS=11\n"));
    release(config);
}

CASE(site_settings_break_no_job, REFERENCE_TOO)
{
    setenv("UCC_CONFIG_FILE", file_holding("UCC_TL_UCP_BARRIER_KN_RADIX=2\n[team_size=2-8]\nUCC_TL_UCP_TUNE=bcast:@knomial\n"), 1);
    setenv("UCC_CLS", "basic", 1);
    setenv("UCC_TL_UCP_ALLREDUCE_KN_RADIX", "2", 1);
    setenv("UCC_TL_UCP_TUNE", "allreduce:0-4k:@knomial#allreduce:4k-inf:@sra_knomial", 1);
    setenv("UCC_TL_SHARP_DEVICES", "mlx5_0", 1);
    setenv("UCC_NO_SUCH_SETTING", "1", 1);
    start();
    exercise(world, me, np, 1);
    stop();
}
