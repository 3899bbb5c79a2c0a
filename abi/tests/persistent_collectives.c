/* Persistent collectives among other requests. */
#include "cases.h"

enum { RANKS = 3, LONG = 50000 };
#define NO_HINTS MPI_INFO_NULL

static MPI_Request requests[4];
static int own, sum, in[LONG], out[LONG];

static void short_and_long_ones_restart(int _) {
    MPI_Allreduce_init(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, NO_HINTS, &requests[0]);
    MPI_Allreduce_init_c(out, in, LONG, MPI_INT, MPI_SUM, WORLD, NO_HINTS, &requests[1]);
    for (int run = 0; run < 20; run++) {
        own = out[0] = out[LONG - 1] = run + rank;
        for (int i = 0; i < 2; i++) MPI_Start(&requests[i]), MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(sum == 3 * run + 3 && in[0] == sum && in[LONG - 1] == sum);
    }
    CHECK(!MPI_Request_free(&requests[0]) && !MPI_Request_free(&requests[1]));
}

static void ranks_start_them_in_any_order_among_messages(int _) {
    int value, received, done, indices[4];
    MPI_Scan_init(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, NO_HINTS, &requests[rank]);
    MPI_Bcast_init(&value, 1, MPI_INT, 1, WORLD, NO_HINTS, &requests[(rank + 1) % 3]);
    MPI_Recv_init(&received, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, &requests[(rank + 2) % 3]);
    MPI_Send_init(&own, 1, MPI_INT, (rank + 1) % 3, 0, WORLD, &requests[3]);
    for (int run = 1; run < 10; run++) {
        own = run, value = rank * run;
        MPI_Startall(4, requests), MPI_Barrier(WORLD);
        for (int left = 4; left > 0; left -= done) MPI_Waitsome(4, requests, &done, indices, MPI_STATUSES_IGNORE);
        CHECK(sum == run * (rank + 1) && value == run && received == run);
    }
    MPI_Waitsome(4, requests, &done, indices, MPI_STATUSES_IGNORE);
    CHECK(done == MPI_UNDEFINED);
}

/* Rank 1's result needs rank 0 to take further steps, while that waits for a message. */
static void one_advances_during_another_call(int _) {
    MPI_Allreduce_init(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, NO_HINTS, &requests[0]);
    for (int run = 0; run < 3; run++) {
        MPI_Start(&requests[0]);
        if (rank == 0) MPI_Recv(&own, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(&sum, 1, MPI_INT, 0, 0, WORLD);
        CHECK(sum == 3 && (rank || own == 3));
    }
}

static void a_failed_one_becomes_inactive_and_fails_again(int _) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Bcast_init(in, 1, MPI_INT, RANKS, WORLD, NO_HINTS, &requests[0])) == MPI_ERR_ROOT);
    MPI_Allreduce_init(out, in, rank ? 1 : LONG, MPI_INT, MPI_SUM, WORLD, NO_HINTS, &requests[0]);
    for (int run = 0; run < 3; run++) {
        CHECK(!MPI_Start(&requests[0]) && class_of(MPI_Start(&requests[0])) == MPI_ERR_REQUEST);
        CHECK(class_of(MPI_Wait(&requests[0], MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
        CHECK(requests[0] != MPI_REQUEST_NULL && !MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    }
}

static void keep_left(void *left, void *right, int *count, MPI_Datatype *type) { memcpy(right, left, 8 * *count); }

static void one_outlives_its_arguments(int _) {
    MPI_Comm comm;
    MPI_Op op;
    MPI_Datatype pair;
    MPI_Comm_dup(WORLD, &comm), MPI_Op_create(keep_left, 0, &op), MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Allreduce_init(MPI_IN_PLACE, in, 1, pair, op, comm, NO_HINTS, &requests[0]);
    MPI_Comm_free(&comm), MPI_Op_free(&op), MPI_Type_free(&pair);
    for (int run = 0; run < 3; run++) {
        in[0] = rank, in[1] = rank + run, MPI_Start(&requests[0]), MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        CHECK(in[0] == 0 && in[1] == run);
    }
}

static const struct test_case cases[] = {
    CASE(short_and_long_ones_restart, RANKS),
    CASE(ranks_start_them_in_any_order_among_messages, RANKS),
    CASE(one_advances_during_another_call, RANKS),
    CASE(a_failed_one_becomes_inactive_and_fails_again, RANKS),
    CASE(one_outlives_its_arguments, RANKS),
};
RUN_CASES(cases)
