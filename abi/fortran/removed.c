/* The procedures that MPI 3.0 removed, which old programs still call. Their addresses and extents
 * are default integers. No module has an interface for them. */
#include "glue.h"

#define PROCEDURE(name, ...)                                                  \
    void pmpi_##name##_(__VA_ARGS__);                                         \
    void mpi_##name##_(__VA_ARGS__) __attribute__((alias("pmpi_" #name "_"))); \
    void pmpi_##name##_(__VA_ARGS__)

void pmpi_type_create_hvector_(int *count, int *length, MPI_Aint *stride, int *old, int *new, int *ierror);
void pmpi_type_create_hindexed_(int *count, int *lengths, MPI_Aint *displacements, int *old, int *new, int *ierror);
void pmpi_type_create_struct_(int *count, int *lengths, MPI_Aint *displacements, int *types, int *new, int *ierror);
void pmpi_comm_create_errhandler_(void *function, int *handler, int *ierror);
void pmpi_comm_set_errhandler_(int *comm, int *handler, int *ierror);
void pmpi_comm_get_errhandler_(int *comm, int *handler, int *ierror);

static int give(int *out, MPI_Aint value) {
    *out = value;
    if (*out == value) return MPI_SUCCESS;
    PMPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_VALUE_TOO_LARGE);
    return MPI_ERR_VALUE_TOO_LARGE;
}

static MPI_Aint *addresses(struct call *call, const int *integers, int count) {
    MPI_Aint *wide = allocate_for(call, (count > 0 ? count : 0) * sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = integers[i];
    return wide;
}

/* Few addresses fit, but the differences of their low halves are right. So, as in MPICH, no handler is called. */
PROCEDURE(address, void *location, int *address, int *ierror) {
    MPI_Aint whole = (MPI_Aint)buffer_in_c(location);
    *address = whole;
    *ierror = *address == whole ? MPI_SUCCESS : MPI_ERR_VALUE_TOO_LARGE;
}

/* `starts` times the lower bound, plus `extents` times the extent. */
static int measure(const int *datatype, int *out, int starts, int extents) {
    MPI_Aint start, extent;
    int code = MPI_Type_get_extent(HANDLE(MPI_Datatype, *datatype), &start, &extent);
    return code ? code : give(out, starts * start + extents * extent);
}

PROCEDURE(type_lb, int *datatype, int *bound, int *ierror) { *ierror = measure(datatype, bound, 1, 0); }

PROCEDURE(type_ub, int *datatype, int *bound, int *ierror) { *ierror = measure(datatype, bound, 1, 1); }

PROCEDURE(type_extent, int *datatype, int *extent, int *ierror) { *ierror = measure(datatype, extent, 0, 1); }

PROCEDURE(type_hvector, int *count, int *length, int *stride, int *old, int *new, int *ierror) {
    pmpi_type_create_hvector_(count, length, &(MPI_Aint){*stride}, old, new, ierror);
}

PROCEDURE(type_hindexed, int *count, int *lengths, int *displacements, int *old, int *new, int *ierror) {
    struct call call = {0};
    pmpi_type_create_hindexed_(count, lengths, addresses(&call, displacements, *count), old, new, ierror);
    end_call(&call);
}

PROCEDURE(type_struct, int *count, int *lengths, int *displacements, int *types, int *new, int *ierror) {
    struct call call = {0};
    pmpi_type_create_struct_(count, lengths, addresses(&call, displacements, *count), types, new, ierror);
    end_call(&call);
}

PROCEDURE(errhandler_create, void *function, int *handler, int *ierror) { pmpi_comm_create_errhandler_(function, handler, ierror); }

PROCEDURE(errhandler_set, int *comm, int *handler, int *ierror) { pmpi_comm_set_errhandler_(comm, handler, ierror); }

PROCEDURE(errhandler_get, int *comm, int *handler, int *ierror) { pmpi_comm_get_errhandler_(comm, handler, ierror); }
