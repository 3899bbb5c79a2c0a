/* New code on top of a PETSc that was built for MPICH. */
#include <petscvec.h>

int main(int argc, char **argv) {
    Vec ones;
    PetscScalar sum;
    int ranks;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    PetscCall(VecCreateMPI(MPI_COMM_WORLD, 10, PETSC_DETERMINE, &ones));
    PetscCall(VecSet(ones, 1));
    PetscCall(VecSum(ones, &sum));
    PetscCall(PetscPrintf(MPI_COMM_WORLD, "RESULT %g a rank\n", sum / ranks));
    PetscCall(VecDestroy(&ones));
    return PetscFinalize();
}
