/* Strings, which Fortran pads with blanks and C terminates. */
#include "glue.h"

#include <string.h>

extern struct { char argvs, argv; } mpiprivc_;
extern char swath_f08_argv_null, swath_f08_argvs_null;

static char *terminated(struct call *call, const char *start, size_t length, size_t room) {
    char *copy = memcpy(allocate_for(call, room + 1), start, length);
    copy[length] = 0;
    return copy;
}

char *indented_text(struct call *call, const char *start, size_t length) {
    while (length && start[length - 1] == ' ') length--;
    return terminated(call, start, length, length);
}

char *text(struct call *call, const char *start, size_t length) {
    char *copy = indented_text(call, start, length);
    return copy + strspn(copy, " ");
}

/* It has room for MPI's longest string, and starts as a copy, since a call may leave it alone. */
char *room_for_text(struct call *call, const char *start, size_t length) {
    return terminated(call, start, length, length + MPI_MAX_LIBRARY_VERSION_STRING);
}

void give_text(char *start, size_t length, const char *value) {
    size_t used = strnlen(value, length);
    memcpy(start, value, used);
    memset(start + used, ' ', length - used);
}

static char **list_of(struct call *call, const char *start, size_t length, int count, size_t stride) {
    char **list = allocate_for(call, (count + 1) * sizeof *list);
    for (int i = 0; i < count; i++) list[i] = text(call, start + i * stride, length);
    list[count] = NULL;
    return list;
}

char **texts(struct call *call, const char *start, size_t length, int count) {
    return list_of(call, start, length, count > 0 ? count : 0, length);
}

/* A blank string ends a program's arguments. */
static char **until_blank(struct call *call, const char *start, size_t length, size_t stride) {
    int count = 0;
    while (*text(call, start + count * stride, length)) count++;
    return list_of(call, start, length, count, stride);
}

char **arguments(struct call *call, const char *start, size_t length) {
    if (start == &mpiprivc_.argv || start == &swath_f08_argv_null) return MPI_ARGV_NULL;
    return until_blank(call, start, length, length);
}

/* Each program's arguments are a row. */
char ***argument_lists(struct call *call, const char *start, size_t length, int count) {
    if (start == &mpiprivc_.argvs || start == &swath_f08_argvs_null || count < 0) return MPI_ARGVS_NULL;
    char ***lists = allocate_for(call, count * sizeof *lists);
    for (int i = 0; i < count; i++) lists[i] = until_blank(call, start + i * length, length, count * length);
    return lists;
}
