/* Careless programs that MPICH lets run, and programs that make very many objects. */
#include "cases.h"
#include <stdint.h>
#include <sys/resource.h>
#include <unistd.h>

static int number, flag;
static void *found;
static char text[MPI_MAX_ERROR_STRING + MPI_MAX_INFO_VAL];

static void return_errors(void) { MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN); }

static int free_own_key(MPI_Comm comm, int key, void *value, void *state) { return number++, MPI_Comm_free_keyval(&key); }

static void a_freed_key_works_while_any_attribute_has_it(int _) {
    MPI_Comm first, second;
    int key, freed;
    MPI_Comm_dup(WORLD, &first), MPI_Comm_dup(WORLD, &second);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_own_key, &key, NULL), freed = key;
    MPI_Comm_set_attr(first, key, NULL), MPI_Comm_free_keyval(&freed);
    CHECK((MPI_Comm_get_attr(second, key, &found, &flag), !flag));
    MPI_Comm_set_attr(second, key, NULL);
    MPI_Comm_free(&first), MPI_Comm_disconnect(&second);
    CHECK(number == 2 && second == MPI_COMM_NULL);
    return_errors();
    CHECK(MPI_Comm_set_attr(WORLD, key, NULL) == MPI_ERR_KEYVAL);
}

static const char *hint(MPI_Comm comm, const char *key) {
    MPI_Info used;
    MPI_Comm_get_info(comm, &used), MPI_Info_get(used, key, 99, text, &flag), MPI_Info_free(&used);
    return flag ? text : "absent";
}

static void a_communicator_reports_only_the_hints_that_it_knows(int _) {
    MPI_Info given;
    MPI_Comm comm, copy;
    MPI_Info_create(&given), MPI_Info_set(given, "colour", "green");
    MPI_Info_set(given, "mpi_assert_no_any_tag", " True"), MPI_Info_set(given, "mpi_assert_exact_length", "perhaps");
    MPI_Comm_dup_with_info(WORLD, given, &comm), MPI_Comm_dup(comm, &copy);
    CHECK(!strcmp(hint(comm, "colour"), "absent") && !strcmp(hint(comm, "mpi_assert_no_any_tag"), "true"));
    CHECK(!strcmp(hint(comm, "mpi_assert_exact_length"), "false") && !strcmp(hint(copy, "mpi_assert_no_any_tag"), "false"));
    MPI_Info_delete(given, "mpi_assert_no_any_tag"), MPI_Info_set(given, "mpi_assert_no_any_source", "true");
    MPI_Comm_set_info(comm, given);
    CHECK(!strcmp(hint(comm, "mpi_assert_no_any_tag"), "true") && !strcmp(hint(comm, "mpi_assert_no_any_source"), "true"));
}

static void alloc_mem_takes_the_hint_of_an_alignment(int _) {
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", "1048576");
    CHECK((MPI_Alloc_mem(8, info, &found), (uintptr_t)found % 1048576 == 0 && MPI_Free_mem(found) == MPI_SUCCESS));
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "3");
    CHECK(MPI_Alloc_mem(8, info, &found) == MPI_SUCCESS);
}

static void the_tool_interface_calls_no_handler(int _) {
    CHECK(MPI_T_cvar_get_num(&number) != MPI_SUCCESS && MPI_T_finalize() != MPI_SUCCESS);
}

static void any_number_has_an_error_class_and_a_string(int _) {
    int class;
    CHECK((MPI_Error_string(-7, text, &number), strstr(text, "-7")) && class_of(12345) == MPI_ERR_UNKNOWN);
    memset(text, 'a', sizeof text - 1);
    MPI_Add_error_class(&class), MPI_Add_error_string(class, text);
    CHECK((MPI_Error_string(class, text, &number), number == MPI_MAX_ERROR_STRING - 1));
}

static void an_info_key_may_have_the_greatest_length(int _) {
    MPI_Info info;
    memset(text, 'k', MPI_MAX_INFO_KEY);
    MPI_Info_create(&info), MPI_Info_set(info, text, "value");
    CHECK((MPI_Info_get_valuelen(info, text, &number, &flag), flag && number == 5));
}

/* Runs this program again, outside any job, where `early` starts MPI. */
static void start_up_needs_no_output_and_info_env_no_start_up(int _) {
    sprintf(text, "env -u PMI_FD -u PMI_RANK -u PMI_SIZE EARLY=1 /proc/%d/exe", getpid());
    CHECK(system(text) == 0);
}

__attribute__((constructor)) static void early(void) {
    if (!getenv("EARLY")) return;
    CHECK((MPI_Info_get_valuelen(MPI_INFO_ENV, "host", &number, &flag), flag));
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, NULL);
    CHECK((MPI_Query_thread(&number), number == MPI_THREAD_FUNNELED));
    exit(MPI_Finalize());
}

#define GIVES_NULL(output, call, null) (memset(&output, 1, sizeof output), CHECK((call) != MPI_SUCCESS && output == null))

