/* Starts the library, then prints whether the process is privileged and which files it has mapped. */
#include <stdio.h>
#include <sys/auxv.h>
#include <ucc/api/ucc.h>

int main(void)
{
    ucc_lib_params_t params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_SINGLE};
    ucc_lib_config_h config;
    ucc_lib_h lib;
    if (ucc_lib_config_read(NULL, NULL, &config) != UCC_OK || ucc_init(&params, config, &lib) != UCC_OK)
        return 1;
    ucc_lib_config_release(config);

    printf("privileged: %lu\n", getauxval(AT_SECURE));
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; maps && fgets(line, sizeof line, maps);)
        fputs(line, stdout);
    return !maps || ucc_finalize(lib) != UCC_OK;
}
