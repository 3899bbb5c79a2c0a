/* Timings of point-to-point messages and their completion, on two ranks. */
#include "timing.h"

enum { WINDOW = 64, BURST = 16 };

static char *out, *in;
static uint64_t *inbox;
static MPI_Request *requests;
static MPI_Status *statuses;
static int *indices;
static MPI_Datatype column;

static void stamp(char *message) {
    ++sequence;
    memcpy(message, &sequence, 8);
    memcpy(message + size - 8, &sequence, 8);
}

static void verify(const char *message) {
    ++sequence;
    expect(!memcmp(message, &sequence, 8) && !memcmp(message + size - 8, &sequence, 8), "payload");
}

static void acknowledge(int from) {
    if (rank == from) MPI_Send(NULL, 0, MPI_BYTE, peer, 0, side);
    else MPI_Recv(NULL, 0, MPI_BYTE, peer, 0, side, MPI_STATUS_IGNORE);
}

/* One way of a ping-pong of SIZE bytes. Each rank sends back the buffer that it received
 * into, so the bytes really cross between the cores every time. */
static long latency(void) {
    for (int turn = 0; turn < 2; turn++) {
        if (rank == turn) {
            stamp(in);
            MPI_Send(in, size, MPI_BYTE, peer, 0, world);
        } else {
            MPI_Recv(in, size, MPI_BYTE, peer, 0, world, MPI_STATUS_IGNORE);
            verify(in);
        }
    }
    return 2;
}

/* One exchange of SIZE bytes each way at once, as at the edge of a stencil. */
static long exchange(void) {
    stamp(out);
    sequence--; /* the peer's message has the same stamp */
    MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, world, MPI_STATUS_IGNORE);
    verify(in);
    return 1;
}

static int window(void) { return size > 65536 ? 8 : WINDOW; }

/* One message of SIZE bytes in a window of nonblocking sends, each with its own buffer. */
static long stream(void) {
    int count = window();
    for (int i = 0; i < count; i++) {
        if (rank == 0) {
            stamp(out + i * size);
            MPI_Isend(out + i * size, size, MPI_BYTE, peer, 0, world, &requests[i]);
        } else {
            MPI_Irecv(in + i * size, size, MPI_BYTE, peer, 0, world, &requests[i]);
        }
    }
    MPI_Waitall(count, requests, statuses);
    for (int i = 0; rank == 1 && i < count; i++) verify(in + i * size);
    acknowledge(1);
    return count;
}

static void post(int tag) { MPI_Irecv(&inbox[tag], 1, MPI_UINT64_T, peer, tag, world, &requests[tag]); }

/* One completion in a task runtime's loop: SIZE receives stay posted, a burst of them
 * completes, Waitsome harvests it and each is posted again. */
static long harvest(void) {
    if (rank == 0) {
        for (int i = 0; i < BURST; i++) {
            uint64_t tag = ++sequence * 7919 % size;
            MPI_Send(&tag, 1, MPI_UINT64_T, peer, tag, world);
        }
    }
    for (int left = BURST, done; rank == 1 && left > 0; left -= done) {
        MPI_Waitsome(size, requests, &done, indices, statuses);
        for (int i = 0; i < done; i++) {
            expect(inbox[indices[i]] == (uint64_t)indices[i] && statuses[i].MPI_TAG == indices[i], "completion");
            inbox[indices[i]] = UINT64_MAX;
            post(indices[i]);
        }
    }
    acknowledge(1);
    return BURST;
}

/* The same, as runtimes with a packed vector do it: any source, handles copied in from a local
 * variable and moved as gaps close, and finished requests waiting in another array. */
static long churn(void) {
    if (rank == 0) return harvest();
    MPI_Request finished[4], fresh;
    for (int i = 0; i < 4; i++) MPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, world, &finished[i]);
    for (int left = BURST, done; left > 0; left -= done) {
        MPI_Waitsome(size, requests, &done, indices, statuses);
        long end = size;
        for (int i = 0; i < done; i++) {
            while (end > 0 && requests[end - 1] == MPI_REQUEST_NULL) end--;
            if (indices[i] < end) requests[indices[i]] = requests[--end];
        }
        for (int i = 0; i < done; i++) {
            int tag = statuses[i].MPI_TAG;
            expect(inbox[tag] == (uint64_t)tag, "completion");
            inbox[tag] = UINT64_MAX;
            MPI_Irecv(&inbox[tag], 1, MPI_UINT64_T, MPI_ANY_SOURCE, tag, world, &fresh);
            requests[size - done + i] = fresh;
        }
    }
    MPI_Waitall(4, finished, statuses);
    acknowledge(1);
    return BURST;
}

