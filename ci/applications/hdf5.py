"""Each rank writes its row of one HDF5 dataset, and rank 0 reads the file back without MPI."""

import sys
from contextlib import nullcontext

import h5py  # type: ignore[import-not-found]
import numpy  # type: ignore[import-not-found]
from mpi4py import MPI  # type: ignore[import-not-found]

world = MPI.COMM_WORLD
expected = numpy.arange(1000 * world.size).reshape(world.size, 1000)
with h5py.File("rows.h5", "w", driver="mpio", comm=world) as file:
    rows = file.create_dataset("rows", expected.shape, "f8")
    with rows.collective if sys.argv[1] == "collective" else nullcontext():
        rows[world.rank] = expected[world.rank]
world.Barrier()
if world.rank == 0:
    with h5py.File("rows.h5") as file:
        print("RESULT", numpy.array_equal(file["rows"], expected))
