/* The smallest program that needs both the headers and the library. */
#include <ucc/api/ucc.h>

int main(void)
{
    return puts(ucc_get_version_string()) < 0;
}
