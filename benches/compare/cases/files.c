/* Timings of collective file access. Each rank has 4 MiB, and the ranks' blocks of SIZE bytes
 * alternate in the file. The file lies beside the program and stays in the page cache. */
#include <limits.h>

#include "timing.h"

enum { WORDS = (4 << 20) / 8 };

static MPI_File file;
static MPI_Datatype blocks;
static uint64_t *data;

static long write_all(void) {
    data[0] = data[WORDS - 1] = ++sequence * ranks + rank;
    MPI_File_write_at_all(file, 0, data, WORDS, MPI_UINT64_T, MPI_STATUS_IGNORE);
    return 1;
}

static long read_all(void) {
    data[0] = data[WORDS - 1] = 0;
    MPI_File_read_at_all(file, 0, data, WORDS, MPI_UINT64_T, MPI_STATUS_IGNORE);
    expect(data[0] == sequence * ranks + rank && data[WORDS - 1] == data[0], "file");
    return 1;
}

static void open_view(void) {
    char path[PATH_MAX + sizeof ".data"] = {0};
    int words = size / 8, mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    expect(readlink("/proc/self/exe", path, PATH_MAX) > 0, "path");
    data = touched(WORDS * 8);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(world, strcat(path, ".data"), mode, MPI_INFO_NULL, &file);
    MPI_Type_vector(WORDS / words, words, words * ranks, MPI_UINT64_T, &blocks);
    MPI_Type_commit(&blocks);
    MPI_File_set_view(file, rank * size, MPI_UINT64_T, blocks, "native", MPI_INFO_NULL);
    write_all();
}

static void check_and_close(void) {
    read_all();
    MPI_File_close(&file);
    MPI_Type_free(&blocks);
}

static const struct timing cases[] = {
    {"write-all", open_view, write_all, check_and_close},
    {"read-all", open_view, read_all, check_and_close},
};

int main(int argc, char **argv) { return run_timings(argc, argv, cases, sizeof cases / sizeof *cases); }
