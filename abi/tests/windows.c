/* One-sided communication on each flavour of window. */
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

#include "cases.h"

#define RAISES(class, call) CHECK(class_of(call) == MPI_ERR_##class)
#define OK(call) CHECK((call) == MPI_SUCCESS)

enum { CREATED, ALLOCATED, SHARED, DYNAMIC };
enum { WORDS = 12000 };

static MPI_Win window;
static int *memory, next, previous;
/* Where each rank's memory starts, as a displacement. The unit is a byte. */
static MPI_Aint origins[8];
static int in[WORDS], out[WORDS];

static MPI_Aint at(int target, int word) { return origins[target] + word * sizeof(int); }

static void make(int flavor) {
    static int own[WORDS];
    MPI_Aint origin = 0;
    memory = own, next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    if (flavor == CREATED) MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, WORLD, &window);
    if (flavor == ALLOCATED) MPI_Win_allocate_c(sizeof own, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    if (flavor == SHARED) MPI_Win_allocate_shared(sizeof own, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, own, sizeof own), MPI_Get_address(own, &origin);
    }
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    for (int i = 0; i < WORDS; i++) out[i] = rank * WORDS + i;
    MPI_Allgather(&origin, 1, MPI_AINT, origins, 1, MPI_AINT, WORLD);
}

static MPI_Datatype every(int step, int count, MPI_Datatype of) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, step, of, &type), MPI_Type_commit(&type);
    return type;
}

static MPI_Group only(int member) {
    MPI_Group all, one;
    MPI_Win_get_group(window, &all), MPI_Group_incl(all, 1, &member, &one);
    return one;
}

static void any_datatype_at_either_end(int flavor) {
    enum { N = WORDS / 3 };
    make(flavor);
    MPI_Datatype second = every(2, N, MPI_INT), third = every(3, N, MPI_INT), backwards = every(-3, N, MPI_INT);
    OK(MPI_Win_fence(MPI_MODE_NOPRECEDE, window));
    OK(MPI_Put(out, 1, second, next, at(next, 0), 1, third, window));
    OK(MPI_Accumulate_c(out, N, MPI_INT, next, at(next, WORDS - 2), 1, backwards, MPI_SUM, window));
    OK(MPI_Win_fence(0, window));
    for (int i = 0; i < N; i++) {
        CHECK(memory[3 * i] == previous * WORDS + 2 * i && memory[3 * i + 2] == 0);
        CHECK(memory[WORDS - 2 - 3 * i] == previous * WORDS + i);
    }
    OK(MPI_Win_fence(0, window));
    OK(MPI_Get_accumulate(out, N, MPI_INT, in, 1, second, next, at(next, 0), 1, third, MPI_REPLACE, window));
    OK(MPI_Win_fence(0, window));
    OK(MPI_Get(in + 1, 1, second, next, at(next, 0), 1, third, window));
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, window));
    for (int i = 0; i < N; i++) CHECK(in[2 * i] == out[2 * i] && in[2 * i + 1] == out[i]);
    OK(MPI_Win_free(&window));
}

static void pairs_with_padding_keep_it(int flavor) {
    enum { N = 2000 };
    static struct { short value, padding; int location; } pairs[N], *found;
    make(flavor), found = (void *)memory;
    for (int i = 0; i < N; i++) pairs[i].value = 1 + (i + rank) % ranks, pairs[i].padding = -1, pairs[i].location = rank;
    OK(MPI_Win_fence(0, window));
    OK(MPI_Accumulate(pairs, N, MPI_SHORT_INT, 0, at(0, 0), N, MPI_SHORT_INT, MPI_MAXLOC, window));
    OK(MPI_Win_fence(0, window));
    for (int i = 0; rank == 0 && i < N; i++)
        CHECK(found[i].value == ranks && !found[i].padding && found[i].location == ranks - 1 - i % ranks);
    OK(MPI_Win_free(&window));
}

static void posts_and_starts_form_a_ring(int flavor) {
    make(flavor);
    for (int round = 0, is_over = 0; round < 4; round++, is_over = 0) {
        OK(MPI_Win_post(only(previous), 0, window));
        OK(MPI_Win_start(only(next), 0, window));
        RAISES(RMA_SYNC, MPI_Put(out, 1, MPI_INT, previous, at(previous, 0), 1, MPI_INT, window));
        OK(MPI_Put(out + round, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window));
        OK(MPI_Win_complete(window));
        if (round % 2) OK(MPI_Win_wait(window));
        else while (!is_over) OK(MPI_Win_test(window, &is_over));
        CHECK(memory[0] == previous * WORDS + round);
    }
    OK(MPI_Win_free(&window));
}

