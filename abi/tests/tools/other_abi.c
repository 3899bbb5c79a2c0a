/* Passes the number that is its argument as a communicator, and prints the error. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    char text[MPI_MAX_ERROR_STRING];
    int size, length;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Error_string(MPI_Comm_size((MPI_Comm)strtol(argv[1], NULL, 0), &size), text, &length);
    puts(text);
    return MPI_Finalize();
}
