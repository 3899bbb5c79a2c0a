/* Partitioned messages. */
#include "cases.h"
#include <pthread.h>

#define NO_HINTS MPI_INFO_NULL
#define IGNORE MPI_STATUS_IGNORE

static MPI_Request request;
static int *data;

/* Rank 0 sends `total` numbers to the last rank. */
static void prepare(int total, int sent_parts, int received_parts) {
    data = calloc(total + 1, sizeof *data);
    if (rank == 0) MPI_Psend_init(data, sent_parts, total / sent_parts, MPI_INT, 1, 7, WORLD, NO_HINTS, &request);
    else MPI_Precv_init(data, received_parts, total / received_parts, MPI_INT, 0, 7, WORLD, NO_HINTS, &request);
}

static void fill(int from, int to, int run) {
    for (int i = from; i < to; i++) data[i] = i + run;
}

static void verify(int from, int to, int run) {
    for (int i = from; i < to; i++) CHECK(data[i] == i + run);
}

static int has_arrived(int partition) {
    int flag;
    CHECK(MPI_Parrived(request, partition, &flag) == MPI_SUCCESS);
    return flag;
}

/* The receiver reads its last third while the sender has only its second half ready. */
static void a_part_leaves_when_it_is_ready(int total) {
    MPI_Status status;
    int count;
    prepare(total, 4, 3);
    for (int run = 1; run < 4; run++) {
        MPI_Start(&request);
        if (rank == 0) {
            fill(total / 2, total, run), MPI_Pready_list(2, (int[]){3, 2}, request);
            MPI_Barrier(WORLD);
            fill(0, total / 2, run), MPI_Pready_range(0, 1, request);
        } else {
            while (!has_arrived(2)) continue;
            verify(total / 3 * 2, total, run);
            CHECK(!has_arrived(1) && !has_arrived(0));
            MPI_Barrier(WORLD);
        }
        MPI_Wait(&request, &status);
        if (rank == 0) continue;
        MPI_Get_count(&status, MPI_INT, &count), verify(0, total, run);
        CHECK(count == total && status.MPI_SOURCE == 0 && status.MPI_TAG == 7 && has_arrived(0) && !data[total]);
    }
    MPI_Request_free(&request);
}

enum { THREADS = 4, PARTS = 64, PART = 100 };
static int current_run;

static void *work(void *thread) {
    for (int part = (long)thread; part < PARTS; part += THREADS) {
        if (rank == 0) fill(part * PART, (part + 1) * PART, current_run), MPI_Pready(part, request);
        if (rank == 0) continue;
        while (!has_arrived(part)) sched_yield();
        verify(part * PART, (part + 1) * PART, current_run);
    }
    return NULL;
}

static void threads_send_and_read_their_own_parts(int unused) {
    pthread_t threads[THREADS];
    prepare(PARTS * PART, PARTS, PARTS);
    for (current_run = 1; current_run < 20; current_run++) {
        MPI_Start(&request);
        for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
        MPI_Wait(&request, IGNORE);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    }
    MPI_Request_free(&request);
}

/* Neither the order of the starts nor a receive with wildcards changes what matches. */
static void requests_match_in_the_order_in_which_they_were_made(int unused) {
    int sent[2][2] = {{1, 2}, {3, 4}}, got[2][4] = {{0}}, other = 0, flag;
    MPI_Request requests[4], wildcard;
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    MPI_Irecv(&other, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wildcard);
    for (int i = 0; i < 2; i++) {
        MPI_Psend_init(sent[i], 2, 1, MPI_INT, (rank + 1) % ranks, 0, WORLD, NO_HINTS, &requests[i]);
        MPI_Precv_init(got[i], 1, 2, spaced, (rank + ranks - 1) % ranks, 0, WORLD, NO_HINTS, &requests[2 + i]);
    }
    MPI_Type_free(&spaced);
    for (int i = 1; i >= 0; i--) MPI_Start(&requests[i]), MPI_Pready_range(0, 1, requests[i]);
    MPI_Startall(2, requests + 2), MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    CHECK(!memcmp(got, (int[]){1, 0, 2, 0, 3, 0, 4, 0}, sizeof got));
    MPI_Test(&wildcard, &flag, IGNORE);
    CHECK(!flag);
    MPI_Cancel(&wildcard), MPI_Wait(&wildcard, IGNORE);
    for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);
}

static void a_test_does_not_give_up_on_this_rank(int unused) {
    int sent = 5, got = 0, flag = 0;
    MPI_Request send;
    MPI_Psend_init(&sent, 1, 1, MPI_INT, 0, 0, WORLD, NO_HINTS, &send);
    MPI_Precv_init(&got, 1, 1, MPI_INT, 0, 0, WORLD, NO_HINTS, &request);
    MPI_Start(&request), MPI_Start(&send);
    for (double until = MPI_Wtime() + 0.3; MPI_Wtime() < until && !flag;) MPI_Test(&request, &flag, IGNORE);
    CHECK(!flag);
    MPI_Pready(0, send), MPI_Wait(&request, IGNORE), MPI_Wait(&send, IGNORE);
    CHECK(got == 5);
}

