/* What only C has: attributes, info, decoding, handle conversions and the lifetimes of handles. */
#include "cases.h"
#include <limits.h>
#include <stdint.h>

static int number, flag, deletions, deleted[8], refusal;
static void *found;

static int note(MPI_Comm comm, int key, void *value, void *state) {
    if (!refusal) deleted[deletions++] = (intptr_t)value;
    return refusal;
}

static int key_with(MPI_Comm_copy_attr_function *copy, MPI_Comm_delete_attr_function *delete) {
    int key;
    MPI_Comm_create_keyval(copy, delete, &key, NULL);
    return key;
}

static void attributes_follow_their_callbacks(int _) {
    MPI_Comm first, second;
    int copied = key_with(MPI_COMM_DUP_FN, note), dropped = key_with(MPI_COMM_NULL_COPY_FN, note), freed = copied;
    MPI_Comm_dup(WORLD, &first), MPI_Comm_set_errhandler(first, MPI_ERRORS_RETURN);
    MPI_Comm_set_attr(first, copied, (void *)1), MPI_Comm_set_attr(first, copied, (void *)2);
    MPI_Comm_set_attr(first, dropped, (void *)3);
    CHECK(deletions == 1 && deleted[0] == 1);
    MPI_Comm_free_keyval(&freed);
    MPI_Comm_dup(first, &second);
    CHECK((MPI_Comm_get_attr(second, copied, &found, &flag), flag && found == (void *)2));
    CHECK((MPI_Comm_get_attr(second, dropped, &found, &flag), !flag));
    refusal = MPI_ERR_QUOTA;
    CHECK(MPI_Comm_free(&first) == MPI_ERR_QUOTA && MPI_Barrier(first) == MPI_SUCCESS);
    refusal = 0;
    MPI_Comm_free(&first), MPI_Comm_free(&second);
    CHECK(deletions == 4 && deleted[1] == 3 && deleted[2] == 2 && first == MPI_COMM_NULL);
    CHECK((MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &found, &flag), flag && *(int *)found == INT_MAX));
}

static int last_words(MPI_Comm comm, int key, void *value, void *state) {
    CHECK((MPI_Finalized(&flag), !flag));
    MPI_Allreduce(&ranks, &number, 1, MPI_INT, MPI_SUM, WORLD);
    return MPI_SUCCESS;
}

static void check_last_words(void) {
    if (number != ranks * ranks) _Exit(1);
}

static void finalize_first_deletes_the_attributes_of_self(int _) {
    MPI_Comm_set_attr(MPI_COMM_SELF, key_with(MPI_COMM_NULL_COPY_FN, last_words), NULL);
    atexit(check_last_words);
}

static void info_truncates_to_the_room_given(int _) {
    MPI_Info info;
    char text[8] = "-------";
    int room = 0;
    MPI_Info_create(&info), MPI_Info_set(info, "key", "first"), MPI_Info_set(info, "key", "second");
    CHECK((MPI_Info_get_string(info, "key", &room, NULL, &flag), flag && room == 7));
    CHECK((room = 3, MPI_Info_get_string(info, "key", &room, text, &flag), !memcmp(text, "se\0----", 8)));
    CHECK((MPI_Info_get(info, "key", 3, text, &flag), !memcmp(text, "sec\0---", 8)));
    CHECK((MPI_Info_get_nkeys(info, &number), number == 1));
    CHECK((MPI_Info_get_valuelen(info, "other", &number, &flag), !flag));
}

