/* Timings of one-sided operations on two ranks. Rank 1 is the origin; in the passive cases rank 0
 * waits in the broadcast that ends a batch. The window's contents are checked at the end. */
#include "timing.h"

enum { SCATTERED = 256 };

static MPI_Win window;
static uint64_t *exposed, *local, values[SCATTERED];
static long count;

static void clear(void) {
    expect(ranks == 2, "number of ranks");
    count = size / 8;
    local = touched(size);
    for (long i = 0; i < count; i++) local[i] = 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    memset(exposed, 0, size * SCATTERED);
    MPI_Win_unlock(rank, window);
    MPI_Barrier(side);
}

static void allocated(void) {
    MPI_Win_allocate(size * SCATTERED, 8, MPI_INFO_NULL, world, &exposed, &window);
    clear();
}

static void allocated_and_locked(void) {
    allocated();
    MPI_Win_lock_all(0, window);
}

/* The program's own memory, which a library cannot map into its peers. */
static void created_and_locked(void) {
    exposed = touched(size * SCATTERED);
    MPI_Win_create(exposed, size * SCATTERED, 8, MPI_INFO_NULL, world, &window);
    clear();
    MPI_Win_lock_all(0, window);
}

/* Every step leaves the number of steps so far in the last word of the target's first block. */
static void check_and_free(void) {
    MPI_Barrier(side);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    expect(rank == 1 || exposed[count - 1] == sequence, "window");
    MPI_Win_unlock(rank, window);
    MPI_Win_free(&window);
}

static void unlock_check_and_free(void) {
    MPI_Win_unlock_all(window);
    check_and_free();
}

static void end_fences_check_and_free(void) {
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    check_and_free();
}

static void put_block(void) {
    local[count - 1] = sequence;
    MPI_Put(local, count, MPI_UINT64_T, 0, 0, count, MPI_UINT64_T, window);
}

/* One put of SIZE bytes, with its flush. */
static long put(void) {
    ++sequence;
    if (rank == 0) return 1;
    put_block();
    MPI_Win_flush(0, window);
    return 1;
}

/* One of many small puts to different places, with one flush for all. */
static long puts_then_flush(void) {
    ++sequence;
    for (int i = 0; rank == 1 && i < SCATTERED; i++) {
        values[i] = sequence;
        MPI_Put(&values[i], 1, MPI_UINT64_T, 0, i * 37 % SCATTERED * count + count - 1, 1, MPI_UINT64_T, window);
    }
    if (rank == 1) MPI_Win_flush(0, window);
    return SCATTERED;
}

static long fetch_add(void) {
    uint64_t before;
    ++sequence;
    if (rank == 0) return 1;
    MPI_Fetch_and_op(local, &before, MPI_UINT64_T, 0, count - 1, MPI_SUM, window);
    MPI_Win_flush(0, window);
    expect(before == sequence - 1, "counter");
    return 1;
}

static long accumulate(void) {
    ++sequence;
    if (rank == 0) return 1;
    MPI_Accumulate(local, count, MPI_UINT64_T, 0, 0, count, MPI_UINT64_T, MPI_SUM, window);
    MPI_Win_flush(0, window);
    return 1;
}

/* One put in an exclusive epoch of its own. */
static long lock(void) {
    ++sequence;
    if (rank == 0) return 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    put_block();
    MPI_Win_unlock(0, window);
    return 1;
}

static void allocated_and_fenced(void) {
    allocated();
    MPI_Win_fence(0, window);
}

/* One put, and the fence that completes it. */
static long fence(void) {
    ++sequence;
    if (rank == 1) put_block();
    MPI_Win_fence(0, window);
    return 1;
}

static const struct timing cases[] = {
    {"put", allocated_and_locked, put, unlock_check_and_free},
    {"put-created", created_and_locked, put, unlock_check_and_free},
    {"puts-created", created_and_locked, puts_then_flush, unlock_check_and_free},
    {"fetch-add", allocated_and_locked, fetch_add, unlock_check_and_free},
    {"fetch-add-created", created_and_locked, fetch_add, unlock_check_and_free},
    {"accumulate", allocated_and_locked, accumulate, unlock_check_and_free},
    {"lock", allocated, lock, check_and_free},
    {"fence", allocated_and_fenced, fence, end_fences_check_and_free},
};

int main(int argc, char **argv) { return run_timings(argc, argv, cases, sizeof cases / sizeof *cases); }