static void requests_mix_with_messages(int flavor) {
    int message, old, one = 1, count, indices[6];
    MPI_Request requests[6];
    MPI_Status statuses[6];
    make(flavor);
    OK(MPI_Win_lock_all(0, window));
    OK(MPI_Irecv(&message, 1, MPI_INT, previous, 0, WORLD, &requests[0]));
    OK(MPI_Rput(out, 5000, MPI_INT, next, at(next, 0), 5000, MPI_INT, window, &requests[1]));
    OK(MPI_Raccumulate(&one, 1, MPI_INT, next, at(next, 5000), 1, MPI_INT, MPI_SUM, window, &requests[2]));
    OK(MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, &old, 1, MPI_INT, next, at(next, 5000), 1, MPI_INT, MPI_NO_OP,
                           window, &requests[3]));
    OK(MPI_Rget(in, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window, &requests[4]));
    OK(MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, &requests[5]));
    for (int left = 6; left > 0; left -= count) OK(MPI_Waitsome(6, requests, &count, indices, statuses));
    OK(MPI_Win_flush(next, window));
    OK(MPI_Get(in, 5000, MPI_INT, next, at(next, 0), 5000, MPI_INT, window));
    OK(MPI_Win_flush_local_all(window));
    CHECK(message == previous && old == 1 && !memcmp(in, out, 5000 * sizeof(int)));
    OK(MPI_Win_unlock_all(window));
    OK(MPI_Win_free(&window));
}

static void the_target_may_stay_outside_mpi(int flavor) {
    int process = getpid(), caught, old;
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGUSR1), sigprocmask(SIG_BLOCK, &signals, NULL);
    make(flavor), MPI_Bcast(&process, 1, MPI_INT, 0, WORLD);
    if (rank == 0) sigwait(&signals, &caught), MPI_Win_sync(window), CHECK(memory[0] == 2 * WORDS);
    if (rank == 1) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window));
        OK(MPI_Accumulate(out, WORDS, MPI_INT, 0, at(0, 0), WORDS, MPI_INT, MPI_SUM, window));
        OK(MPI_Fetch_and_op(out, &old, MPI_INT, 0, at(0, 0), MPI_SUM, window));
        OK(MPI_Win_unlock(0, window));
        CHECK(old == WORDS && !kill(process, SIGUSR1));
    }
    OK(MPI_Win_free(&window));
}

/* Only the target of a dynamic window knows its bounds, so there the flush may have the error. */
static int flushed(int code) { return code ? code : MPI_Win_flush(next, window); }

static void nothing(void *in, void *inout, int *count, MPI_Datatype *type) {}

static void bad_input_writes_nothing(int flavor) {
    MPI_Op op;
    make(flavor), MPI_Op_create(nothing, 1, &op);
    MPI_Aint start = at(next, 0);
    RAISES(RMA_SYNC, MPI_Put(out, 1, MPI_INT, next, start, 1, MPI_INT, window));
    RAISES(RMA_SYNC, MPI_Win_unlock(next, window));
    RAISES(RMA_SYNC, MPI_Win_unlock_all(window));
    RAISES(RMA_SYNC, MPI_Win_flush_all(window));
    RAISES(RMA_SYNC, MPI_Win_complete(window));
    RAISES(RMA_SYNC, MPI_Win_wait(window));
    RAISES(LOCKTYPE, MPI_Win_lock(0, next, 0, window));
    RAISES(ASSERT, MPI_Win_fence(1, window));
    RAISES(RANK, MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, window));
    OK(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window));
    RAISES(RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window));
    RAISES(RMA_SYNC, MPI_Win_fence(0, window));
    RAISES(RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, window));
    RAISES(RMA_SYNC, MPI_Win_free(&window));
    RAISES(RMA_RANGE, flushed(MPI_Put(out + 1, 2, MPI_INT, next, at(next, WORDS - 1), 2, MPI_INT, window)));
    RAISES(RMA_RANGE, flushed(MPI_Put(out, WORDS, MPI_INT, next, at(next, 1), WORDS, MPI_INT, window)));
    RAISES(RMA_RANGE, flushed(MPI_Put(out, 2, MPI_INT, next, at(next, 1), 1, every(-2, 2, MPI_INT), window)));
    RAISES(RMA_RANGE, flushed(MPI_Get(in, 1, MPI_INT, next, INT64_MAX, 1, MPI_INT, window)));
    if (flavor != DYNAMIC) RAISES(DISP, MPI_Put(out, 1, MPI_INT, next, -1, 1, MPI_INT, window));
    RAISES(TRUNCATE, MPI_Put(out, 2, MPI_INT, next, start, 1, MPI_INT, window));
    RAISES(COUNT, MPI_Put(out, -1, MPI_INT, next, start, 1, MPI_INT, window));
    RAISES(OP, MPI_Accumulate(out + 1, 1, MPI_FLOAT, next, start, 1, MPI_FLOAT, MPI_BOR, window));
    RAISES(OP, MPI_Accumulate(out + 1, 1, MPI_INT, next, start, 1, MPI_INT, op, window));
    RAISES(TYPE, MPI_Accumulate(out + 1, 1, MPI_INT, next, start, 1, MPI_FLOAT, MPI_SUM, window));
    RAISES(TYPE, MPI_Compare_and_swap(out + 1, in, in + 1, MPI_FLOAT, next, start, window));
    if (flavor == DYNAMIC) RAISES(RMA_ATTACH, MPI_Win_attach(window, memory + 1, 4));
    else RAISES(RMA_FLAVOR, MPI_Win_attach(window, in, 4));
    OK(MPI_Win_unlock(next, window));
    MPI_Barrier(WORLD);
    for (int i = 0; i < WORDS; i++) CHECK(memory[i] == 0);
    OK(MPI_Win_free(&window));
}

