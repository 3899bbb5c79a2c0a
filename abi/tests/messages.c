/* Point-to-point, requests, completion queues and files, as C spells them. */
#include "cases.h"
#include <mpi-ext.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

#define IGNORE MPI_STATUS_IGNORE
enum { LONG = 1 << 18 };

static int number, flag, out[LONG], in[LONG];
static MPI_Status status, statuses[8];
static MPI_Request request, requests[8];

static int count_of(const MPI_Status *of, MPI_Datatype type) { return MPI_Get_count(of, type, &number), number; }

static void a_buffered_send_needs_no_receiver_and_only_its_stated_room(int _) {
    int size = 2 * (sizeof out + MPI_BSEND_OVERHEAD);
    void *buffer = malloc(size), *back;
    MPI_Buffer_attach(buffer, size);
    MPI_Bsend_init(out, LONG, MPI_INT, !rank, 0, WORLD, &request);
    out[LONG - 1] = 1, MPI_Bsend(out, LONG, MPI_INT, !rank, 0, WORLD);
    out[LONG - 1] = 2, MPI_Start(&request), MPI_Wait(&request, IGNORE);
    out[LONG - 1] = 3, MPI_Barrier(WORLD);
    for (int i = 1; i <= 2; i++) CHECK((MPI_Recv(in, LONG, MPI_INT, !rank, 0, WORLD, IGNORE), in[LONG - 1] == i));
    MPI_Buffer_detach(&back, &number), MPI_Request_free(&request);
    CHECK(back == buffer && number == size);
}

static void a_buffer_is_exchanged_in_place(int _) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    out[LONG - 1] = rank;
    MPI_Sendrecv_replace(out, LONG, MPI_INT, next, 1, previous, 1, WORLD, &status);
    CHECK(out[LONG - 1] == previous && status.MPI_SOURCE == previous && count_of(&status, MPI_INT) == LONG);
    MPI_Isendrecv_replace(out, LONG, MPI_INT, previous, 2, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK(out[LONG - 1] == rank && status.MPI_SOURCE == next && status.MPI_TAG == 2);
}

static void bottom_is_a_buffer_of_addresses(int _) {
    double real = rank + 0.5;
    int whole = rank;
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(&real, addresses), MPI_Get_address(&whole, addresses + 1);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &both);
    MPI_Type_commit(&both);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, both, !rank, 0, !rank, 0, WORLD, IGNORE);
    __asm__ volatile("" : : "r"(&real), "r"(&whole) : "memory");
    CHECK(real == !rank + 0.5 && whole == !rank);
}

static void a_request_outlives_its_datatype_and_communicator(int _) {
    MPI_Comm comm;
    MPI_Datatype even;
    MPI_Comm_dup(WORLD, &comm), MPI_Type_vector(LONG / 2, 1, 2, MPI_INT, &even), MPI_Type_commit(&even);
    out[LONG - 2] = out[LONG - 3] = 7;
    MPI_Recv_init(in, 1, even, !rank, 0, comm, requests), MPI_Send_init(out, 1, even, !rank, 0, comm, requests + 1);
    MPI_Type_free(&even), MPI_Comm_free(&comm);
    MPI_Startall(2, requests), MPI_Waitall(2, requests, statuses);
    CHECK(in[LONG - 2] == 7 && in[LONG - 3] == 0);
    MPI_Request_free(requests), MPI_Request_free(requests + 1);
}

static void get_status_frees_nothing(int _) {
    int indices[3];
    requests[0] = MPI_REQUEST_NULL;
    for (int tag = 1; tag < 3; tag++) MPI_Irecv(in + tag, 1, MPI_INT, 0, tag, WORLD, requests + tag);
    MPI_Ssend(out, 1, MPI_INT, 0, 2, WORLD);
    CHECK((MPI_Request_get_status_all(3, requests, &flag, statuses), !flag));
    CHECK((MPI_Request_get_status_any(3, requests, &number, &flag, &status), flag && number == 2));
    CHECK((MPI_Request_get_status_some(3, requests, &number, indices, statuses), number == 1 && indices[0] == 2));
    MPI_Cancel(requests + 1);
    CHECK((MPI_Request_get_status_all(3, requests, &flag, statuses), flag && statuses[0].MPI_TAG == MPI_ANY_TAG));
    CHECK(MPI_Waitall(3, requests, statuses) == MPI_SUCCESS && statuses[2].MPI_TAG == 2);
    CHECK((MPI_Test_cancelled(statuses + 1, &flag), flag));
}

