/* Spawning, ports and names. A spawned process runs the same case as its parents. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cases.h"

#define SELF MPI_COMM_SELF
#define NO_INFO MPI_INFO_NULL
#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)

static char *program(void) {
    static char path[4096];
    if (!*path) CHECK(readlink("/proc/self/exe", path, sizeof path - 1) > 0);
    return path;
}

static MPI_Comm parent(void) {
    MPI_Comm comm;
    MPI_Comm_get_parent(&comm);
    return comm;
}

static MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static MPI_Comm spawn(const char *name, int count, MPI_Info info, MPI_Comm comm) {
    char *arguments[] = {(char *)name, NULL};
    MPI_Comm children;
    MPI_Comm_spawn(program(), arguments, count, info, 0, comm, &children, MPI_ERRCODES_IGNORE);
    return children;
}

/* The intercommunicator between the first job and `count` children, on either side. */
#define FAMILY(count) (parent() == MPI_COMM_NULL ? spawn(__func__, count, NO_INFO, WORLD) : parent())

static int rank_in(MPI_Comm comm) {
    int own;
    MPI_Comm_rank(comm, &own);
    return own;
}

static int attribute(int key) {
    int *value, is_set;
    MPI_Comm_get_attr(WORLD, key, &value, &is_set);
    return is_set ? *value : -1;
}

static void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_RETURN);
}

/* Every member sends every other a message of each size, and then all reduce. */
static void exchange_with_all(MPI_Comm comm, int longest) {
    int own = rank_in(comm), size, sum, *out = malloc(longest * sizeof *out), *in = malloc(longest * sizeof *in);
    MPI_Comm_size(comm, &size);
    for (int step = 1; step < size; step++) {
        for (int length = 1, from = (own + size - step) % size; length <= longest; length *= 32) {
            for (int i = 0; i < length; i++) out[i] = own * 1000 + i;
            MPI_Sendrecv(out, length, MPI_INT, (own + step) % size, 0, in, length, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
            for (int i = 0; i < length; i++) CHECK(in[i] == from * 1000 + i);
        }
    }
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == size * (size - 1) / 2);
    free(out), free(in);
}

static void messages_and_collectives(int threads) {
    const char *name = threads ? "messages_of_threaded_jobs" : __func__;
    MPI_Comm inter = parent() == MPI_COMM_NULL ? spawn(name, 3, NO_INFO, WORLD) : parent(), merged, copy;
    int is_child = parent() != MPI_COMM_NULL, others, sum, one = 1;
    MPI_Comm_remote_size(inter, &others);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK(others == (is_child ? 2 : 3) && sum == others);
    MPI_Intercomm_merge(inter, is_child, &merged);
    CHECK(rank_in(merged) == rank + 2 * is_child);
    exchange_with_all(merged, 1 << 15);
    /* A job's own communicators keep their lanes, and their contexts stay apart from the others'. */
    for (int round = 0; round < 4; round++) {
        MPI_Comm_dup(round % 2 ? WORLD : merged, &copy);
        exchange_with_all(copy, 1);
        MPI_Comm_free(&copy);
    }
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
    CHECK(parent() == MPI_COMM_NULL);
}

/* More than the sockets and the credit hold, to a receiver that is away. */
static void a_flood_arrives_in_order(int unused) {
    enum { COUNT = 3000, LONG = 1 << 20 };
    static int values[LONG];
    static MPI_Request requests[COUNT + 1];
    MPI_Comm inter = FAMILY(1);
    if (parent() == MPI_COMM_NULL) {
        for (int i = 0; i < LONG; i++) values[i] = i;
        for (int i = 0; i <= COUNT; i++) MPI_Isend(values + i, i < COUNT ? 300 : LONG - i, MPI_INT, 0, 0, inter, requests + i);
        for (int i = 0; i <= COUNT; i++) MPI_Wait(requests + i, MPI_STATUS_IGNORE);
    } else {
        usleep(50000);
        for (int i = 0; i <= COUNT; i++) {
            MPI_Recv(values, LONG, MPI_INT, MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE);
            CHECK(values[0] == i && values[299] == i + 299);
        }
        CHECK(values[LONG - COUNT - 1] == LONG - 1);
    }
    MPI_Comm_disconnect(&inter);
}

