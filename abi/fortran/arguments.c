/* The special addresses, arrays of handles, and the memory of a call. */
#include "glue.h"

#include <stdio.h>
#include <stdlib.h>

/* The blocks of mpif.h, and the variables of mpi_f08. */
extern struct { int bottom, in_place, status[MPI_F_STATUS_SIZE]; } mpipriv1_;
extern struct { int statuses[MPI_F_STATUS_SIZE], errcodes; } mpipriv2_;
extern int mpifcmb5_, mpifcmb9_, mpifcmba_;
extern int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE, MPIR_F08_MPI_STATUS_IGNORE_OBJ[], MPIR_F08_MPI_STATUSES_IGNORE_OBJ[];
extern int swath_f08_buffer_automatic, swath_f08_unweighted, swath_f08_weights_empty, swath_f08_errcodes_ignore;

__attribute__((constructor)) static void tell_c(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_.status;
    MPI_F_STATUSES_IGNORE = mpipriv2_.statuses;
}

void *buffer_in_c(void *buffer) {
    if (buffer == &mpipriv1_.bottom || buffer == &MPIR_F08_MPI_BOTTOM) return MPI_BOTTOM;
    if (buffer == &mpipriv1_.in_place || buffer == &MPIR_F08_MPI_IN_PLACE) return MPI_IN_PLACE;
    return buffer == &mpifcmba_ || buffer == &swath_f08_buffer_automatic ? MPI_BUFFER_AUTOMATIC : buffer;
}

void give_buffer(void **out, void *buffer) { *out = buffer == MPI_BUFFER_AUTOMATIC ? &swath_f08_buffer_automatic : buffer; }

/* In both ABIs, MPI_STATUS_IGNORE and MPI_STATUSES_IGNORE are equal. */
MPI_Status *status_in_c(int *status) {
    bool is_ignored = status == mpipriv1_.status || status == mpipriv2_.statuses ||
                      status == MPIR_F08_MPI_STATUS_IGNORE_OBJ || status == MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
    return is_ignored ? MPI_STATUS_IGNORE : (MPI_Status *)status;
}

int *weights_in_c(int *weights) {
    if (weights == &mpifcmb5_ || weights == &swath_f08_unweighted) return MPI_UNWEIGHTED;
    return weights == &mpifcmb9_ || weights == &swath_f08_weights_empty ? MPI_WEIGHTS_EMPTY : weights;
}

int *errcodes_in_c(int *errcodes) {
    return errcodes == &mpipriv2_.errcodes || errcodes == &swath_f08_errcodes_ignore ? MPI_ERRCODES_IGNORE : errcodes;
}

struct allocation {
    struct allocation *next;
    max_align_t data[];
};

/* Ends the job if there is no memory, as Fortran's own temporaries do. */
void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (memory) return memory;
    fprintf(stderr, "swath: no memory for %zu bytes of a Fortran argument\n", bytes);
    exit(PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM));
}

void *allocate_for(struct call *call, size_t bytes) {
    struct allocation *new = allocate(sizeof *new + bytes);
    new->next = call->allocations, call->allocations = new;
    return new->data;
}

void end_call(struct call *call) {
    if (call->copies) end_copies(call);
    while (call->type_count) PMPI_Type_free(&call->types[--call->type_count]);
    for (struct allocation *next, *it = call->allocations; it; it = next) next = it->next, free(it);
}

void *widen(struct call *call, const int *handles, long count) {
    uintptr_t *wide = allocate_for(call, (count > 0 ? count : 0) * sizeof *wide);
    for (long i = 0; i < count; i++) wide[i] = (unsigned)handles[i];
    return wide;
}

void narrow(int *handles, const void *wide, long count) {
    for (long i = 0; i < count; i++) handles[i] = ((const uintptr_t *)wide)[i];
}

/* These three leave the null communicator for the call itself to report. */

bool is_root(const int *handle, const int *root) {
    MPI_Comm comm = HANDLE(MPI_Comm, *handle);
    int rank;
    return comm != MPI_COMM_NULL && !PMPI_Comm_rank(comm, &rank) && rank == *root;
}

int peers(const int *handle) {
    MPI_Comm comm = HANDLE(MPI_Comm, *handle);
    int is_inter, size = 0;
    if (comm != MPI_COMM_NULL && !PMPI_Comm_test_inter(comm, &is_inter)) (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
    return size;
}

int degree(const int *handle, enum direction direction) {
    MPI_Comm comm = HANDLE(MPI_Comm, *handle);
    int topology, rank, is_weighted, degrees[2] = {0};
    if (comm == MPI_COMM_NULL || PMPI_Topo_test(comm, &topology)) return 0;
    switch (topology) {
    case MPI_CART:
        PMPI_Cartdim_get(comm, degrees);
        return 2 * *degrees;
    case MPI_GRAPH:
        PMPI_Comm_rank(comm, &rank);
        PMPI_Graph_neighbors_count(comm, rank, degrees);
        return *degrees;
    case MPI_DIST_GRAPH:
        PMPI_Dist_graph_neighbors_count(comm, &degrees[INWARD], &degrees[OUTWARD], &is_weighted);
    }
    return degrees[direction];
}
