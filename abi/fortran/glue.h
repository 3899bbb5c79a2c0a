/* What the procedures of Fortran share. Each converts its arguments, calls the C function of its
 * name and converts back. Fortran passes everything by reference, and the lengths of strings last.
 *
 * A handle is the low half of C's, a status has C's layout, and a logical is 0 or 1. Callbacks of
 * operations and error handlers therefore need no adapter. */
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Fortran reads the low half of a handle at its address");

#define HANDLE(type, integer) ((type)(uintptr_t)(unsigned)(integer))
#define INTEGER(handle) ((int)(uintptr_t)(handle))
#define ALIAS(name, original) extern __typeof__(original) name __attribute__((alias(#original)))

/* The hooks of `tables/extensions.txt`. */
enum { INTEGER_VALUE = 1 };
int MPII_Comm_set_attr(MPI_Comm, int key, void *value, int kind);
int MPII_Type_set_attr(MPI_Datatype, int key, void *value, int kind);
int MPII_Win_set_attr(MPI_Win, int key, void *value, int kind);
int MPII_Comm_get_attr(MPI_Comm, int key, void *value, int *flag, int kind);
int MPII_Type_get_attr(MPI_Datatype, int key, void *value, int *flag, int kind);
int MPII_Win_get_attr(MPI_Win, int key, void *value, int *flag, int kind);
void MPII_Keyval_set_proxy(int key, void *copy, void *delete);
void MPII_Grequest_set_lang_f77(MPI_Request);

/* Fortran's own. */
void swath_describe_(void *array, void *section);

#pragma GCC visibility push(hidden)

/* What lasts as long as one call. */
struct call {
    struct allocation *allocations;
    /* Of the call's own array sections, and of its requests' sections. */
    struct copy *copies, *claimed;
    /* Datatypes that describe sections. No function has more than two such buffers. */
    MPI_Datatype types[2];
    int type_count;
    /* Why the call must not be made. */
    const char *refusal;
};

/* arguments.c */
void *allocate(size_t bytes);
void *allocate_for(struct call *, size_t bytes);
void end_call(struct call *);
void *buffer_in_c(void *buffer);
void give_buffer(void **out, void *buffer);
MPI_Status *status_in_c(int *status);
int *weights_in_c(int *weights);
int *errcodes_in_c(int *errcodes);
void *widen(struct call *, const int *handles, long count);
void narrow(int *handles, const void *wide, long count);
bool is_root(const int *comm, const int *root);
int peers(const int *comm);
enum direction { INWARD, OUTWARD };
int degree(const int *comm, enum direction);

/* text.c */
char *text(struct call *, const char *start, size_t length);
char *indented_text(struct call *, const char *start, size_t length);
char *room_for_text(struct call *, const char *start, size_t length);
void give_text(char *start, size_t length, const char *value);
char **texts(struct call *, const char *start, size_t length, int count);
char **arguments(struct call *, const char *start, size_t length);
char ***argument_lists(struct call *, const char *start, size_t length, int count);

/* callbacks.c */
void adapt_key(int key);
void adapt_deprecated_key(int key);
int register_datarep(const char *name, void *read, void *write, void *extent, void *state, bool is_large);

/* sections.c */
enum { MOST_DIMENSIONS = 15 };
struct section {
    char *base;
    size_t element_size, elements;
    bool is_contiguous, is_text;
    int rank;
    ptrdiff_t extents[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
};
/* For how long a function uses a buffer. */
enum usage { ADDRESS_ONLY, BLOCKING, BY_REQUEST, UNBOUNDED };
void *section(struct call *, void *array, enum usage, bool is_written);
void *typed_section(struct call *, void *array, MPI_Count *count, MPI_Datatype *, enum usage, bool is_written);
void say_refusal(const struct call *, const char *routine);
#define REFUSE(kind, owner, routine) \
    (say_refusal(&call, routine), PMPI_##kind##_call_errhandler(owner, MPI_ERR_BUFFER), MPI_ERR_BUFFER)

/* copies.c */
void *copy_section(struct call *, const struct section *, bool is_written);
void end_copies(struct call *);
void keep_copies(struct call *, int request);
void refresh_copies(const int *requests, int count);
void claim_copies(struct call *, const int *requests, int count);
void settle_copies(struct call *, const int *requests, bool may_have_finished);
void abandon_copies(const int *request);

#pragma GCC visibility pop