static void disconnect_completes_freed_requests(int unused) {
    static int values[1 << 21];
    MPI_Comm inter = FAMILY(1);
    MPI_Request request;
    values[(1 << 21) - 1] = parent() == MPI_COMM_NULL;
    if (parent() == MPI_COMM_NULL) MPI_Isend(values, 1 << 21, MPI_INT, 0, 0, inter, &request);
    else MPI_Irecv(values, 1 << 21, MPI_INT, 0, 0, inter, &request);
    MPI_Request_free(&request);
    MPI_Comm_disconnect(&inter);
    CHECK(values[(1 << 21) - 1] == 1);
}

/* Rank 1 of the parents has never talked to rank 0 of the children. */
static void a_process_that_has_finalized_is_not_lost(int unused) {
    MPI_Comm inter = FAMILY(2);
    int found;
    if (parent() == MPI_COMM_NULL && rank == 1) {
        usleep(200000);
        for (double end = MPI_Wtime() + 0.25; MPI_Wtime() < end; usleep(5000)) MPI_Iprobe(0, 0, inter, &found, MPI_STATUS_IGNORE);
        say("PASS");
    }
    exit(MPI_Finalize());
}

static void count_in(MPI_Win window, long *own, MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank_in(comm), 0, window), *own = 0, MPI_Win_unlock(rank_in(comm), window);
    MPI_Barrier(comm);
    for (long round = 0, seen; round < 10 * size; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, round % size, 0, window);
        MPI_Get(&seen, 1, MPI_LONG, round % size, 0, 1, MPI_LONG, window);
        MPI_Win_flush(round % size, window);
        seen++;
        MPI_Put(&seen, 1, MPI_LONG, round % size, 0, 1, MPI_LONG, window);
        MPI_Win_unlock(round % size, window);
    }
    MPI_Win_fence(0, window);
    CHECK(*own == 10 * size);
    MPI_Win_free(&window);
}

