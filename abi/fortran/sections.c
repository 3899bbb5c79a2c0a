/* The buffers of mpi_f08, which may be array sections. A section counts as the contiguous array of
 * its elements. Where the buffer has a datatype of its own, a new datatype describes the section
 * where it lies. Otherwise the call gets a copy. */
#include "glue.h"

#include <ISO_Fortran_binding.h>
#include <stdio.h>

__attribute__((visibility("hidden"))) void swath_read_descriptor(const CFI_cdesc_t *array, struct section *it) {
    it->base = array->base_addr, it->element_size = array->elem_len, it->rank = array->rank;
    it->elements = 1, it->is_contiguous = true, it->is_text = array->type == CFI_type_char;
    for (int d = 0; d < it->rank; d++) {
        it->extents[d] = array->dim[d].extent, it->strides[d] = array->dim[d].sm;
        it->is_contiguous &= it->extents[d] == 1 || it->strides[d] == (ptrdiff_t)(it->elements * it->element_size);
        it->elements *= it->extents[d] > 0 ? it->extents[d] : 0;
    }
    /* An empty section has no elements, and neither has an array of assumed size, whose last extent is -1. */
    it->is_contiguous |= !it->elements;
}

/* Only the interfaces of blocking calls lack bind(C). */
static void describe(void *array, enum usage usage, struct section *it) {
    if (usage == BLOCKING) swath_describe_(array, it);
    else swath_read_descriptor(array, it);
}

static void *untyped(struct call *call, const struct section *it, enum usage usage, bool is_written) {
    if (it->is_contiguous || usage == ADDRESS_ONLY) return buffer_in_c(it->base);
    if (usage != UNBOUNDED) return copy_section(call, it, is_written);
    call->refusal = "this call needs a contiguous array, or a section whose elements each hold a whole number of the datatype";
    return NULL;
}

void *section(struct call *call, void *array, enum usage usage, bool is_written) {
    struct section it;
    describe(array, usage, &it);
    return untyped(call, &it, usage, is_written);
}

/* The datatype's extent if a whole number of it makes up an element, or else 0. */
static MPI_Count extent_within(const struct section *it, MPI_Datatype datatype) {
    MPI_Count start, extent, true_start, true_extent;
    if (PMPI_Type_get_extent_c(datatype, &start, &extent)) return 0;
    PMPI_Type_get_true_extent_c(datatype, &true_start, &true_extent);
    bool is_inside = start == 0 && extent > 0 && true_start >= 0 && true_start + true_extent <= extent;
    return is_inside && it->element_size % extent == 0 ? extent : 0;
}

/* The first `count` items of a section: so many whole planes, then so many whole columns, and so on. */
static MPI_Datatype prefix_of(const struct section *it, MPI_Count count, MPI_Datatype item, MPI_Count extent) {
    enum { MOST = MOST_DIMENSIONS + 1 };
    /* One step along each axis, of which the first lies within an element. */
    MPI_Datatype steps[MOST] = {item}, parts[MOST], prefix;
    MPI_Count items[MOST] = {1}, strides[MOST] = {extent}, ones[MOST], offsets[MOST], offset = 0;
    for (int d = 0; d < it->rank; d++) {
        MPI_Count length = d ? it->extents[d - 1] : (MPI_Count)it->element_size / extent;
        PMPI_Type_create_hvector_c(length, 1, strides[d], steps[d], &steps[d + 1]);
        items[d + 1] = items[d] * length, strides[d + 1] = it->strides[d];
    }
    int used = 0;
    for (int d = it->rank; d >= 0; d--) {
        MPI_Count whole = count / items[d];
        if (whole) {
            PMPI_Type_create_hvector_c(whole, 1, strides[d], steps[d], &parts[used]);
            ones[used] = 1, offsets[used++] = offset;
        }
        count -= whole * items[d], offset += whole * strides[d];
        if (d) PMPI_Type_free(&steps[d]);
    }
    PMPI_Type_create_struct_c(used, ones, offsets, parts, &prefix);
    while (used) PMPI_Type_free(&parts[--used]);
    PMPI_Type_commit(&prefix);
    return prefix;
}

void *typed_section(struct call *call, void *array, MPI_Count *count, MPI_Datatype *datatype, enum usage usage, bool is_written) {
    struct section it;
    describe(array, usage, &it);
    if (it.is_contiguous || *count <= 0 || *datatype == MPI_DATATYPE_NULL) return buffer_in_c(it.base);
    MPI_Count extent = extent_within(&it, *datatype);
    if (!extent) return untyped(call, &it, usage, is_written);
    if ((size_t)*count > it.elements * it.element_size / extent) {
        call->refusal = "the count is more than the array section holds";
        return NULL;
    }
    *datatype = call->types[call->type_count++] = prefix_of(&it, *count, *datatype, extent);
    *count = 1;
    return it.base;
}

/* An error code has no room for the cause. */
void say_refusal(const struct call *call, const char *routine) { fprintf(stderr, "swath: %s: %s\n", routine, call->refusal); }

void mpi_sizeof_f08ts_(void *array, int *size, int *ierror) {
    struct section it;
    swath_describe_(array, &it);
    *size = it.is_text ? 1 : it.element_size;
    if (ierror) *ierror = MPI_SUCCESS;
}

/* The compiler cannot see that this leaves the buffer alone. */
void mpi_f_sync_reg_(void *buffer) {}
ALIAS(mpi_f_sync_reg_f08ts_, mpi_f_sync_reg_);
