/* Solves a 2-D Laplacian with a known solution again and again, with the solver that PETSc's options name.
 *
 *   mpiexec -n 2 poisson -side POINTS -solves COUNT [OPTIONS] */
#include <petscksp.h>

static PetscErrorCode make_laplacian(PetscInt side, Mat *matrix) {
    PetscInt first, end, unknowns = side * side;
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, unknowns, unknowns, 5, NULL, 5, NULL, matrix));
    PetscCall(MatGetOwnershipRange(*matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        PetscInt x = row % side, y = row / side;
        /* PETSc leaves out negative columns. */
        PetscInt columns[] = {row, x > 0 ? row - 1 : -1, x < side - 1 ? row + 1 : -1, row - side, y < side - 1 ? row + side : -1};
        PetscCall(MatSetValues(*matrix, 1, &row, 5, columns, (PetscScalar[]){4, -1, -1, -1, -1}, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(*matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(*matrix, MAT_FINAL_ASSEMBLY);
}

static PetscErrorCode time_solves(KSP solver, Vec right_side, Vec solution, PetscInt solves) {
    PetscLogDouble start, end;
    int ranks;
    PetscCallMPI(MPI_Comm_size(PETSC_COMM_WORLD, &ranks));
    PetscCall(KSPSolve(solver, right_side, solution)); /* sets the preconditioner up */
    PetscCall(PetscTime(&start));
    for (PetscInt i = 0; i < solves; i++) PetscCall(KSPSolve(solver, right_side, solution));
    PetscCall(PetscTime(&end));
    return PetscPrintf(PETSC_COMM_WORLD, "Loop time of %g on %d procs for %d solves\n", end - start, ranks, (int)solves);
}

static PetscErrorCode name_library(void) {
    char name[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    PetscCallMPI(MPI_Get_library_version(name, &length));
    return PetscPrintf(PETSC_COMM_WORLD, "MPI version: %s\n", name);
}

int main(int argc, char **argv) {
    PetscInt side = 16, solves = 1;
    PetscReal error;
    Mat matrix;
    Vec solution, right_side;
    KSP solver;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-side", &side, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-solves", &solves, NULL));
    PetscCall(name_library());

    PetscCall(make_laplacian(side, &matrix));
    PetscCall(MatCreateVecs(matrix, &solution, &right_side));
    PetscCall(VecSet(solution, 1));
    PetscCall(MatMult(matrix, solution, right_side));
    PetscCall(VecZeroEntries(solution));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetTolerances(solver, 1e-10, PETSC_DEFAULT, PETSC_DEFAULT, PETSC_DEFAULT));
    PetscCall(KSPSetFromOptions(solver));
    PetscCall(time_solves(solver, right_side, solution, solves));

    PetscCall(VecShift(solution, -1));
    PetscCall(VecNorm(solution, NORM_2, &error));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "RESULT %s\n", error < 1e-6 ? "right" : "wrong"));
    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&solution));
    PetscCall(VecDestroy(&right_side));
    PetscCall(MatDestroy(&matrix));
    return PetscFinalize();
}
