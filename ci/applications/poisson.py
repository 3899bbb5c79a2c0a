"""Solves a 2-D Laplacian with a known solution, with the solver that PETSC_OPTIONS names."""

from petsc4py import PETSc  # type: ignore[import-not-found]

SIDE = 24
matrix = PETSc.Mat().createAIJ([SIDE * SIDE] * 2, nnz=(5, 5))
for row in range(*matrix.getOwnershipRange()):
    y, x = divmod(row, SIDE)
    matrix[row, row] = 4
    for near_y, near_x in (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1):
        if 0 <= near_y < SIDE and 0 <= near_x < SIDE:
            matrix[row, near_y * SIDE + near_x] = -1
matrix.assemble()
known, right_side = matrix.createVecs()
known.set(1)
matrix.mult(known, right_side)

solver, solution = PETSc.KSP().create(), known.duplicate()
solver.setOperators(matrix)
solver.setTolerances(rtol=1e-10)
solver.setFromOptions()
solver.solve(right_side, solution)
PETSc.Sys.Print("RESULT", solver.getPC().getType(), (solution - known).norm() < 1e-6)