static void a_failed_constructor_gives_the_null_handle(int _) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Errhandler handler;
    MPI_Group group;
    MPI_Info info;
    MPI_Op op;
    MPI_Win window;
    return_errors();
    GIVES_NULL(comm, MPI_Comm_dup(MPI_COMM_NULL, &comm), MPI_COMM_NULL);
    GIVES_NULL(comm, MPI_Comm_split(WORLD, -5, 0, &comm), MPI_COMM_NULL);
    GIVES_NULL(type, MPI_Type_contiguous(-1, MPI_INT, &type), MPI_DATATYPE_NULL);
    GIVES_NULL(handler, MPI_Comm_create_errhandler(NULL, &handler), MPI_ERRHANDLER_NULL);
    GIVES_NULL(group, MPI_Group_incl(MPI_GROUP_EMPTY, 1, (int[]){3}, &group), MPI_GROUP_NULL);
    GIVES_NULL(info, MPI_Info_dup(MPI_INFO_NULL, &info), MPI_INFO_NULL);
    GIVES_NULL(op, MPI_Op_create(NULL, 1, &op), MPI_OP_NULL);
    GIVES_NULL(window, MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_NULL, &window), MPI_WIN_NULL);
    GIVES_NULL(found, MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &found), NULL);
    comm = WORLD;
    CHECK(MPI_Comm_free(&comm) != MPI_SUCCESS && comm == WORLD);
}

static void a_communicator_has_one_group_handle_until_all_are_freed(int _) {
    MPI_Group first, second, stale, other;
    MPI_Comm_group(WORLD, &first), MPI_Comm_group(WORLD, &second), stale = first;
    CHECK(first == second);
    MPI_Group_free(&first);
    CHECK((MPI_Group_size(second, &number), number == 2));
    MPI_Group_free(&second);
    /* The freed handle comes round again, for another group. */
    for (MPI_Comm_group(MPI_COMM_SELF, &other); other != stale; MPI_Comm_group(MPI_COMM_SELF, &other)) MPI_Group_free(&other);
    MPI_Comm_group(WORLD, &first);
    CHECK((MPI_Group_size(first, &number), number == 2));
}

static void on_error(MPI_Comm *comm, int *code, ...) {}

static void more_than_a_million_handles_can_be_leaked(int _) {
    MPI_Errhandler first, last;
    MPI_Comm_create_errhandler(on_error, &first);
    for (int i = 0; i < 1 << 20; i++) MPI_Comm_create_errhandler(on_error, &last);
    CHECK(first != last && MPI_Errhandler_free(&first) == MPI_SUCCESS && MPI_Errhandler_free(&last) == MPI_SUCCESS);
}

static int count_down(MPI_Comm comm, int key, void *value, void *state) { return (intptr_t)value != --number; }

/* With a search through all the others, these would take far longer than a case may. */
static void very_many_attributes_keep_their_order(int _) {
    enum { MANY = 100000 };
    MPI_Comm comm, copy;
    MPI_Comm_dup(WORLD, &comm);
    for (intptr_t i = 0; i < MANY; i++) {
        int key;
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_down, &key, NULL), MPI_Comm_set_attr(comm, key, (void *)i);
    }
    MPI_Comm_dup(comm, &copy);
    CHECK((number = MANY, MPI_Comm_free(&comm), number == 0));
    CHECK((number = MANY, MPI_Comm_free(&copy), number == 0));
}

static int keep_one_more(int kind) {
    static MPI_Info info = MPI_INFO_NULL;
    MPI_Datatype type;
    int key, code;
    if (kind == 0) return MPI_Type_contiguous(2, MPI_INT, &type);
    if (kind == 1) return MPI_Add_error_class(&key);
    if (kind == 2) {
        code = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
        return code ? code : MPI_Comm_set_attr(WORLD, key, NULL);
    }
    if (info == MPI_INFO_NULL) MPI_Info_create(&info);
    sprintf(text, "%0200d", number++);
    return MPI_Info_set(info, text, text);
}

static void running_out_of_memory_is_an_error(int kind) {
    struct rlimit before, tight;
    long pages;
    int code;
    return_errors();
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
    getrlimit(RLIMIT_AS, &before), tight = before, tight.rlim_cur = pages * getpagesize() + (2 << 20);
    setrlimit(RLIMIT_AS, &tight);
    while ((code = keep_one_more(kind)) == MPI_SUCCESS) continue;
    CHECK(code == MPI_ERR_NO_MEM && keep_one_more(kind) == MPI_ERR_NO_MEM);
    CHECK((MPI_Error_string(code, text, &flag), strstr(text, "memory")));
    setrlimit(RLIMIT_AS, &before);
    CHECK(keep_one_more(kind) == MPI_SUCCESS);
}

static const struct test_case cases[] = {
    CASE(a_freed_key_works_while_any_attribute_has_it, 1),
    CASE(a_communicator_reports_only_the_hints_that_it_knows, 1),
    CASE(alloc_mem_takes_the_hint_of_an_alignment, 1),
    CASE(the_tool_interface_calls_no_handler, 1),
    CASE(any_number_has_an_error_class_and_a_string, 1),
    CASE(an_info_key_may_have_the_greatest_length, 1),
    CASE(start_up_needs_no_output_and_info_env_no_start_up, 1),
    CASE(a_failed_constructor_gives_the_null_handle, 1),
    CASE(a_communicator_has_one_group_handle_until_all_are_freed, 2),
    CASE(more_than_a_million_handles_can_be_leaked, 1),
    CASE(very_many_attributes_keep_their_order, 1),
    {"datatypes_run_out_of_memory", running_out_of_memory_is_an_error, 0, 1, 0, 0},
    {"error_classes_run_out_of_memory", running_out_of_memory_is_an_error, 1, 1, 0, 0},
    {"attributes_run_out_of_memory", running_out_of_memory_is_an_error, 2, 1, 0, 0},
    {"info_keys_run_out_of_memory", running_out_of_memory_is_an_error, 3, 1, 0, 0},
};
RUN_CASES(cases)
