/* MPI_T: the settings as control variables, and the counters as performance variables. */
#define OWN_START
#include "cases.h"
#include <pthread.h>
#include <unistd.h>

typedef unsigned long long Value;
static MPI_T_pvar_session session;

static void start_tools(int level) {
    int provided;
    CHECK(MPI_T_init_thread(level, &provided) == MPI_SUCCESS && provided == level);
    CHECK(MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
}

static MPI_T_cvar_handle control(const char *name) {
    int index, count;
    MPI_T_cvar_handle handle;
    CHECK(!MPI_T_cvar_get_index(name, &index) && !MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) && count == 4096);
    return handle;
}

static int reads(MPI_T_cvar_handle handle, const char *expected) {
    char text[4096];
    return !MPI_T_cvar_read(handle, text) && !strcmp(text, expected);
}

static MPI_T_pvar_handle meter(const char *name, int class) {
    int index, count;
    MPI_T_pvar_handle handle;
    CHECK(!MPI_T_pvar_get_index(name, class, &index) && !MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    return handle;
}

static Value value(MPI_T_pvar_handle handle) {
    Value found;
    CHECK(!MPI_T_pvar_read(session, handle, &found));
    return found;
}

static void swap(int times) {
    char bytes[200] = {0};
    while (times--) MPI_Sendrecv(bytes, 100, MPI_CHAR, !rank, 0, bytes + 100, 100, MPI_CHAR, !rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void the_interface_is_counted(int unused) {
    int count;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    start_tools(MPI_THREAD_SINGLE), start_tools(MPI_THREAD_FUNNELED);
    CHECK(!MPI_T_finalize() && !MPI_T_cvar_get_num(&count) && count > 0);
    CHECK(!MPI_T_finalize() && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}

static void a_setting_is_written_before_start_up(int unused) {
    setenv("SWATH_EAGER_BUDGET", " 1 MiB", 1), setenv("SWATH_TRANSPORT", "shm", 1);
    start_tools(MPI_THREAD_SINGLE);
    MPI_T_cvar_handle budget = control("SWATH_EAGER_BUDGET"), attach = control("SWATH_CROSS_MEMORY");
    CHECK(reads(budget, "1048576") && reads(attach, "on"));
    CHECK(MPI_T_cvar_write(budget, "plenty") == MPI_T_ERR_INVALID && reads(budget, "1048576"));
    CHECK(!MPI_T_cvar_write(budget, "2m") && !MPI_T_cvar_write(attach, "No"));
    CHECK(MPI_T_cvar_write(control("SWATH_LIBFABRIC"), "x") == MPI_T_ERR_CVAR_SET_NEVER);
    MPI_T_pvar_handle copied = meter("shm_rendezvous_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_start(session, copied);
    start_world(MPI_THREAD_SINGLE);
    CHECK(reads(budget, "2097152") && reads(attach, "off"));
    CHECK(MPI_T_cvar_write(attach, "on") == MPI_T_ERR_CVAR_SET_NOT_NOW);
    static char large[2][1 << 20];
    MPI_Sendrecv(large[0], 1 << 20, MPI_CHAR, !rank, 0, large[1], 1 << 20, MPI_CHAR, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    CHECK(value(copied) == 1 << 20);
}

static void a_sum_counts_while_it_is_started(int unused) {
    setenv("SWATH_TRANSPORT", "shm", 1);
    start_world(MPI_THREAD_SINGLE), start_tools(MPI_THREAD_SINGLE);
    MPI_T_pvar_handle messages = meter("shm_eager_messages", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle bytes = meter("shm_eager_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_handle lent = meter("credit_lent_bytes", MPI_T_PVAR_CLASS_LEVEL);
    Value old, seven = 7;
    swap(1);
    CHECK(value(messages) == 0 && !MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    swap(3);
    CHECK(!MPI_T_pvar_stop(session, messages));
    swap(2);
    CHECK(value(messages) == 3 && value(bytes) == 500);
    CHECK(!MPI_T_pvar_readreset(session, bytes, &old) && old == 500 && !MPI_T_pvar_write(session, messages, &seven));
    MPI_T_pvar_start(session, messages), swap(1);
    CHECK(value(messages) == 8 && value(bytes) == 100);
    CHECK(!MPI_T_pvar_reset(session, MPI_T_PVAR_ALL_HANDLES) && value(messages) == 0);
    CHECK(MPI_T_pvar_stop(session, lent) == MPI_T_ERR_PVAR_NO_STARTSTOP && MPI_T_pvar_reset(session, lent) == MPI_T_ERR_PVAR_NO_WRITE);
    MPI_Finalize();
}

static void *watch(void *handle) {
    while (value(handle) < 2000) continue;
    return NULL;
}

static void a_tools_thread_reads_beside_the_program(int unused) {
    pthread_t thread;
    setenv("SWATH_TRANSPORT", "shm", 1);
    start_world(MPI_THREAD_SINGLE), start_tools(MPI_THREAD_MULTIPLE);
    MPI_T_pvar_handle messages = meter("shm_eager_messages", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_start(session, messages);
    pthread_create(&thread, NULL, watch, messages);
    for (int i = 0; i < 2000; i++) {
        int sent = i, got = -1;
        MPI_Sendrecv(&sent, 1, MPI_INT, 0, 0, &got, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(got == i);
    }
    pthread_join(thread, NULL);
    MPI_Finalize();
}

/* The variant says whether the job uses the network. */
static void every_printed_counter_is_a_variable(int uses_network) {
    FILE *log = tmpfile();
    char word[100];
    int known = 0, index;
    setenv("SWATH_STATS", "1", 1);
    if (uses_network) setenv("SWATH_TRANSPORT", "ofi", 1), setenv("FI_PROVIDER", "tcp", 1);
    start_world(MPI_THREAD_SINGLE), start_tools(MPI_THREAD_SINGLE), swap(1);
    dup2(fileno(log), 2), MPI_Finalize(), rewind(log);
    while (fscanf(log, "%99s", word) == 1) {
        if (!strchr(word, '=')) continue;
        *strchr(word, '=') = 0;
        int classes[] = {MPI_T_PVAR_CLASS_COUNTER, MPI_T_PVAR_CLASS_AGGREGATE, MPI_T_PVAR_CLASS_LEVEL, MPI_T_PVAR_CLASS_GENERIC}, found = 0;
        for (int i = 0; i < 4; i++) found += !MPI_T_pvar_get_index(word, classes[i], &index);
        if (found != 1) fail(__LINE__, word);
        known++;
    }
    CHECK(known > 20);
}

static void categories_hold_each_variable_once(int unused) {
    int categories, controls, variables, seen[2][200] = {{0}}, indices[200], counts[2], events;
    start_tools(MPI_THREAD_SINGLE);
    MPI_T_category_get_num(&categories), MPI_T_cvar_get_num(&controls), MPI_T_pvar_get_num(&variables);
    for (int c = 0; c < categories; c++) {
        CHECK(!MPI_T_category_get_info(c, NULL, NULL, NULL, NULL, &counts[0], &counts[1], NULL));
        CHECK(!MPI_T_category_get_num_events(c, &events) && events == 0);
        for (int kind = 0; kind < 2; kind++) {
            CHECK(!(kind ? MPI_T_category_get_pvars : MPI_T_category_get_cvars)(c, 200, indices));
            for (int i = 0; i < counts[kind]; i++) seen[kind][indices[i]]++;
        }
    }
    for (int i = 0; i < 200; i++) CHECK(seen[0][i] == (i < controls) && seen[1][i] == (i < variables));
}

static void bad_input_returns_its_code(int unused) {
    int number, room = 4;
    char name[4];
    Value found;
    MPI_T_pvar_session other;
    MPI_T_event_registration registration;
    start_world(MPI_THREAD_SINGLE), start_tools(MPI_THREAD_SINGLE);
    CHECK(!MPI_T_category_get_info(0, name, &room, NULL, NULL, NULL, NULL, NULL) && !strcmp(name, "set"));
    CHECK(MPI_T_category_get_info(-1, name, &room, NULL, NULL, NULL, NULL, NULL) == MPI_T_ERR_INVALID_INDEX);
    CHECK(MPI_T_cvar_get_index("SWATH", &number) == MPI_T_ERR_INVALID_NAME && MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID);
    CHECK(MPI_T_cvar_read(MPI_T_CVAR_HANDLE_NULL, name) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(!MPI_T_event_get_num(&number) && number == 0 && !MPI_T_source_get_num(&number) && number == 0);
    CHECK(MPI_T_event_handle_alloc(0, NULL, MPI_INFO_NULL, &registration) == MPI_T_ERR_INVALID_INDEX);
    MPI_T_pvar_handle handle = meter("copied_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_session_create(&other);
    CHECK(MPI_T_pvar_read(other, handle, &found) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(MPI_T_pvar_read(session, MPI_T_PVAR_ALL_HANDLES, &found) == MPI_T_ERR_INVALID_HANDLE);
    other = session;
    CHECK(!MPI_T_pvar_session_free(&session) && session == MPI_T_PVAR_SESSION_NULL);
    CHECK(MPI_T_pvar_read(other, handle, &found) == MPI_T_ERR_INVALID_SESSION);
    MPI_Finalize();
}

static void the_types_of_fortran_are_known(int unused) {
    char text[8];
    int room = 8, found;
    long long yes = -1, no = -1;
    MPI_Info info;
    start_world(MPI_THREAD_SINGLE), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Abi_get_fortran_info(&info), MPI_Info_get_string(info, "mpi_double_precision_size", &room, text, &found);
    CHECK(found && !strcmp(text, "8") && MPI_Abi_set_fortran_info(info) == MPI_ERR_ABI);
    CHECK(!MPI_Abi_get_fortran_booleans(8, &yes, &no, &found) && found && yes == 1 && no == 0);
    CHECK(MPI_Abi_get_fortran_booleans(3, &yes, &no, &found) == MPI_ERR_ARG);
    CHECK(MPI_Abi_set_fortran_booleans(8, &yes, &no) == MPI_ERR_ABI);
    MPI_Finalize();
}

static const struct test_case cases[] = {
    CASE(the_interface_is_counted, 1),
    CASE(a_setting_is_written_before_start_up, 2),
    CASE(a_sum_counts_while_it_is_started, 2),
    CASE(a_tools_thread_reads_beside_the_program, 1),
    CASE(every_printed_counter_is_a_variable, 2),
    {"every_printed_counter_of_libfabric_is_a_variable", every_printed_counter_is_a_variable, 1, 2},
    CASE(categories_hold_each_variable_once, 1),
    CASE(bad_input_returns_its_code, 1),
    CASE(the_types_of_fortran_are_known, 1),
};
RUN_CASES(cases)
