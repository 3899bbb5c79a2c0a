/* Sessions: without MPI_Init, and before, during and after it. */
#define OWN_START
#include "cases.h"
#include <pthread.h>
#include <unistd.h>

struct library {
    MPI_Session session;
    MPI_Comm comm;
};

static struct library open_library(const char *set, const char *tag) {
    struct library library;
    MPI_Group group;
    CHECK(!MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &library.session));
    CHECK(!MPI_Group_from_session_pset(library.session, set, &group));
    CHECK(!MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &library.comm));
    MPI_Group_free(&group);
    return library;
}

static struct library open_world(void) {
    struct library library = open_library("mpi://WORLD", "world");
    MPI_Comm_rank(library.comm, &rank), MPI_Comm_size(library.comm, &ranks);
    return library;
}

static void use(MPI_Comm comm) {
    int size, sum = 1;
    MPI_Request request;
    MPI_Comm_size(comm, &size);
    CHECK(!MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm, &request));
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && sum == size);
}

static void use_and_close(struct library library) {
    use(library.comm), MPI_Comm_free(&library.comm);
    CHECK(!MPI_Session_finalize(&library.session) && library.session == MPI_SESSION_NULL);
}

static int stage(void) {
    int has_begun, has_ended;
    MPI_Initialized(&has_begun), MPI_Finalized(&has_ended);
    return has_begun + has_ended;
}

static void use_network(int wanted) {
    if (wanted) setenv("SWATH_TRANSPORT", "ofi", 1), setenv("FI_PROVIDER", "tcp", 1);
}

/* Rank 0 alone has a session that overlaps the others. */
static void several_in_a_row_need_no_init(int network) {
    use_network(network);
    use_and_close(open_world());
    struct library own = {0};
    if (rank == 0) own = open_library("mpi://self", "own");
    for (int i = 0; i < 3; i++) use_and_close(open_world());
    if (rank == 0) use_and_close(own);
    CHECK(ranks == 3 && stage() == 0);
}

static void a_session_may_outlast_the_world_at_both_ends(int unused) {
    struct library library = open_world();
    start_world(MPI_THREAD_SINGLE), use(WORLD), use(library.comm);
    if (rank == 0) usleep(200000);
    double began = MPI_Wtime();
    MPI_Finalize();
    CHECK(stage() == 2 && (rank == 0 || MPI_Wtime() - began > 0.01));
    use_and_close(library);
}

static void sessions_come_before_during_and_after_the_world(int network) {
    use_network(network);
    use_and_close(open_world());
    start_world(MPI_THREAD_SINGLE), use_and_close(open_world()), use(WORLD), MPI_Finalize();
    use_and_close(open_world()), use_and_close(open_world());
    CHECK(stage() == 2);
}

static int finalize_says(const char *words) {
    char said[1024] = "";
    int original = dup(2), file = fileno(tmpfile());
    dup2(file, 2);
    CHECK(!MPI_Finalize());
    dup2(original, 2);
    return pread(file, said, sizeof said - 1, 0) > 0 && strstr(said, words);
}

static void only_one_rank_has_a_session_when_the_world_ends(int network) {
    use_network(network);
    start_world(MPI_THREAD_SINGLE);
    struct library own = {0};
    if (rank == 1) own = open_library("mpi://SELF", "own");
    CHECK(finalize_says("rank 2 had no session open") == (rank == 1));
    if (rank == 1) use_and_close(own);
}

/* Rank 1 stays in a barrier for some time after rank 0 has begun to finalize. */
static void finalize_names_a_missing_rank_and_is_no_barrier_of_the_world(int unused) {
    MPI_Request barrier;
    int is_over = 0;
    setenv("SWATH_WATCHDOG", "0.05", 1);
    struct library library = open_world();
    start_world(MPI_THREAD_SINGLE), MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Ibarrier(WORLD, &barrier);
        for (int i = 0; i < 100 && !is_over; i++) usleep(10000), MPI_Test(&barrier, &is_over, MPI_STATUS_IGNORE);
    }
    CHECK(!is_over && finalize_says("waiting for rank 1") == (rank == 0));
    use_and_close(library);
}