static void a_type_decodes_after_its_parts_are_freed(int _) {
    MPI_Datatype inner, outer, parts[2], part;
    MPI_Count lengths[4], large[8];
    MPI_Aint addresses[1];
    int integers[2], combiner;
    MPI_Type_create_hvector(2, 1, 24, MPI_INT, &inner);
    MPI_Type_create_struct_c(2, (MPI_Count[]){1, 3}, (MPI_Count[]){0, 64}, (MPI_Datatype[]){inner, MPI_CHAR}, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_envelope_c(outer, lengths, lengths + 1, lengths + 2, lengths + 3, &combiner);
    CHECK(combiner == MPI_COMBINER_STRUCT && !memcmp(lengths, (MPI_Count[]){0, 0, 5, 2}, sizeof lengths));
    MPI_Type_get_contents_c(outer, 0, 0, 8, 2, NULL, NULL, large, parts);
    CHECK(!memcmp(large, (MPI_Count[]){2, 1, 3, 0, 64}, 40) && parts[1] == MPI_CHAR);
    MPI_Type_free(&outer);
    MPI_Type_get_contents(parts[0], 2, 1, 1, integers, addresses, &part);
    CHECK(integers[0] == 2 && integers[1] == 1 && addresses[0] == 24 && part == MPI_INT);
    CHECK(MPI_Type_free(&parts[0]) == MPI_SUCCESS);
}

static void a_long_chain_of_duplicates_can_be_freed(int _) {
    MPI_Datatype type, next;
    MPI_Type_dup(MPI_INT, &type);
    for (int i = 0; i < 300000; i++) MPI_Type_dup(type, &next), MPI_Type_free(&type), type = next;
    CHECK((MPI_Type_size(type, &number), number == 4 && MPI_Type_free(&type) == MPI_SUCCESS));
}

static void a_size_too_large_for_an_int_is_undefined(int _) {
    MPI_Datatype type;
    MPI_Status status;
    MPI_Count size;
    MPI_Type_contiguous_c(5LL << 30, MPI_BYTE, &type);
    CHECK((MPI_Type_size(type, &number), number == MPI_UNDEFINED));
    CHECK((MPI_Type_size_c(type, &size), size == 5LL << 30));
    MPI_Status_set_cancelled(&status, 1), MPI_Status_set_elements_c(&status, MPI_BYTE, 5LL << 30);
    CHECK((MPI_Get_count(&status, MPI_BYTE, &number), number == MPI_UNDEFINED));
    CHECK((MPI_Get_count(&status, type, &number), number == 1));
    CHECK((MPI_Test_cancelled(&status, &flag), flag));
}

static void count_error(MPI_Comm *comm, int *code, ...) { number += *code; }

static void a_handler_lasts_while_a_communicator_has_it(int _) {
    MPI_Errhandler handler, original;
    MPI_Comm first, second;
    int class, code;
    MPI_Comm_create_errhandler(count_error, &handler), original = handler;
    MPI_Comm_dup(WORLD, &first), MPI_Comm_set_errhandler(first, handler), MPI_Errhandler_free(&handler);
    MPI_Comm_split(first, 0, 0, &second), MPI_Comm_free(&first);
    for (int i = 0; i < 3; i++) {
        CHECK((MPI_Comm_get_errhandler(second, &handler), handler == original));
        MPI_Errhandler_free(&handler);
    }
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code);
    CHECK(MPI_Comm_call_errhandler(second, code) == MPI_SUCCESS && number == code && class_of(code) == class);
}

#define ROUND_TRIP(kind, handle) \
    CHECK(MPI_##kind##_fromint(MPI_##kind##_toint(handle)) == handle && MPI_##kind##_f2c(MPI_##kind##_c2f(handle)) == handle)

static void handles_convert_to_integers_and_back(int _) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_File file;
    MPI_Status status, copy;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(&number, 1, MPI_INT, 0, 9, comm, &request);
    MPI_File_open(comm, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    ROUND_TRIP(Comm, comm), ROUND_TRIP(Comm, WORLD), ROUND_TRIP(Request, request), ROUND_TRIP(File, file);
    ROUND_TRIP(Type, MPI_DOUBLE_INT), ROUND_TRIP(Win, MPI_WIN_NULL), ROUND_TRIP(File, MPI_FILE_NULL);
    MPI_Send(&flag, 1, MPI_INT, 0, 9, comm), MPI_Wait(&request, &status), MPI_File_close(&file);
    MPI_Status_c2f(&status, fortran), MPI_Status_f2c(fortran, &copy);
    CHECK(fortran[MPI_F_TAG] == 9 && (MPI_Get_count(&copy, MPI_INT, &number), number == 1));
    MPI_Abi_get_version(&number, &flag);
#ifdef MPI_ABI_VERSION
    CHECK(number == MPI_ABI_VERSION && flag == MPI_ABI_SUBVERSION);
#else
    CHECK(number == -1 && flag == -1);
#endif
}

static void a_grid_tells_each_rank_its_place(int _) {
    MPI_Comm grid, row;
    int dims[2] = {0, 2}, periods[2], at[2], source, destination;
    MPI_Dims_create(6, 2, dims), MPI_Cart_create(WORLD, 2, dims, (int[]){1, 0}, 1, &grid);
    CHECK((grid == MPI_COMM_NULL) == (rank == 6));
    if (rank == 6) return;
    MPI_Cart_get(grid, 2, dims, periods, at);
    CHECK(dims[0] == 3 && periods[0] && !periods[1] && at[0] == rank / 2 && at[1] == rank % 2);
    CHECK((MPI_Cart_shift(grid, 0, 1, &source, &destination), source == (rank + 4) % 6 && destination == (rank + 2) % 6));
    CHECK((MPI_Cart_shift(grid, 1, 1, &source, &destination), (rank % 2 ? destination : source) == MPI_PROC_NULL));
    MPI_Cart_sub(grid, (int[]){0, 1}, &row), MPI_Allreduce(&rank, &number, 1, MPI_INT, MPI_MIN, row);
    CHECK(number == rank / 2 * 2 && (MPI_Topo_test(row, &number), number == MPI_CART));
}

static const struct test_case cases[] = {
    CASE(attributes_follow_their_callbacks, 2),
    CASE(finalize_first_deletes_the_attributes_of_self, 2),
    CASE(info_truncates_to_the_room_given, 1),
    CASE(a_type_decodes_after_its_parts_are_freed, 1),
    CASE(a_long_chain_of_duplicates_can_be_freed, 1),
    CASE(a_size_too_large_for_an_int_is_undefined, 1),
    CASE(a_handler_lasts_while_a_communicator_has_it, 2),
    CASE(handles_convert_to_integers_and_back, 1),
    CASE(a_grid_tells_each_rank_its_place, 7),
};
RUN_CASES(cases)
