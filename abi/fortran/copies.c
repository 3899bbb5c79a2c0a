/* Contiguous copies of array sections. Only the bytes that MPI has changed are written back, since
 * the program and its other requests may use the rest. A blocking call does that as it ends. A
 * request's copies are kept under its handle, for each Fortran call that may have completed it. */
#include "glue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct copy {
    struct copy *next;
    struct section section;
    /* The request's handle, and its place in the array of the call that has claimed the copy. */
    int request, index;
    /* The copy as the section last knew it. Null if the call only reads. */
    char *snapshot;
    max_align_t data[];
};

static struct copy *kept;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Counts claimed copies too. Most programs have none, and take no lock. */
static atomic_int kept_count;

static void push(struct copy **list, struct copy *it) { it->next = *list, *list = it; }

static struct copy *pop(struct copy **list) {
    struct copy *first = *list;
    if (first) *list = first->next;
    return first;
}

/* Reads each byte once, since an unfinished operation may be writing the copy. */
static void merge(char *element, char *snapshot, const volatile char *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        char byte = data[i];
        if (byte != snapshot[i]) element[i] = snapshot[i] = byte;
    }
}

static void transfer(struct copy *it, enum direction direction) {
    const struct section *section = &it->section;
    size_t size = section->element_size, total = section->elements * size;
    ptrdiff_t index[MOST_DIMENSIONS] = {0};
    char *element = section->base, *data = (char *)it->data;
    for (size_t at = 0; at < total; at += size) {
        if (direction == INWARD) memcpy(data + at, element, size);
        else merge(element, it->snapshot + at, data + at, size);
        for (int d = 0; d < section->rank; d++) {
            element += section->strides[d];
            if (++index[d] < section->extents[d]) break;
            element -= index[d] * section->strides[d], index[d] = 0;
        }
    }
    if (direction == INWARD && it->snapshot) memcpy(it->snapshot, data, total);
}

static void write_back(struct copy *it) {
    if (it->snapshot) transfer(it, OUTWARD);
}

void *copy_section(struct call *call, const struct section *section, bool is_written) {
    size_t bytes = section->elements * section->element_size;
    struct copy *it = allocate(sizeof *it + bytes * (1 + is_written));
    *it = (struct copy){.section = *section};
    it->snapshot = is_written ? (char *)it->data + bytes : NULL;
    transfer(it, INWARD);
    push(&call->copies, it);
    return it->data;
}

void end_copies(struct call *call) {
    for (struct copy *it; (it = pop(&call->copies)); free(it)) write_back(it);
}

static void keep(struct copy *it) {
    pthread_mutex_lock(&lock);
    push(&kept, it);
    pthread_mutex_unlock(&lock);
}

void keep_copies(struct call *call, int request) {
    for (struct copy *it; (it = pop(&call->copies)); keep(it)) it->request = request, kept_count++;
}

/* Takes the copies of these requests, before the call can change their handles. */
void claim_copies(struct call *call, const int *requests, int count) {
    if (!kept_count) return;
    pthread_mutex_lock(&lock);
    for (struct copy **link = &kept; *link;) {
        int index = 0;
        while (index < count && requests[index] != (*link)->request) index++;
        if (index < count) (*link)->index = index, push(&call->claimed, pop(link));
        else link = &(*link)->next;
    }
    pthread_mutex_unlock(&lock);
}

void settle_copies(struct call *call, const int *requests, bool may_have_finished) {
    for (struct copy *it; (it = pop(&call->claimed));) {
        bool is_freed = requests[it->index] != it->request;
        if (is_freed || may_have_finished) write_back(it);
        if (is_freed) free(it), kept_count--;
        else keep(it);
    }
}

void refresh_copies(const int *requests, int count) {
    struct call call = {0};
    claim_copies(&call, requests, count);
    for (struct copy *it; (it = pop(&call.claimed)); keep(it)) transfer(it, INWARD);
}

/* Nothing tells when a freed request finishes, so the copies of an active one are never freed. */
void abandon_copies(const int *request) {
    struct call call = {0};
    int has_finished = false;
    claim_copies(&call, request, 1);
    if (call.claimed) PMPI_Request_get_status(HANDLE(MPI_Request, *request), &has_finished, MPI_STATUS_IGNORE);
    for (struct copy *it; (it = pop(&call.claimed)); kept_count--)
        if (has_finished) write_back(it), free(it);
}
