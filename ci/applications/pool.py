"""Sums numbers in a pool of processes."""

from mpi4py.futures import MPIPoolExecutor  # type: ignore[import-not-found]

if __name__ == "__main__":
    with MPIPoolExecutor(2) as pool:
        print("RESULT", sum(pool.map(abs, range(-50, 0))))
