/* Sizes and numbers past the limits of narrow counters. */
#define _GNU_SOURCE
#include "cases.h"
#include <dirent.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* To spare memory, the stretches between the marks are one block, mapped many times. */
static void a_message_exceeds_four_gibibytes(int _) {
    const size_t block = 16 << 20, length = ((size_t)4 << 30) + block + 5;
    char *buffer = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int filler = memfd_create("filler", 0);
    CHECK(buffer != MAP_FAILED && ftruncate(filler, block) == 0);
    size_t marks[] = {0, (size_t)2 << 30, ((size_t)4 << 30) - 1, (size_t)4 << 30, length - 1};
    for (size_t start = block; start + 2 * block < (size_t)4 << 30; start += block)
        if (start != marks[1]) CHECK(mmap(buffer + start, block, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, filler, 0) != MAP_FAILED);
    MPI_Status status;
    MPI_Count count;
    for (int i = 0; rank == 0 && i < 5; i++) buffer[marks[i]] = 1 + i;
    if (rank == 0) MPI_Send_c(buffer, length, MPI_BYTE, 1, 0, WORLD);
    if (rank == 0) return;
    CHECK((MPI_Probe(0, 0, WORLD, &status), MPI_Get_count_c(&status, MPI_BYTE, &count), count == length));
    MPI_Recv_c(buffer, length, MPI_BYTE, 0, 0, WORLD, &status);
    CHECK((MPI_Get_count_c(&status, MPI_BYTE, &count), count == length));
    for (int i = 0; i < 5; i++) CHECK(buffer[marks[i]] == 1 + i);
}

static long resident_bytes(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(fscanf(statm, "%*d %ld", &pages) == 1);
    fclose(statm);
    return pages * sysconf(_SC_PAGESIZE);
}

static int descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void duplicate_and_free(int times) {
    for (int i = 0; i < times; i++) {
        MPI_Comm comm;
        int got = -1;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Sendrecv(&i, 1, MPI_INT, !rank, 0, &got, 1, MPI_INT, !rank, 0, comm, MPI_STATUS_IGNORE);
        CHECK(got == i && MPI_Comm_free(&comm) == MPI_SUCCESS);
    }
}

static void freed_communicators_leave_nothing_behind(int _) {
    duplicate_and_free(20000);
    long bytes = resident_bytes(), open = descriptors();
    duplicate_and_free(100000);
    /* About ten bytes each: less than any allocation, but room for code that is paged in late. */
    CHECK(resident_bytes() - bytes < 1 << 20 && descriptors() == open);
}

static const struct test_case cases[] = {
    CASE(a_message_exceeds_four_gibibytes, 2),
    CASE(freed_communicators_leave_nothing_behind, 2),
};
RUN_CASES(cases)