static void *library_thread(void *tag) {
    for (int i = 0; i < 10; i++) use_and_close(open_library("mpi://WORLD", tag));
    return NULL;
}

static void threads_open_sessions_of_their_own(int unused) {
    pthread_t threads[3];
    char *tags[] = {"a", "b", "c"};
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, library_thread, tags[i]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void the_last_session_delivers_a_freed_send(int unused) {
    static char data[1 << 20];
    struct library library = open_world();
    MPI_Request request;
    memset(data, rank == 0, sizeof data);
    if (rank == 0) MPI_Isend(data, sizeof data, MPI_CHAR, 1, 0, library.comm, &request), MPI_Request_free(&request);
    else usleep(100000), MPI_Recv(data, sizeof data, MPI_CHAR, 0, 0, library.comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&library.comm), MPI_Session_finalize(&library.session);
    CHECK(!memchr(data, 0, sizeof data));
    memset(data, 0, sizeof data);
}

static void a_buffer_serves_only_what_derives_from_its_session(int unused) {
    struct library first = open_world(), second = open_world();
    char room[MPI_BSEND_OVERHEAD + 8];
    void *detached;
    int value = 3, size;
    MPI_Comm child;
    MPI_Comm_split(first.comm, 0, 0, &child), MPI_Session_attach_buffer(first.session, room, sizeof room);
    CHECK(MPI_Bsend(&value, 1, MPI_INT, 0, 0, second.comm) == MPI_ERR_BUFFER);
    CHECK(!MPI_Bsend(&value, 1, MPI_INT, 0, 0, child) && !MPI_Recv(&size, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE) && size == 3);
    CHECK(MPI_Session_attach_buffer(first.session, room, sizeof room) == MPI_ERR_BUFFER);
    CHECK(!MPI_Session_detach_buffer(first.session, &detached, &size) && detached == room && size == sizeof room);
    MPI_Comm_free(&child), use_and_close(first), use_and_close(second);
}

static struct library kept;
static void close_kept(void) { use_and_close(kept); }

/* The launcher fails a job with a rank that has not left it. */
static void an_exit_handler_may_close_the_last_session(int unused) {
    atexit(close_kept);
    use_and_close(open_world());
    kept = open_world();
}

static int has_value(MPI_Info info, const char *key, const char *expected) {
    char value[64];
    int room = sizeof value, found;
    MPI_Info_get_string(info, key, &room, value, &found);
    return found && !strcmp(value, expected);
}

static void process_sets_and_hints_are_described(int unused) {
    struct library library = open_world();
    MPI_Info info;
    MPI_Session funneled;
    MPI_Comm part;
    char name[MPI_MAX_PSET_NAME_LEN];
    int count, room = 0, level;
    MPI_Session_get_num_psets(library.session, MPI_INFO_NULL, &count);
    MPI_Session_get_nth_pset(library.session, MPI_INFO_NULL, 0, &room, NULL);
    MPI_Session_get_nth_pset(library.session, MPI_INFO_NULL, 0, &room, name);
    MPI_Session_get_pset_info(library.session, name, &info), MPI_Query_thread(&level);
    CHECK(count == 2 && room == 12 && !strcmp(name, "mpi://WORLD") && has_value(info, "mpi_size", "2") && level == MPI_THREAD_MULTIPLE);
    const char *sets[] = {"mpi://SELF", "mpi://WORLD", "mpi://other"};
    for (int i = 0; i < 3; i++) {
        MPI_Info_set(info, "mpi_pset_name", sets[i]), count = 3;
        MPI_Comm_split_type(library.comm, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info, &part);
        if (part != MPI_COMM_NULL) MPI_Comm_size(part, &count);
        CHECK(count == i + 1);
    }
    MPI_Info_set(info, "thread_level", " mpi_thread_funneled");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &funneled), MPI_Session_get_info(funneled, &info);
    CHECK(has_value(info, "thread_level", "MPI_THREAD_FUNNELED"));
    MPI_Session_finalize(&funneled), use_and_close(library);
}

