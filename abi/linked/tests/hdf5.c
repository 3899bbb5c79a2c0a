#include <hdf5.h>

// Writes each rank's value into one data set, collectively. It leaves the file open, so that HDF5
// must close it when MPI is finalized.
int write_value(MPI_Comm comm, const char *path, int value) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    hsize_t length = size, start = rank, one = 1;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
    hid_t in_file = H5Screate_simple(1, &length, NULL), in_memory = H5Screate_simple(1, &one, NULL);
    if (H5Pset_fapl_mpio(access, comm, MPI_INFO_NULL) < 0) return 1;
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hid_t values = H5Dcreate2(file, "values", H5T_NATIVE_INT, in_file, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    return H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE) < 0 ||
           H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &start, NULL, &one, NULL) < 0 ||
           H5Dwrite(values, H5T_NATIVE_INT, in_memory, in_file, transfer, &value) < 0;
}