static void waitany_takes_turns_from_the_first_in_each_list(int _) {
    MPI_Request lists[2][40];
    int lengths[] = {3, 40};
    for (int i = 0; i < 80; i++) MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &lists[i / 40][i % 40]);
    for (int turn = 0; turn < 200; turn++) {
        int list = turn % 2;
        CHECK((MPI_Waitany(lengths[list], lists[list], &number, IGNORE), number == turn / 2 % lengths[list]));
        MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &lists[list][number]);
    }
    for (int list = 0; list < 2; list++) MPI_Waitall(40, lists[list], MPI_STATUSES_IGNORE);
}

static int describe(void *state, MPI_Status *of) {
    of->MPI_TAG = 5;
    return MPI_Status_set_elements(of, MPI_INT, 3);
}
static int count_call(void *state) { return ++*(int *)state, MPI_SUCCESS; }
static int ignore_cancel(void *state, int complete) { return MPI_SUCCESS; }
static void *complete_later(void *handle) { return usleep(50000), MPI_Grequest_complete(*(MPI_Request *)handle), NULL; }

static void another_thread_completes_a_generalized_request(int _) {
    int freed = 0;
    pthread_t thread;
    MPI_Grequest_start(describe, count_call, ignore_cancel, &freed, &request);
    requests[0] = request;
    pthread_create(&thread, NULL, complete_later, requests);
    MPI_Wait(&request, &status), pthread_join(thread, NULL);
    CHECK(freed == 1 && status.MPI_TAG == 5 && count_of(&status, MPI_INT) == 3);
    MPI_Grequest_start(describe, count_call, ignore_cancel, &freed, &request);
    requests[0] = request, MPI_Request_free(&request);
    CHECK(freed == 1 && (MPI_Grequest_complete(requests[0]), freed == 2));
}

static void a_queue_returns_each_context_once(int _) {
    MPIX_Queue queue;
    void *contexts[8];
    MPIX_Queue_create(&queue);
    CHECK((MPIX_Queue_wait(queue, 8, &number, contexts, statuses), number == MPI_UNDEFINED));
    for (int tag = 0; tag < 1000; tag++) {
        MPI_Irecv(in + tag, 1, MPI_INT, !rank, tag, WORLD, &request);
        CHECK((MPIX_Queue_attach(queue, &request, in + tag), request == MPI_REQUEST_NULL));
    }
    CHECK((MPIX_Queue_test(queue, 8, &number, contexts, statuses), number == 0));
    MPI_Barrier(WORLD);
    for (int tag = 999; tag >= 0; tag--) MPI_Send(&tag, 1, MPI_INT, !rank, tag, WORLD);
    for (int next = 999; next >= 0;) {
        CHECK(MPIX_Queue_wait(queue, 8, &number, contexts, statuses) == MPI_SUCCESS && number >= 1 && number <= 8);
        for (int i = 0; i < number; i++, next--)
            CHECK(contexts[i] == in + next && in[next] == next && statuses[i].MPI_TAG == next);
    }
    MPI_Recv_init(in, 1, MPI_INT, !rank, 0, WORLD, &request);
    for (int round = 1; round < 4; round++) {
        MPI_Start(&request), MPIX_Queue_attach(queue, &request, NULL), MPI_Send(&round, 1, MPI_INT, !rank, 0, WORLD);
        CHECK((MPIX_Queue_wait(queue, 1, &number, contexts, MPI_STATUSES_IGNORE), number == 1 && in[0] == round));
    }
    MPI_Request_free(&request);
    CHECK((MPIX_Queue_free(&queue), queue == MPIX_QUEUE_NULL));
}

