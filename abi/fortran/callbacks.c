/* The predefined callbacks, and adapters for those of attributes and data representations. */
#include "glue.h"

#include <stdlib.h>

typedef void copy_function(int *object, int *key, void *state, void *value, void *copy, int *flag, int *ierror);
typedef void delete_function(int *object, int *key, void *value, void *state, int *ierror);

void mpi_null_copy_fn_(int *object, int *key, void *state, void *value, void *copy, int *flag, int *ierror) {
    *flag = false, *ierror = MPI_SUCCESS;
}

void mpi_null_delete_fn_(int *object, int *key, void *value, void *state, int *ierror) { *ierror = MPI_SUCCESS; }

void mpi_dup_fn_(int *object, int *key, int *state, int *value, int *copy, int *flag, int *ierror) {
    *copy = *value, *flag = true, *ierror = MPI_SUCCESS;
}

void mpi_comm_dup_fn_(int *object, int *key, MPI_Aint *state, MPI_Aint *value, MPI_Aint *copy, int *flag, int *ierror) {
    *copy = *value, *flag = true, *ierror = MPI_SUCCESS;
}

ALIAS(mpi_type_dup_fn_, mpi_comm_dup_fn_);
ALIAS(mpi_win_dup_fn_, mpi_comm_dup_fn_);
ALIAS(mpi_comm_null_copy_fn_, mpi_null_copy_fn_);
ALIAS(mpi_type_null_copy_fn_, mpi_null_copy_fn_);
ALIAS(mpi_win_null_copy_fn_, mpi_null_copy_fn_);
ALIAS(mpi_comm_null_delete_fn_, mpi_null_delete_fn_);
ALIAS(mpi_type_null_delete_fn_, mpi_null_delete_fn_);
ALIAS(mpi_win_null_delete_fn_, mpi_null_delete_fn_);

/* The handles of communicators, datatypes and windows have one size. */
static int copy_attribute(copy_function *function, MPI_Comm handle, int key, MPI_Aint state, int kind, MPI_Aint value,
                          MPI_Aint *copy, int *flag) {
    int object = INTEGER(handle), code = MPI_SUCCESS;
    function(&object, &key, &state, &value, copy, flag, &code);
    return code;
}

/* The callback reads and writes only the low halves. */
static int copy_integer(copy_function *function, MPI_Comm handle, int key, MPI_Aint state, int kind, MPI_Aint value,
                        MPI_Aint *copy, int *flag) {
    int code = copy_attribute(function, handle, key, state, kind, value, copy, flag);
    *copy = (int)*copy;
    return code;
}

static int delete_attribute(delete_function *function, MPI_Comm handle, int key, int kind, MPI_Aint value, MPI_Aint state) {
    int object = INTEGER(handle), code = MPI_SUCCESS;
    function(&object, &key, &value, &state, &code);
    return code;
}

void adapt_key(int key) { MPII_Keyval_set_proxy(key, copy_attribute, delete_attribute); }

void adapt_deprecated_key(int key) { MPII_Keyval_set_proxy(key, copy_integer, delete_attribute); }

typedef void conversion_function(void *memory, int *datatype, void *count, void *file, MPI_Offset *, MPI_Aint *state, int *ierror);

struct representation {
    conversion_function *read, *write;
    void (*extent)(int *datatype, MPI_Aint *extent, MPI_Aint *state, int *ierror);
    MPI_Aint state;
    bool is_large;
};

/* Only their addresses matter. */
void mpi_conversion_fn_null_(void) {}
void mpi_conversion_fn_null_c_(void) {}

static int convert(conversion_function *function, void *memory, MPI_Datatype handle, MPI_Count count, void *file,
                   MPI_Offset position, struct representation *it) {
    int datatype = INTEGER(handle), code = MPI_SUCCESS;
    if (count > INT_MAX && !it->is_large) return MPI_ERR_VALUE_TOO_LARGE;
    function(memory, &datatype, &count, file, &position, &it->state, &code);
    return code;
}

static int convert_read(void *memory, MPI_Datatype datatype, MPI_Count count, void *file, MPI_Offset position, void *it) {
    return convert(((struct representation *)it)->read, memory, datatype, count, file, position, it);
}

static int convert_write(void *memory, MPI_Datatype datatype, MPI_Count count, void *file, MPI_Offset position, void *it) {
    return convert(((struct representation *)it)->write, memory, datatype, count, file, position, it);
}

static int measure(MPI_Datatype handle, MPI_Aint *extent, void *state) {
    struct representation *it = state;
    int datatype = INTEGER(handle), code = MPI_SUCCESS;
    it->extent(&datatype, extent, &it->state, &code);
    return code;
}

static bool is_null(void *function) { return function == mpi_conversion_fn_null_ || function == mpi_conversion_fn_null_c_; }

/* MPI has no call that removes a representation, so its memory stays. */
int register_datarep(const char *name, void *read, void *write, void *extent, void *state, bool is_large) {
    struct representation *it = allocate(sizeof *it);
    *it = (struct representation){read, write, extent, (MPI_Aint)state, is_large};
    int code = MPI_Register_datarep_c(name, is_null(read) ? MPI_CONVERSION_FN_NULL_C : convert_read,
                                      is_null(write) ? MPI_CONVERSION_FN_NULL_C : convert_write, measure, it);
    if (code) free(it);
    return code;
}
