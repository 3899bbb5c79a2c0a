/* Timings of collectives. SIZE is the bytes of one rank's block. */
#include "timing.h"

static double *out, *in;
static long count;
static MPI_Comm ring;

/* Only the last value of each block changes and is checked, so that checking takes no time. */
static double *last_of(double *blocks, int block) { return &blocks[(block + 1) * count - 1]; }

static void buffers(void) {
    count = size / 8;
    out = touched(size * ranks);
    in = touched(size * ranks);
}

static long allreduce(void) {
    *last_of(out, 0) = ++sequence;
    MPI_Allreduce(out, in, count, MPI_DOUBLE, MPI_SUM, world);
    expect(*last_of(in, 0) == (double)sequence * ranks, "sum");
    return 1;
}

/* A site's library may be older than MPI 4.0. Open MPI 5 has the call, but gives its version as 3.1. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define HAS_PERSISTENT_COLLECTIVES
static MPI_Request persistent;

static void prepare_allreduce(void) {
    buffers();
    MPI_Allreduce_init(out, in, count, MPI_DOUBLE, MPI_SUM, world, MPI_INFO_NULL, &persistent);
}

static long restart_allreduce(void) {
    *last_of(out, 0) = ++sequence;
    MPI_Start(&persistent);
    MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    expect(*last_of(in, 0) == (double)sequence * ranks, "sum");
    return 1;
}

static void free_allreduce(void) { MPI_Request_free(&persistent); }
#endif

/* The root changes with every call, so that no rank runs ahead. */
static long scatter(void) {
    int root = ++sequence % ranks;
    for (int to = 0; rank == root && to < ranks; to++) *last_of(out, to) = sequence + to;
    MPI_Scatter(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, root, world);
    expect(*last_of(in, 0) == sequence + rank, "block");
    return 1;
}

static long allgather(void) {
    *last_of(out, 0) = ++sequence + rank;
    MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, world);
    for (int from = 0; from < ranks; from++) expect(*last_of(in, from) == sequence + from, "block");
    return 1;
}

static long alltoall(void) {
    ++sequence;
    for (int to = 0; to < ranks; to++) *last_of(out, to) = sequence + rank * ranks + to;
    MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, world);
    for (int from = 0; from < ranks; from++) expect(*last_of(in, from) == sequence + from * ranks + rank, "block");
    return 1;
}

static void make_ring(void) {
    buffers();
    MPI_Cart_create(world, 1, &ranks, (int[]){1}, 0, &ring);
}

/* One exchange with both neighbours on a ring. */
static long halo(void) {
    *last_of(out, 0) = *last_of(out, 1) = ++sequence;
    MPI_Neighbor_alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, ring);
    expect(*last_of(in, 0) == sequence && *last_of(in, 1) == sequence, "block");
    return 1;
}

static void free_ring(void) { MPI_Comm_free(&ring); }

/* What a library does on entry: duplicates the communicator, uses it once and frees it. */
static long duplicate(void) {
    MPI_Comm copy;
    int one = 1, sum;
    MPI_Comm_dup(world, &copy);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, copy);
    MPI_Comm_free(&copy);
    expect(sum == ranks, "sum");
    return 1;
}

static const struct timing cases[] = {
    {"allreduce", buffers, allreduce},
#ifdef HAS_PERSISTENT_COLLECTIVES
    {"allreduce-init", prepare_allreduce, restart_allreduce, free_allreduce},
#endif
    {"scatter", buffers, scatter},
    {"allgather", buffers, allgather},
    {"alltoall", buffers, alltoall},
    {"halo", make_ring, halo, free_ring},
    {"duplicate", buffers, duplicate},
};

int main(int argc, char **argv) { return run_timings(argc, argv, cases, sizeof cases / sizeof *cases); }