/* The same as `harvest`, while a finished request of another part of the program waits elsewhere. */
static long beside(void) {
    MPI_Request other;
    MPI_Isend(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, world, &other);
    harvest();
    MPI_Wait(&other, MPI_STATUS_IGNORE);
    return BURST;
}

/* One of SIZE messages that are sent at once and taken by Waitany, one at a time. */
static long drain(void) {
    for (uint64_t tag = 0; rank == 0 && tag < (uint64_t)size; tag++) MPI_Send(&tag, 1, MPI_UINT64_T, peer, tag, world);
    for (int left = size, index; rank == 1 && left > 0; left--) {
        MPI_Waitany(size, requests, &index, MPI_STATUS_IGNORE);
        expect(inbox[index] == (uint64_t)index, "completion");
        inbox[index] = UINT64_MAX;
    }
    for (long tag = 0; rank == 1 && tag < size; tag++) post(tag);
    acknowledge(1);
    return size;
}

/* One Testsome over SIZE pending receives, none of them complete. */
static long idle(void) {
    int done = 0;
    if (rank == 1) MPI_Testsome(size, requests, &done, indices, statuses);
    expect(done == 0, "outcount");
    return 1;
}

/* One of SIZE messages that arrive early and are received in the opposite order. */
static long unexpected(void) {
    for (long tag = 0; rank == 0 && tag < size; tag++) {
        inbox[tag] = tag;
        MPI_Isend(&inbox[tag], 1, MPI_UINT64_T, peer, tag, world, &requests[tag]);
    }
    if (rank == 0) MPI_Waitall(size, requests, statuses);
    for (long tag = size - 1; rank == 1 && tag >= 0; tag--) {
        uint64_t value;
        MPI_Recv(&value, 1, MPI_UINT64_T, peer, tag, world, MPI_STATUS_IGNORE);
        expect(value == (uint64_t)tag, "payload");
    }
    acknowledge(1);
    return size;
}

/* One way of a ping-pong of SIZE doubles, every fourth of an array. */
static long strided(void) {
    double *values = (double *)in, *last = &values[4 * (size - 1)];
    for (int turn = 0; turn < 2; turn++) {
        ++sequence;
        if (rank == turn) {
            *last = sequence;
            MPI_Send(values, 1, column, peer, 0, world);
        } else {
            MPI_Recv(values, 1, column, peer, 0, world, MPI_STATUS_IGNORE);
            expect(*last == sequence, "payload");
        }
    }
    return 2;
}

static void allocate(long bytes) {
    long slots = size + WINDOW;
    expect(ranks == 2, "number of ranks");
    out = touched(bytes);
    in = touched(bytes);
    inbox = calloc(slots, sizeof *inbox);
    requests = calloc(slots, sizeof *requests);
    statuses = calloc(slots, sizeof *statuses);
    indices = calloc(slots, sizeof *indices);
}

static void buffers(void) { allocate(size * window()); }

static void columns(void) {
    allocate(size * 32);
    MPI_Type_vector(size, 1, 4, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
}

static void free_column(void) { MPI_Type_free(&column); }

static void post_all(void) {
    buffers();
    for (long tag = 0; rank == 1 && tag < size; tag++) post(tag);
}

static void cancel_all(void) {
    for (long tag = 0; rank == 1 && tag < size; tag++) MPI_Cancel(&requests[tag]);
    MPI_Waitall(rank == 1 ? size : 0, requests, statuses);
}

static const struct timing cases[] = {
    {"latency", buffers, latency},
    {"latency-mt", buffers, latency, .threads = 1},
    {"exchange", buffers, exchange},
    {"stream", buffers, stream},
    {"stream-mt", buffers, stream, .threads = 1},
    {"unexpected", buffers, unexpected},
    {"strided", columns, strided, free_column},
    {"harvest", post_all, harvest, cancel_all},
    {"churn", post_all, churn, cancel_all},
    {"beside", post_all, beside, cancel_all},
    {"drain", post_all, drain, cancel_all},
    {"idle", post_all, idle, cancel_all},
};

int main(int argc, char **argv) { return run_timings(argc, argv, cases, sizeof cases / sizeof *cases); }
