/* The calls whose instructions ci/checks/instructions counts: hot_calls CALL FIFO FIFO, on two ranks.
 *
 * The ranks take turns through the FIFOs, so a counted call never waits and its count repeats.
 * Prints the number of counted operations. */
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { WARM_UP = 200, ROUNDS = 2000, PENDING = 1024, BURST = 16 };

static int rank, turns[2], indices[PENDING];
static uint64_t sent, inbox[PENDING], *exposed;
static MPI_Request requests[PENDING];
static MPI_Status statuses[PENDING];
static MPI_Win window;

static void expect(int holds) {
    if (!holds) MPI_Abort(MPI_COMM_WORLD, 1);
}

static inline void send(int tag) { MPI_Send(&sent, 1, MPI_UINT64_T, 1, tag, MPI_COMM_WORLD); }
static inline void receive(void) { MPI_Recv(inbox, 1, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
static inline void post(int tag) { MPI_Irecv(&inbox[tag], 1, MPI_UINT64_T, 0, tag, MPI_COMM_WORLD, &requests[tag]); }

/* Takes a burst from among the pending receives, and posts each again. */
static inline void harvest(void) {
    for (int left = BURST, done; left > 0; left -= done) {
        MPI_Waitsome(PENDING, requests, &done, indices, statuses);
        for (int i = 0; i < done; i++) expect(inbox[indices[i]] == sent), post(indices[i]);
    }
}

static inline void waitany(void) { MPI_Waitany(PENDING, requests, indices, statuses); }

static inline void put(void) {
    MPI_Put(&sent, 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T, window);
    MPI_Win_flush(1, window);
}

static inline void fetch_add(void) {
    static const uint64_t one = 1;
    MPI_Fetch_and_op(&one, inbox, MPI_UINT64_T, 1, 0, MPI_SUM, window);
    MPI_Win_flush(1, window);
}

__attribute__((noinline)) void counted_send(void) { send(0); }
__attribute__((noinline)) void counted_receive(void) { receive(); }
__attribute__((noinline)) void counted_harvest(void) { harvest(); }
__attribute__((noinline)) void counted_waitany(void) { waitany(); }
__attribute__((noinline)) void counted_put(void) { put(); }
__attribute__((noinline)) void counted_fetch_add(void) { fetch_add(); }

/* The turns of the ranks. `sent` is the number of the round, and the warm-up's calls are not counted. */
#define CALL(name) (sent >= WARM_UP ? counted_##name() : name())

static void send_one(void) { sent >= WARM_UP ? counted_send() : send(0); }

static void receive_one(void) {
    CALL(receive);
    expect(inbox[0] == sent);
}

static void send_burst(void) {
    for (int i = 0; i < BURST; i++) send((sent * BURST + i) * 7919 % PENDING);
}

static void harvest_burst(void) { CALL(harvest); }

static void take_burst_singly(void) {
    for (int i = 0; i < BURST; i++) {
        CALL(waitany);
        expect(inbox[indices[0]] == sent);
        post(indices[0]);
    }
}

static void put_one(void) { CALL(put); }

static void add_one(void) {
    CALL(fetch_add);
    expect(inbox[0] == sent);
}

static void check_put(void) {
    MPI_Win_sync(window);
    expect(*exposed == sent);
}

static void check_sum(void) {
    MPI_Win_sync(window);
    expect(*exposed == sent + 1);
}

static const struct call {
    const char *name;
    void (*turns[2])(void);
    int has_bursts, has_window;
} calls[] = {
    {"send", {send_one, receive_one}},
    {"receive", {send_one, receive_one}},
    {"harvest", {send_burst, harvest_burst}, .has_bursts = 1},
    {"waitany", {send_burst, take_burst_singly}, .has_bursts = 1},
    {"put", {put_one, check_put}, .has_window = 1},
    {"fetch_add", {add_one, check_sum}, .has_window = 1},
};

static void open_window(void) {
    MPI_Win_allocate(sizeof *exposed, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    MPI_Win_lock_all(0, window);
    *exposed = 0;
    MPI_Win_sync(window);
}

static void close_window(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const struct call *call = NULL;
    for (size_t i = 0; argc == 4 && i < sizeof calls / sizeof *calls; i++)
        if (!strcmp(argv[1], calls[i].name)) call = &calls[i];
    expect(call != NULL);
    int pending = call->has_bursts && rank == 1 ? PENDING : 0;
    for (int i = 0; i < 2; i++) turns[i] = open(argv[2 + i], O_RDWR);
    for (int tag = 0; tag < pending; tag++) post(tag);
    if (call->has_window) open_window();
    MPI_Barrier(MPI_COMM_WORLD);

    char baton = 0;
    for (sent = 0; sent < WARM_UP + ROUNDS; sent++) {
        if (rank == 1) expect(read(turns[1], &baton, 1) == 1);
        call->turns[rank]();
        expect(write(turns[!rank], &baton, 1) == 1);
        if (rank == 0) expect(read(turns[0], &baton, 1) == 1);
    }

    if (call->has_window) close_window();
    for (int tag = 0; tag < pending; tag++) MPI_Cancel(&requests[tag]);
    MPI_Waitall(pending, requests, statuses);
    if (rank == 0) printf("%d\n", ROUNDS * (call->has_bursts ? BURST : 1));
    return MPI_Finalize();
}
