/* Windows, where rank 0 counts rank 1 as lost although it still runs on the same host. */
#include <sys/resource.h>
#include <unistd.h>

#include "cases.h"

enum { LANES = 8 };
/* In a threaded job each has its own lane, whose rings are mapped at their first use. */
static MPI_Comm unused[LANES];
static MPI_Win window;

static void prepare(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int lane = 0; lane < LANES; lane++) MPI_Comm_dup(WORLD, &unused[lane]);
}

static void lose_rank_1(void) {
    struct rlimit usual, tight;
    int lane = 0;
    getrlimit(RLIMIT_AS, &usual), tight = usual, tight.rlim_cur = 0;
    setrlimit(RLIMIT_AS, &tight);
    while (lane < LANES && MPI_Send(NULL, 0, MPI_BYTE, 1, 0, unused[lane]) == MPI_SUCCESS) lane++;
    setrlimit(RLIMIT_AS, &usual);
    CHECK(lane < LANES);
}

static void a_failed_free_waits_for_the_put_of_a_living_rank(int _) {
    enum { LENGTH = 128 << 20, STEP = 1 << 16 };
    volatile char *memory = calloc(LENGTH, 1);
    prepare();
    if (rank == 1) memset((char *)memory, 1, LENGTH);
    MPI_Win_create((char *)memory, LENGTH, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    if (rank == 1) {
        /* A target that has gone to sleep is not asked to help. */
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window), usleep(100000);
        MPI_Put((char *)memory, LENGTH, MPI_BYTE, 0, 0, LENGTH, MPI_BYTE, window), MPI_Win_unlock(0, window);
        return;
    }
    while (!memory[STEP]) continue;
    lose_rank_1();
    CHECK(class_of(MPI_Win_free(&window)) == MPI_ERR_PROC_ABORTED);
    for (int at = LENGTH - 1; at > 0; at -= STEP) memory[at] = 2;
    usleep(300000);
    for (int at = LENGTH - 1; at > 0; at -= STEP) CHECK(memory[at] == 2);
}

/* Ranks 0 and 1 each add one to a count of rank 2's. Rank 1 locks first, and may finalize instead. */
static void add_under_a_lock(int finalizes) {
    int *memory, count;
    prepare();
    MPI_Win_allocate(sizeof count, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    *memory = 0;
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    MPI_Barrier(WORLD);
    if (rank == 2) {
        for (int from = 0; from < 2; from++) MPI_Recv(NULL, 0, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(*memory == 2 - finalizes);
        return;
    }
    if (rank == 0) lose_rank_1(), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    MPI_Get(&count, 1, MPI_INT, 2, 0, 1, MPI_INT, window), MPI_Win_flush(2, window);
    if (rank == 1) usleep(500000);
    if (rank == 1 && finalizes) exit(MPI_Finalize());
    count++;
    MPI_Put(&count, 1, MPI_INT, 2, 0, 1, MPI_INT, window), MPI_Win_unlock(2, window);
    MPI_Send(NULL, 0, MPI_BYTE, 2, 0, WORLD);
}

static void nobody_takes_the_lock_of_a_living_rank(int _) { add_under_a_lock(0); }
static void finalizing_ends_the_lock_of_a_living_rank(int _) { add_under_a_lock(1); }

static const struct test_case cases[] = {
    THREADED_CASE(a_failed_free_waits_for_the_put_of_a_living_rank, 2),
    THREADED_CASE(nobody_takes_the_lock_of_a_living_rank, 3),
    THREADED_CASE(finalizing_ends_the_lock_of_a_living_rank, 3),
};
RUN_CASES(cases)