static void windows_and_files(int unused) {
    MPI_Comm inter = FAMILY(2), merged, host;
    MPI_Win window;
    MPI_File file;
    long word, *allocated;
    MPI_Intercomm_merge(inter, parent() != MPI_COMM_NULL, &merged);
    MPI_Win_create(&word, sizeof word, 1, NO_INFO, merged, &window), count_in(window, &word, merged);
    MPI_Win_allocate(sizeof word, 1, NO_INFO, merged, &allocated, &window), count_in(window, allocated, merged);
    MPI_Comm_split_type(merged, MPI_COMM_TYPE_SHARED, 0, NO_INFO, &host);
    MPI_Win_allocate_shared(sizeof word, 1, NO_INFO, host, &allocated, &window), count_in(window, allocated, host);
    int own = rank_in(merged), all[8];
    CHECK(getenv("ON_TWO_HOSTS") || rank_in(host) == own);

    char name[64];
    snprintf(name, sizeof name, "/tmp/swath-dynamic-%d", getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, merged);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(merged, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, NO_INFO, &file);
    MPI_File_write_ordered(file, &own, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_write_at_all(file, (7 - own) * sizeof own, &own, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(merged), MPI_File_sync(file);
    MPI_File_read_at_all(file, 0, all, 8, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < 4; i++) CHECK(all[i] == i && all[7 - i] == i);
    MPI_File_close(&file);
}

/* Each of two ranks has a child of its own. The children meet only through their parents. */
static void strangers_meet(int unused) {
    int is_child = parent() != MPI_COMM_NULL;
    MPI_Comm inter = is_child ? parent() : spawn(__func__, 1, NO_INFO, SELF), pair, across, all;
    MPI_Intercomm_merge(inter, is_child, &pair);
    MPI_Intercomm_create(pair, 0, is_child ? MPI_COMM_NULL : WORLD, 1 - rank, 5, &across);
    MPI_Intercomm_merge(across, 0, &all);
    exchange_with_all(all, 1 << 10);
    MPI_Comm_disconnect(&all), MPI_Comm_disconnect(&across), MPI_Comm_disconnect(&pair), MPI_Comm_disconnect(&inter);
}

static void hints_reach_the_children(int unused) {
    char directory[64], *argument[] = {(char *)__func__, NULL}, *name = strrchr(program(), '/') + 1;
    MPI_Comm inter = parent();
    if (inter == MPI_COMM_NULL) {
        MPI_Info infos[] = {info_of("soft", "1:2"), info_of("soft", "0"), info_of("path", strndup(program(), name - program()))};
        MPI_Info_set(infos[0], "appnum", "7"), MPI_Info_set(infos[0], "env", "FIRST=a b\nSECOND==\\\n");
        MPI_Info_set(infos[2], "wdir", "/usr");
        char *commands[] = {program(), program(), name}, **arguments[] = {argument, argument, argument};
        int counts[] = {3, 1, 1}, codes[5], size;
        MPI_Comm_spawn_multiple(rank == 1 ? 3 : -1, rank == 1 ? commands : NULL, arguments, counts, infos, 1, WORLD, &inter, codes);
        MPI_Comm_remote_size(inter, &size);
        CHECK(size == 3 && attribute(MPI_UNIVERSE_SIZE) >= ranks);
        for (int i = 0; i < 5; i++) CHECK(codes[i] == (i == 2 || i == 3 ? MPI_ERR_SPAWN : MPI_SUCCESS));
    } else if (rank < 2) {
        CHECK(attribute(MPI_APPNUM) == 7 && !strcmp(getenv("FIRST"), "a b") && !strcmp(getenv("SECOND"), "=\\"));
    } else {
        CHECK(attribute(MPI_APPNUM) == 2 && !getenv("FIRST") && !strcmp(getcwd(directory, sizeof directory), "/usr"));
    }
    MPI_Comm_disconnect(&inter);
}

static void *spawn_from_thread(void *comm) {
    MPI_Comm children = spawn("threads_spawn_at_once", 1, NO_INFO, *(MPI_Comm *)comm);
    MPI_Comm_disconnect(&children);
    return NULL;
}

static void threads_spawn_at_once(int unused) {
    MPI_Comm comms[3] = {parent()};
    pthread_t threads[3];
    if (comms[0] != MPI_COMM_NULL) return (void)MPI_Comm_disconnect(comms);
    MPI_Comm_dup(WORLD, comms), comms[1] = comms[2] = SELF;
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, spawn_from_thread, comms + i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void check_spawn_fails(int class, const char *cause, char *command, char *script, MPI_Info info) {
    char *arguments[] = {"-c", script, NULL}, text[MPI_MAX_ERROR_STRING];
    int codes[2] = {0, 0}, length;
    MPI_Comm inter = WORLD;
    int code = MPI_Comm_spawn(command, arguments, 2, info, 0, WORLD, &inter, codes);
    MPI_Error_string(code, text, &length);
    if (!strstr(text, cause)) puts(text);
    CHECK(class_of(code) == class && inter == MPI_COMM_NULL && strstr(text, cause));
    CHECK(class != MPI_ERR_SPAWN || (codes[0] == class && codes[1] == class));
}

static void a_spawn_that_cannot_start_fails(int unused) {
    MPI_Comm inter = parent();
    if (inter != MPI_COMM_NULL) return (void)MPI_Comm_disconnect(&inter);
    return_errors();
    check_spawn_fails(MPI_ERR_SPAWN, "No such file", "./no-such-program", "true", NO_INFO);
    check_spawn_fails(MPI_ERR_SPAWN, "not executable", "/etc/passwd", "true", NO_INFO);
    check_spawn_fails(MPI_ERR_SPAWN, "not a directory", "sh", "true", info_of("wdir", "/no/such/folder"));
    check_spawn_fails(MPI_ERR_ARG, "soft", "sh", "true", info_of("soft", "3:4"));
    check_spawn_fails(MPI_ERR_ARG, "env", "sh", "true", info_of("env", "NAME"));
    check_spawn_fails(MPI_ERR_ARG, "null", NULL, "true", NO_INFO);
    FAILS(ROOT, MPI_Comm_spawn("sh", MPI_ARGV_NULL, 1, NO_INFO, ranks, WORLD, &inter, MPI_ERRCODES_IGNORE));
    FAILS(ARG, MPI_Comm_spawn("sh", MPI_ARGV_NULL, -1, NO_INFO, 0, WORLD, &inter, MPI_ERRCODES_IGNORE));
    inter = spawn(__func__, 1, NO_INFO, WORLD);
    CHECK(MPI_Comm_disconnect(&inter) == MPI_SUCCESS);
}

/* Only Swath's launcher reports these. */
static void own_launcher_reports_a_death_at_start_up(int unused) {
    char script[4200];
    return_errors();
    check_spawn_fails(MPI_ERR_SPAWN, "not this host", "sh", "true", info_of("host", "elsewhere.invalid"));
    check_spawn_fails(MPI_ERR_SPAWN, "before it had started MPI", "sh", "true", info_of("host", "localhost"));
    check_spawn_fails(MPI_ERR_SPAWN, "signal 9", "sh", "kill -9 $$", NO_INFO);
    /* One rank waits in MPI_Init for another that has failed. */
    snprintf(script, sizeof script, "[ $PMI_RANK = 0 ] && exec '%s' %s; sleep 0.1; exit 3", program(), __func__);
    check_spawn_fails(MPI_ERR_SPAWN, "status 3", "sh", script, NO_INFO);
    snprintf(script, sizeof script, "SWATH_TRANSPORT=none exec '%s' %s", program(), __func__);
    check_spawn_fails(MPI_ERR_SPAWN, "before it had started", "sh", script, NO_INFO);
}

/* A child finds its parent's port by name, and connects again after it has disconnected. */
static void ports_and_names(int unused) {
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    int is_child = parent() != MPI_COMM_NULL, others;
    if (!is_child && rank == 1) MPI_Open_port(NO_INFO, port), MPI_Publish_name("a service\n", NO_INFO, port);
    if (!is_child) MPI_Barrier(WORLD);
    MPI_Comm inter = FAMILY(2), merged;
    MPI_Comm_disconnect(&inter);
    if (is_child && rank == 0) MPI_Lookup_name("a service\n", NO_INFO, found), strcat(found, "\r\n");
    for (int round = 0; round < 3; round++) {
        if (is_child) MPI_Comm_connect(rank == 0 ? found : NULL, NO_INFO, 0, WORLD, &inter);
        else MPI_Comm_accept(rank == 1 ? port : NULL, NO_INFO, 1, WORLD, &inter);
        MPI_Comm_remote_size(inter, &others);
        CHECK(others == 2);
        MPI_Intercomm_merge(inter, round % 2, &merged);
        exchange_with_all(merged, 1 << 10);
        MPI_Comm_disconnect(&merged), MPI_Comm_disconnect(&inter);
    }
    if (!is_child && rank == 1) MPI_Unpublish_name("a service\n", NO_INFO, port), MPI_Close_port(port);
}

static void bad_ports_and_names(int unused) {
    char port[MPI_MAX_PORT_NAME], other[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    return_errors();
    if (rank == 0) MPI_Open_port(NO_INFO, port);
    FAILS(PORT, MPI_Comm_connect("not a port", NO_INFO, 0, WORLD, &inter));
    FAILS(PORT, MPI_Comm_connect(port, info_of("timeout", "20ms"), 0, WORLD, &inter));
    FAILS(ARG, MPI_Comm_connect(port, info_of("timeout", "soon"), 0, WORLD, &inter));
    FAILS(ROOT, MPI_Comm_accept(port, NO_INFO, -1, WORLD, &inter));
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    FAILS(PORT, MPI_Comm_accept(port, NO_INFO, 1, WORLD, &inter));

    /* The accept passes over the caller that gave up, and the one with a wrong secret. */
    char *last = strcpy(other, port) + strlen(port) - 1;
    *last = *last == '0' ? '1' : '0';
    if (rank == 1) FAILS(PORT, MPI_Comm_connect(other, NO_INFO, 0, SELF, &inter));
    CHECK((rank ? MPI_Comm_connect : MPI_Comm_accept)(port, NO_INFO, 0, SELF, &inter) == MPI_SUCCESS);
    MPI_Comm_disconnect(&inter);
    if (rank == 0) {
        CHECK(MPI_Publish_name("taken", NO_INFO, port) == MPI_SUCCESS);
        FAILS(SERVICE, MPI_Publish_name("taken", NO_INFO, other));
        FAILS(SERVICE, MPI_Unpublish_name("taken", NO_INFO, other));
        CHECK(MPI_Unpublish_name("taken", NO_INFO, port) == MPI_SUCCESS);
        FAILS(NAME, MPI_Lookup_name("taken", NO_INFO, other));
        FAILS(SERVICE, MPI_Publish_name("", NO_INFO, port));
        CHECK(MPI_Close_port(port) == MPI_SUCCESS);
        FAILS(PORT, MPI_Close_port(port));
    }
    FAILS(PORT, MPI_Comm_connect(port, NO_INFO, 0, WORLD, &inter));
    FAILS(ARG, MPI_Comm_join(-1, &inter));
    FAILS(ARG, MPI_Comm_join(socket(AF_UNIX, SOCK_STREAM, 0), &inter));
}

static void own_launcher_join_leaves_the_socket_as_it_was(int unused) {
    MPI_Comm inter = FAMILY(1), joined, merged;
    struct sockaddr_un address = {AF_UNIX};
    int is_child = parent() != MPI_COMM_NULL, connected = socket(AF_UNIX, SOCK_STREAM, 0);
    if (!is_child) {
        snprintf(address.sun_path + 1, 64, "swath-join-test-%d", getpid());
        CHECK(!bind(connected, (void *)&address, sizeof address) && !listen(connected, 1));
    }
    MPI_Bcast(&address, sizeof address, MPI_BYTE, is_child ? 0 : MPI_ROOT, inter);
    MPI_Comm_disconnect(&inter);
    if (is_child) CHECK(!connect(connected, (void *)&address, sizeof address));
    else connected = accept(connected, NULL, NULL);
    MPI_Comm_join(connected, &joined);
    char byte = 'a' + is_child;
    CHECK(write(connected, &byte, 1) == 1 && read(connected, &byte, 1) == 1 && byte == 'b' - is_child);
    close(connected);
    MPI_Intercomm_merge(joined, 0, &merged);
    exchange_with_all(merged, 1 << 10);
}

#define THREADED(name, body, variant, ranks) {#name, body, variant, ranks, 0, 1}

static const struct test_case cases[] = {
    CASE(messages_and_collectives, 2),
    THREADED(messages_of_threaded_jobs, messages_and_collectives, 1, 2),
    CASE(a_flood_arrives_in_order, 1),
    CASE(disconnect_completes_freed_requests, 1),
    CASE(a_process_that_has_finalized_is_not_lost, 2),
    CASE(windows_and_files, 2),
    CASE(strangers_meet, 2),
    CASE(hints_reach_the_children, 2),
    THREADED(threads_spawn_at_once, threads_spawn_at_once, 0, 2),
    CASE(a_spawn_that_cannot_start_fails, 2),
    CASE(own_launcher_reports_a_death_at_start_up, 2),
    CASE(ports_and_names, 2),
    CASE(bad_ports_and_names, 2),
    CASE(own_launcher_join_leaves_the_socket_as_it_was, 1),
};
RUN_CASES(cases)
