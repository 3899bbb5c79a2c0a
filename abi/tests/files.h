/* What the cases on files share. */
#include "cases.h"
#include <sys/stat.h>
#include <unistd.h>

#define OK(call) CHECK((call) == MPI_SUCCESS)
#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)
#define NO_HINTS MPI_INFO_NULL
#define IGNORE MPI_STATUS_IGNORE

enum { SCRATCH = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE };

static char path[4096];
static MPI_File file;
static MPI_Status status;

/* Gives all ranks one path, in the folder for temporary files. */
static inline void name_file(void) {
    snprintf(path, sizeof path, "%s/swath-files-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", getpid());
    if (rank == 0) unlink(path); /* a case that failed may have left it, under the same process id */
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
}

static inline void open_scratch(void) {
    name_file();
    OK(MPI_File_open(WORLD, path, SCRATCH, NO_HINTS, &file));
}

static inline void hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, key, value);
    OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);
}

/* `length` of every `period` elements, from `first` on. */
static inline void view_blocks(MPI_Datatype element, int first, int length, int period, const char *datarep) {
    MPI_Datatype tile;
    MPI_Type_create_subarray(1, &period, &length, &first, MPI_ORDER_C, element, &tile), MPI_Type_commit(&tile);
    OK(MPI_File_set_view(file, 0, element, tile, datarep, NO_HINTS));
    MPI_Type_free(&tile);
}

static inline void view_all(MPI_Datatype element) { OK(MPI_File_set_view(file, 0, element, element, "native", NO_HINTS)); }

static inline int count_of(MPI_Datatype type) {
    int count;
    return MPI_Get_count(&status, type, &count), count;
}

static inline MPI_Offset position(void) {
    MPI_Offset offset = -1;
    return MPI_File_get_position(file, &offset), offset;
}

static inline MPI_Offset shared_position(void) {
    MPI_Offset offset = -1;
    return MPI_File_get_position_shared(file, &offset), offset;
}

static inline MPI_Offset file_size(void) {
    MPI_Offset size = -1;
    return MPI_File_get_size(file, &size), size;
}

static inline int error_says(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    return MPI_Error_string(code, text, &length), strstr(text, words) != NULL;
}