static MPI_Session handled;
static int raised;
static void on_error(MPI_Session *session, int *code, ...) { handled = *session, raised = *code; }

static void errors_go_to_the_sessions_handler(int unused) {
    MPI_Errhandler handler;
    MPI_Session session;
    MPI_Group group;
    MPI_Info info;
    MPI_Session_create_errhandler(on_error, &handler);
    MPI_Info_create(&info), MPI_Info_set(info, "thread_level", "many");
    CHECK(MPI_Session_init(info, handler, &session) == MPI_ERR_ARG && raised == MPI_ERR_ARG);
    CHECK(session == MPI_SESSION_NULL && handled == MPI_SESSION_NULL);
    MPI_Session_init(MPI_INFO_NULL, handler, &session), MPI_Errhandler_free(&handler);
    CHECK(MPI_Group_from_session_pset(session, "mpi://MOON", &group) == MPI_ERR_ARG && handled == session && group == MPI_GROUP_NULL);
    CHECK(MPI_Session_set_errhandler(session, MPI_ERRHANDLER_NULL) == MPI_ERR_ERRHANDLER && raised == MPI_ERR_ERRHANDLER);
    MPI_Session_finalize(&session);
}

enum { WORLD_BEFORE, WORLD_AFTER, OLD_COMMUNICATOR, NO_SESSION, FINALIZE };

static void misuse(int kind) {
    MPI_Comm comm = WORLD;
    if (kind == WORLD_AFTER || kind == OLD_COMMUNICATOR) start_world(MPI_THREAD_SINGLE);
    if (kind == OLD_COMMUNICATOR) MPI_Comm_dup(WORLD, &comm), MPI_Finalize();
    struct library library = open_world();
    if (kind == WORLD_AFTER) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Finalize();
    if (kind == NO_SESSION) MPI_Session_finalize(&library.session), comm = library.comm;
    say("ARMED");
    kind == FINALIZE ? MPI_Finalize() : MPI_Barrier(comm);
}

static const struct test_case cases[] = {
    CASE(several_in_a_row_need_no_init, 3),
    {"several_in_a_row_on_a_network", several_in_a_row_need_no_init, 1, 3},
    CASE(a_session_may_outlast_the_world_at_both_ends, 2),
    CASE(sessions_come_before_during_and_after_the_world, 3),
    {"sessions_come_after_the_world_on_a_network", sessions_come_before_during_and_after_the_world, 1, 2},
    CASE(only_one_rank_has_a_session_when_the_world_ends, 3),
    {"only_one_rank_has_a_session_on_a_network", only_one_rank_has_a_session_when_the_world_ends, 1, 3},
    CASE(finalize_names_a_missing_rank_and_is_no_barrier_of_the_world, 2),
    CASE(threads_open_sessions_of_their_own, 2),
    CASE(the_last_session_delivers_a_freed_send, 2),
    CASE(a_buffer_serves_only_what_derives_from_its_session, 1),
    CASE(an_exit_handler_may_close_the_last_session, 2),
    CASE(process_sets_and_hints_are_described, 2),
    CASE(errors_go_to_the_sessions_handler, 1),
    {"the_world_needs_init", misuse, WORLD_BEFORE, 1, 1},
    {"the_world_ends_with_finalize", misuse, WORLD_AFTER, 1, 1},
    {"its_communicators_end_with_it", misuse, OLD_COMMUNICATOR, 1, 1},
    {"a_call_needs_an_open_session", misuse, NO_SESSION, 1, 1},
    {"finalize_needs_init", misuse, FINALIZE, 1, 1},
};
RUN_CASES(cases)
