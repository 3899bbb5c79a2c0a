/* Which libraries Swath brings into a process. */
#define OWN_START
#include "cases.h"

static int is_mapped(const char *name) {
    char line[4096];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}

static void a_job_on_one_host_loads_no_network_library(int unused) {
    unsetenv("SWATH_TRANSPORT");
    start_world(MPI_THREAD_SINGLE), MPI_Barrier(WORLD);
    CHECK(is_mapped("/libmpi"));
    CHECK(!is_mapped("/libibverbs") && !is_mapped("/librdmacm") && !is_mapped("/libfabric"));
    MPI_Finalize();
}

static const struct test_case cases[] = {
    CASE(a_job_on_one_host_loads_no_network_library, 2),
};
RUN_CASES(cases)
