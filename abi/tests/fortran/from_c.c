/* The C half of the Fortran tests. */
#include <mpi.h>
#include <stdio.h>

void fail_(int *line) {
    printf("FAIL on line %d\n", *line), fflush(stdout);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* C sees an attribute that Fortran has set as a pointer to it. */
MPI_Aint attribute_in_c_(MPI_Fint *comm, int *key) {
    MPI_Aint *value;
    int found;
    MPI_Comm_get_attr(MPI_Comm_f2c(*comm), *key, &value, &found);
    return found ? *value : 0;
}

/* Completes a request, and gives the status to Fortran. */
void wait_in_c_(MPI_Fint *request, MPI_Fint *status) {
    MPI_Request in_c = MPI_Request_f2c(*request);
    MPI_Status given;
    MPI_Wait(&in_c, &given);
    *request = MPI_Request_c2f(in_c);
    MPI_Status_c2f(&given, status);
}

int is_ignored_in_c_(void *status) { return status == MPI_F_STATUS_IGNORE || status == MPI_F08_STATUS_IGNORE; }
