/* PETSc names these extensions of MPICH, and calls them only for data on a GPU. Intel MPI lacks them,
 * and could not load PETSc without these definitions. */
#include <stdlib.h>

void MPIX_Isend_enqueue(void) { abort(); }
void MPIX_Irecv_enqueue(void) { abort(); }
void MPIX_Waitall_enqueue(void) { abort(); }
