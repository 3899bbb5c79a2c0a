/* Loads plugin.f90 after MPI has started, on two ranks. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(void) {
    MPI_Init(NULL, NULL);
    int (*count_ranks)(void) = dlsym(dlopen("./plugin.so", RTLD_NOW), "count_ranks_");
    puts(count_ranks() == 2 ? "PASS" : "FAIL");
    return MPI_Finalize();
}
