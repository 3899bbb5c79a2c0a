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

/* Rank 1 holds rank 2's lock until rank 0 has been refused, which rank 2 tells it. Then it unlocks or finalizes. */
static void ask_for_its_lock(int finalizes) {
    int *memory, code;
    prepare();
    MPI_Win_allocate(sizeof *memory, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        lose_rank_1();
        CHECK(class_of(MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, window)) == MPI_ERR_PROC_ABORTED);
        CHECK(class_of(MPI_Win_lock_all(0, window)) == MPI_ERR_PROC_ABORTED);
        MPI_Send(NULL, 0, MPI_BYTE, 2, 0, WORLD);
        while ((code = MPI_Win_lock_all(0, window))) CHECK(class_of(code) == MPI_ERR_PROC_ABORTED);
        MPI_Win_unlock_all(window), MPI_Send(NULL, 0, MPI_BYTE, 2, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_BYTE, 2, 0, WORLD, MPI_STATUS_IGNORE);
        if (finalizes) exit(MPI_Finalize());
        MPI_Win_unlock(2, window);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE), MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        /* The refused calls have left no claim. */
        CHECK(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window) && !MPI_Win_unlock(2, window));
    }
}

static void nobody_takes_or_waits_for_the_lock_of_a_living_rank(int _) { ask_for_its_lock(0); }
static void finalizing_ends_the_lock_of_a_living_rank(int _) { ask_for_its_lock(1); }

static const struct test_case cases[] = {
    THREADED_CASE(a_failed_free_waits_for_the_put_of_a_living_rank, 2),
    THREADED_CASE(nobody_takes_or_waits_for_the_lock_of_a_living_rank, 3),
    THREADED_CASE(finalizing_ends_the_lock_of_a_living_rank, 3),
};
RUN_CASES(cases)