static void a_queue_reports_errors_as_waitsome_does(int _) {
    MPIX_Queue queue;
    void *contexts[2];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPIX_Queue_create(&queue);
    request = MPI_REQUEST_NULL;
    CHECK(MPIX_Queue_attach(queue, &request, NULL) == MPI_ERR_REQUEST);
    for (int i = 0; i < 2; i++) {
        MPI_Irecv(in + i, 1, MPI_INT, 0, 0, WORLD, &request), requests[0] = request;
        MPIX_Queue_attach(queue, &request, in + i);
        CHECK(MPIX_Queue_attach(queue, requests, NULL) == MPI_ERR_REQUEST);
        MPI_Ssend(out, 1 + i, MPI_INT, 0, 0, WORLD);
    }
    CHECK(MPIX_Queue_free(&queue) == MPI_ERR_PENDING);
    CHECK(MPIX_Queue_wait(queue, 0, &number, contexts, statuses) == MPI_ERR_COUNT);
    CHECK(MPIX_Queue_wait(queue, 2, &number, contexts, statuses) == MPI_ERR_IN_STATUS && number == 2);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE && contexts[1] == in + 1);
    CHECK(MPIX_Queue_free(&queue) == MPI_SUCCESS);
}

static void a_request_in_a_queue_is_refused_elsewhere(int _) {
    MPIX_Queue queue;
    void *context;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPIX_Queue_create(&queue);
    MPI_Recv_init(in, 1, MPI_INT, 0, 0, WORLD, &request), MPI_Start(&request), MPIX_Queue_attach(queue, &request, in);
    for (int has_finished = 0; has_finished < 2; has_finished++) {
        if (has_finished) MPI_Ssend(out, 1, MPI_INT, 0, 0, WORLD);
        requests[0] = request;
        CHECK(MPI_Wait(requests, IGNORE) == MPI_ERR_REQUEST && MPI_Waitall(1, requests, statuses) == MPI_ERR_REQUEST);
        CHECK(MPI_Testany(1, requests, &number, &flag, IGNORE) == MPI_ERR_REQUEST);
        CHECK(MPI_Request_free(requests) == MPI_ERR_REQUEST);
    }
    CHECK((MPIX_Queue_wait(queue, 1, &number, &context, statuses), number == 1 && context == in));
    CHECK(MPI_Request_free(&request) == MPI_SUCCESS && MPIX_Queue_free(&queue) == MPI_SUCCESS);
}

