/* An auditor for glibc's loader (rtld-audit(7)). It answers each request for an MPI library in one
 * of Swath's ABIs with the library beside it, whatever an RPATH or a full path says. It reports an
 * MPI library of any other ABI.
 *
 * It is in C because the loader gives it a second copy of everything that it links. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char mpich[PATH_MAX], standard[PATH_MAX];

static int matches(const char *path, const char *pattern) {
    return !fnmatch(pattern, basename(path), FNM_EXTMATCH);
}

/* Open MPI has a libmpi.so too. Only the versioned name beside it tells whose it is. */
static int is_link_to_mpich(const char *path) {
    char versioned[PATH_MAX];
    if (!matches(path, "libmpi.so")) return 0;
    snprintf(versioned, sizeof versioned, "%s.12", path);
    return !strchr(path, '/') || !access(versioned, F_OK);
}

unsigned la_version(unsigned version) {
    Dl_info self;
    if (!dladdr(mpich, &self)) return 0;
    int folder = basename(self.dli_fname) - self.dli_fname;
    snprintf(mpich, sizeof mpich, "%.*slibmpi.so.12", folder, self.dli_fname);
    snprintf(standard, sizeof standard, "%.*slibmpi_abi.so.1", folder, self.dli_fname);
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
    if (stage != LA_SER_ORIG) return (char *)name;
    if (matches(name, "@(libmpi.so.12|libmpich.so|libmpich.so.12)?(.+([0-9]).+([0-9]))") || is_link_to_mpich(name)) return mpich;
    return matches(name, "libmpi_abi.so?(.1|.1.*)") ? standard : (char *)name;
}

unsigned la_objopen(struct link_map *map, Lmid_t namespace, uintptr_t *cookie) {
    /* Wheels rename the libraries that they carry, and Cray names its own after the compiler. */
    int is_mpi = matches(map->l_name, "@(libmpi?(ch|_abi)?(-*).so*|libmpi_*.so.12*)");
    if (is_mpi && strcmp(map->l_name, mpich) && strcmp(map->l_name, standard))
        dprintf(STDERR_FILENO, "swath: warning: %s is not Swath, and Swath cannot stand in for it. "
                "Rebuild the program with Swath's mpicc.\n", map->l_name);
    return 0;
}