static void detached_memory_is_out_of_reach(int _) {
    MPI_Request request;
    make(DYNAMIC);
    OK(MPI_Win_detach(window, memory));
    RAISES(ARG, MPI_Win_detach(window, memory));
    MPI_Barrier(WORLD), MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    OK(MPI_Rput(out + 1, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window, &request));
    RAISES(RMA_RANGE, MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Win_unlock_all(window));
    OK(MPI_Win_free(&window));
    CHECK(memory[0] == 0);
}

static void one_ranks_bad_argument_fails_them_all(int _) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_allocate(rank ? 8 : -8, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    CHECK(class_of(code) == (rank ? MPI_ERR_ARG : MPI_ERR_SIZE) && window == MPI_WIN_NULL);
    RAISES(DISP, MPI_Win_create(in, 8, 0, MPI_INFO_NULL, WORLD, &window));
    RAISES(BASE, MPI_Win_create(NULL, 8, 1, MPI_INFO_NULL, WORLD, &window));
    RAISES(NO_MEM, MPI_Win_allocate((MPI_Aint)rank << 45, 1, MPI_INFO_NULL, WORLD, &memory, &window));
    RAISES(WIN, MPI_Win_fence(0, MPI_WIN_NULL));
}

static void shared_parts_adjoin_and_hints_are_kept(int _) {
    char *own, *first, *last, value[32];
    int unit, found, length = sizeof value, *flavor;
    MPI_Aint size, *own_size;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "mpi_minimum_memory_alignment", "1048576");
    MPI_Info_set(hints, "accumulate_ordering", " RAR, waw");
    MPI_Win_allocate_shared(3 * rank, 1 + rank, hints, WORLD, &own, &window);
    MPI_Win_shared_query(window, MPI_PROC_NULL, &size, &unit, &first);
    CHECK(size == 3 && unit == 2 && (uintptr_t)first % 1048576 == 0);
    MPI_Win_shared_query(window, 2, &size, &unit, &last);
    CHECK(size == 6 && last == first + 3);
    if (rank == 2) own[5] = 7;
    MPI_Win_fence(0, window);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &own_size, &found);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    CHECK(last[5] == 7 && *own_size == 3 * rank && *flavor == MPI_WIN_FLAVOR_SHARED);
    MPI_Win_get_info(window, &hints), MPI_Info_get_string(hints, "accumulate_ordering", &length, value, &found);
    CHECK(found && !strcmp(value, "rar,waw"));
    MPI_Win_free(&window);
}

static void a_window_starts_fatal(int _) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    say("ARMED");
    MPI_Win_complete(window);
}

/* Rank 0 makes no call but puts, which need no wait, until rank 1's accumulate has reached it. */
static void an_origin_is_still_a_target(int flavor) {
    int one = 1;
    make(flavor);
    memory[0] = 0;
    MPI_Barrier(WORLD), MPI_Win_lock_all(0, window), MPI_Barrier(WORLD);
    if (rank == 1) usleep(20000), OK(MPI_Accumulate(&one, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, MPI_SUM, window));
    while (rank == 0 && !*(volatile int *)memory) OK(MPI_Put(out, WORDS, MPI_INT, 1, at(1, 0), WORDS, MPI_INT, window));
    OK(MPI_Win_unlock_all(window)), OK(MPI_Win_free(&window));
}