/* A rank sends to itself in every way that a short message can go, against two plain lists. */
static void short_messages_match_as_in_plain_lists(int _) {
    enum { SLOTS = 100, EARLY = 1500, ROOM = 48 };
    struct message { int tag, length, fill; } early[EARLY], due[SLOTS];
    unsigned char inboxes[SLOTS + 1][ROOM], bytes[ROOM];
    int tags[SLOTS], line[SLOTS], indices[SLOTS], earlies = 0, posted = 0, matched = 0;
    MPI_Request pending[SLOTS];
    MPI_Status all[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++) pending[slot] = MPI_REQUEST_NULL;
#define TAKE(list, at, count) memmove(list + (at), list + (at) + 1, (--count - (at)) * sizeof *list)
#define HOLDS(inbox, status, m) \
    ((status).MPI_TAG == m.tag && count_of(&(status), MPI_BYTE) == m.length && !memcmp(inbox, memset(bytes, m.fill, ROOM), m.length))
    srand(7);
    for (int step = 0; step < 300000; step++) {
        /* Long stretches favour one side, so that the ring and both lists fill and run empty. */
        int phase = step / 3000, tag = rand() % (phase % 3 ? 5 : 1), slot = rand() % SLOTS, at = 0;
        int wanted = rand() % 8 ? tag : MPI_ANY_TAG, source = rand() % 8 ? 0 : MPI_ANY_SOURCE;
        if (rand() % 100 < (phase % 2 ? 90 : 25) && earlies < EARLY) {
            struct message m = {tag, rand() % (phase % 5 ? 41 : ROOM + 1), step & 255};
            memset(bytes, m.fill, ROOM);
            if (rand() % 2) MPI_Send(bytes, m.length, MPI_BYTE, 0, tag, WORLD);
            else MPI_Isend(bytes, m.length, MPI_BYTE, 0, tag, WORLD, &request), MPI_Waitall(1, &request, statuses);
            while (at < posted && tags[line[at]] != tag && tags[line[at]] != MPI_ANY_TAG) at++;
            if (at == posted) early[earlies++] = m;
            else due[line[at]] = m, matched++, TAKE(line, at, posted);
            continue;
        }
        while (at < earlies && wanted != MPI_ANY_TAG && early[at].tag != wanted) at++;
        if (at < earlies && rand() % 2) {
            MPI_Recv(inboxes[SLOTS], early[at].length, MPI_BYTE, source, wanted, WORLD, &status);
            CHECK(HOLDS(inboxes[SLOTS], status, early[at]));
            TAKE(early, at, earlies);
        } else if (pending[slot] == MPI_REQUEST_NULL && (at < earlies || phase % 4)) {
            MPI_Irecv(inboxes[slot], ROOM, MPI_BYTE, source, tags[slot] = wanted, WORLD, pending + slot);
            if (at == earlies) line[posted++] = slot;
            else due[slot] = early[at], matched++, TAKE(early, at, earlies);
        } else if (matched) {
            MPI_Testsome(SLOTS, pending, &flag, indices, all);
            CHECK(flag == matched);
            for (matched = 0; flag-- > 0;) CHECK(HOLDS(inboxes[indices[flag]], all[flag], due[indices[flag]]));
        }
    }
    for (int at = 0; at < posted; at++) MPI_Cancel(pending + line[at]);
    CHECK(MPI_Waitall(SLOTS, pending, all) == MPI_SUCCESS);
}

static void ranks_share_a_file(int _) {
    char path[64];
    MPI_File file;
    MPI_Offset size;
    MPI_Datatype even;
    sprintf(path, "/tmp/swath-file-%d", getpid()), MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    int mode = MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_Type_vector(2, 1, 2, MPI_INT, &even), MPI_Type_commit(&even);
    MPI_File_iwrite_at(file, 8 * rank, (int[]){2 * rank, -1, 2 * rank + 1}, 1, even, &request), MPI_Wait(&request, &status);
    CHECK(count_of(&status, even) == 1 && MPI_File_sync(file) == MPI_SUCCESS);
    MPI_Barrier(WORLD);
    CHECK((MPI_File_read_at(file, 0, in, 100, MPI_INT, &status), count_of(&status, MPI_INT) == 2 * ranks));
    for (int i = 0; i < 2 * ranks; i++) CHECK(in[i] == i);
    CHECK((MPI_File_set_size(file, 5), MPI_File_preallocate(file, 3), MPI_File_get_size(file, &size), size == 5));
    CHECK((MPI_File_get_amode(file, &number), number == mode));
    CHECK(MPI_File_close(&file) == MPI_SUCCESS && file == MPI_FILE_NULL);
    MPI_Barrier(WORLD);
    CHECK(MPI_File_delete(path, MPI_INFO_NULL) == MPI_ERR_NO_SUCH_FILE);
}

static const struct test_case cases[] = {
    CASE(a_buffered_send_needs_no_receiver_and_only_its_stated_room, 2),
    CASE(a_buffer_is_exchanged_in_place, 3),
    CASE(bottom_is_a_buffer_of_addresses, 2),
    CASE(a_request_outlives_its_datatype_and_communicator, 2),
    CASE(get_status_frees_nothing, 1),
    CASE(waitany_takes_turns_from_the_first_in_each_list, 1),
    THREADED_CASE(another_thread_completes_a_generalized_request, 1),
    CASE(a_queue_returns_each_context_once, 2),
    CASE(a_queue_reports_errors_as_waitsome_does, 1),
    CASE(a_request_in_a_queue_is_refused_elsewhere, 1),
    CASE(short_messages_match_as_in_plain_lists, 1),
    CASE(ranks_share_a_file, 3),
};
RUN_CASES(cases)
