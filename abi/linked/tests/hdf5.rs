//! A Rust program hands a communicator to HDF5. `ci/checks/hdf5` builds `hdf5.c`, and reads the files.

use std::ffi::{CString, c_char, c_int};

use swath_c::{Mpi, RawCommunicator};

#[link(name = "writer")]
unsafe extern "C" {
    fn write_value(comm: RawCommunicator, path: *const c_char, value: c_int) -> c_int;
}

#[test]
fn each_half_of_the_job_writes_a_file() {
    let folder = std::env::var("HDF5_TEST_FOLDER").expect("ci/checks/hdf5 runs this test");
    swath::testing::Ranks::new(4).launch(|| {
        let universe = swath::init().unwrap();
        let rank = universe.world().rank();
        let half = universe.world().split(Some(rank as i64 % 2), 0).unwrap().unwrap();
        let mpi = Mpi::start(&universe).unwrap();
        let handle = mpi.lend(&half).unwrap();
        let path = CString::new(format!("{folder}/{}.h5", rank % 2)).unwrap();
        // SAFETY: the handle and the path outlive the call, and HDF5 keeps only a duplicate.
        assert_eq!(unsafe { write_value(handle.as_raw(), path.as_ptr(), 10 + rank as c_int) }, 0);
    });
}