/* Each rank's copies meet the other's now polling, now copying and now asleep. */
static void two_origins_copy_to_each_other(int flavor) {
    static const int counts[] = {1, 8, 9, 900, 1100, 8192, 8193, WORDS};
    make(flavor);
    MPI_Win_lock_all(0, window);
    /* An emulated processor has time for only the first rounds. */
    double end = MPI_Wtime() + 2;
    for (int round = 0; round < 600 || (round < 2000 && MPI_Wtime() < end); round++) {
        int count = counts[(round / 5 + rank) % 8];
        out[0] = out[count / 2] = out[count - 1] = round, memset(in, -1, count * sizeof *in);
        OK(MPI_Put(out, count, MPI_INT, next, at(next, 0), count, MPI_INT, window)), OK(MPI_Win_flush(next, window));
        OK(MPI_Get(in, count, MPI_INT, next, at(next, 0), count, MPI_INT, window)), OK(MPI_Win_flush(next, window));
        CHECK(!memcmp(in, out, count * sizeof *in));
        if (round % 300 == 150 * rank) usleep(3000);
    }
    OK(MPI_Win_unlock_all(window)), OK(MPI_Win_free(&window));
}

/* Every other round holds a second lock too, and gives the two up in the order of their taking. */
static void an_exclusive_lock_loses_no_update(int flavor) {
    enum { ROUNDS = 3000 };
    make(flavor);
    memory[0] = 0;
    MPI_Barrier(WORLD);
    for (int round = 0, count; round < ROUNDS; round++) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window));
        if (round % 2) OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window));
        OK(MPI_Get(&count, 1, MPI_INT, 0, 0, 1, MPI_INT, window)), OK(MPI_Win_flush(0, window));
        count++;
        OK(MPI_Put(&count, 1, MPI_INT, 0, 0, 1, MPI_INT, window)), OK(MPI_Win_unlock(0, window));
        if (round % 2) OK(MPI_Win_unlock(1, window));
    }
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || memory[0] == ROUNDS * ranks);
    OK(MPI_Win_free(&window));
}

/* Each rank sets the other's flag and then reads its own, so at least one finds its flag set. A flush
 * and an unlock order the program's own stores too, whatever operation came before them. */
static void a_load_does_not_pass_a_completed_store(int flavor) {
    int one = 1, old, unit, *other;
    MPI_Aint size;
    make(flavor);
    memset(memory, 0, sizeof in);
    MPI_Win_shared_query(window, next, &size, &unit, &other);
    for (int word = 1; word < WORDS; word++) {
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window), MPI_Barrier(WORLD);
        MPI_Fetch_and_op(&one, &old, MPI_INT, rank, 0, MPI_SUM, window);
        other[word] = 1;
        OK((word % 2 ? MPI_Win_flush : MPI_Win_unlock)(rank, window));
        in[word] = memory[word];
        if (word % 2) OK(MPI_Win_unlock(rank, window));
    }
    MPI_Allreduce(MPI_IN_PLACE, in, WORDS, MPI_INT, MPI_SUM, WORLD);
    for (int word = 1; word < WORDS; word++) CHECK(in[word] > 0);
    OK(MPI_Win_free(&window));
}

#define FLAVOR(body, flavor, ranks) {#body "-" #flavor, body, flavor, ranks, 0, 0}
#define FLAVORS(body, ranks) FLAVOR(body, CREATED, ranks), FLAVOR(body, ALLOCATED, ranks), FLAVOR(body, DYNAMIC, ranks)

static const struct test_case cases[] = {
    FLAVORS(any_datatype_at_either_end, 3),
    FLAVOR(any_datatype_at_either_end, SHARED, 2),
    FLAVORS(pairs_with_padding_keep_it, 3),
    FLAVORS(posts_and_starts_form_a_ring, 3),
    FLAVORS(requests_mix_with_messages, 2),
    FLAVORS(the_target_may_stay_outside_mpi, 2),
    FLAVOR(an_origin_is_still_a_target, CREATED, 2),
    FLAVOR(two_origins_copy_to_each_other, CREATED, 2),
    FLAVOR(an_exclusive_lock_loses_no_update, ALLOCATED, 3),
    FLAVOR(a_load_does_not_pass_a_completed_store, SHARED, 2),
    FLAVORS(bad_input_writes_nothing, 2),
    CASE(detached_memory_is_out_of_reach, 2),
    CASE(one_ranks_bad_argument_fails_them_all, 2),
    CASE(shared_parts_adjoin_and_hints_are_kept, 3),
    {"a_window_starts_fatal", a_window_starts_fatal, 0, 1, 1, 0},
};
RUN_CASES(cases)