static void the_null_rank_and_no_partitions_complete_at_once(int unused) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    int value = 1;
    MPI_Precv_init(&value, 1, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, NO_HINTS, &requests[0]);
    MPI_Psend_init(&value, 1, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, NO_HINTS, &requests[1]);
    MPI_Precv_init(NULL, 0, 1, MPI_INT, 0, 0, WORLD, NO_HINTS, &requests[2]);
    MPI_Psend_init(NULL, 0, 1, MPI_INT, 0, 0, WORLD, NO_HINTS, &requests[3]);
    MPI_Startall(4, requests), MPI_Pready(0, requests[1]), MPI_Waitall(4, requests, statuses);
    CHECK(statuses[0].MPI_SOURCE == MPI_PROC_NULL && statuses[2].MPI_SOURCE == 0 && value == 1);
    request = MPI_REQUEST_NULL;
    CHECK(has_arrived(0));
}

static void too_long_a_message_is_truncated_in_every_run(int unused) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    prepare(rank == 0 ? 12 : 4, 4, 2);
    for (int run = 1; run < 3; run++) {
        MPI_Start(&request);
        if (rank == 0) fill(0, 12, run), MPI_Pready_range(0, 3, request);
        CHECK(MPI_Wait(&request, IGNORE) == (rank == 0 ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
        if (rank == 1) verify(0, 4, run), CHECK(data[4] == 0);
    }
}

static void bad_input_raises_its_class(int unused) {
    int values[2], flag;
    MPI_Request send, plain;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK(MPI_Psend_init(values, -1, 1, MPI_INT, 0, 0, comm, NO_HINTS, &send) == MPI_ERR_ARG);
    CHECK(MPI_Psend_init(values, 2, -1, MPI_INT, 0, 0, comm, NO_HINTS, &send) == MPI_ERR_COUNT);
    CHECK(MPI_Psend_init(values, 1 << 30, 0, MPI_INT, 0, 0, comm, NO_HINTS, &send) == MPI_ERR_NO_MEM);
    CHECK(MPI_Precv_init(values, 2, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, NO_HINTS, &send) == MPI_ERR_RANK);
    CHECK(MPI_Precv_init(values, 2, 1, MPI_INT, 0, MPI_ANY_TAG, comm, NO_HINTS, &send) == MPI_ERR_TAG);
    MPI_Psend_init(values, 2, 1, MPI_INT, MPI_PROC_NULL, 0, comm, NO_HINTS, &send);
    MPI_Send_init(values, 2, MPI_INT, 0, 0, comm, &plain);
    CHECK(MPI_Pready(0, send) == MPI_ERR_REQUEST && MPI_Pready(0, plain) == MPI_ERR_REQUEST);
    MPI_Start(&send);
    CHECK(MPI_Pready_range(0, 2, send) == MPI_ERR_ARG && MPI_Parrived(send, 0, &flag) == MPI_ERR_REQUEST);
    CHECK(MPI_Pready(0, send) == MPI_SUCCESS && MPI_Pready(0, send) == MPI_ERR_ARG);
    CHECK(MPI_Pready(1, send) == MPI_SUCCESS && MPI_Wait(&send, IGNORE) == MPI_SUCCESS);
}

static void a_wait_for_a_sender_that_has_finalized_fails(int unused) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    prepare(4, 2, 2);
    if (rank == 1) MPI_Start(&request), CHECK(MPI_Wait(&request, IGNORE) == MPI_ERR_PROC_ABORTED), say("PASS");
    exit(MPI_Finalize());
}

static const struct test_case cases[] = {
    {"a_short_part_leaves_when_it_is_ready", a_part_leaves_when_it_is_ready, 12, 2},
    {"a_long_part_leaves_when_it_is_ready", a_part_leaves_when_it_is_ready, 1200000, 2},
    {"threads_send_and_read_their_own_parts", threads_send_and_read_their_own_parts, 0, 2, 0, 1},
    CASE(requests_match_in_the_order_in_which_they_were_made, 3),
    CASE(a_test_does_not_give_up_on_this_rank, 1),
    CASE(the_null_rank_and_no_partitions_complete_at_once, 1),
    CASE(too_long_a_message_is_truncated_in_every_run, 2),
    CASE(bad_input_raises_its_class, 1),
    CASE(a_wait_for_a_sender_that_has_finalized_fails, 2),
};
RUN_CASES(cases)
