//! A Rust program hands a communicator to a shared library in C.

use std::ffi::{CString, c_char, c_int};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libloading::Library;
use swath::testing::Ranks;
use swath::{Any, Reduction};
use swath_abi_generator::{Abi, fill};
use swath_c::{Mpi, RawCommunicator};

/// Builds `library.c` under this name, in a folder of its own. It is a job, so that it runs once.
fn build(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lending-{name}"));
    Ranks::new(1).launch(|| {
        let abi = if cfg!(feature = "mpich") { Abi::Mpich } else { Abi::Standard };
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("mpi.h"), fill(include_str!("../../include/mpi.h.in"), abi)).unwrap();
        fs::write(folder.join("library.c"), include_str!("library.c")).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", "-I.", "library.c", "-o", name]);
        assert!(
            compiler
                .arg(format!("-Wl,-soname,{name}"))
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
    });
    folder.join(name)
}

#[test]
fn c_writes_a_file_on_a_communicator_that_rust_has_split() {
    let library = build("libwriter.so");
    let file_of = |colour| library.with_file_name(format!("colour-{colour}"));
    Ranks::new(4).launch(|| {
        let universe = swath::init().unwrap();
        let (world, rank) = (universe.world(), universe.world().rank());
        let half = world.split(Some(rank as i64 % 2), -(rank as i64)).unwrap().unwrap();
        let mpi = Mpi::start(&universe).unwrap();
        let handle = mpi.lend(&half).unwrap();
        let (raw, path) =
            (handle.as_raw(), CString::new(file_of(rank % 2).to_str().unwrap()).unwrap());
        // SAFETY: these are the functions' types, and the library stays loaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(&library).unwrap()));
            let write = library
                .get::<extern "C" fn(RawCommunicator, c_int, *const c_char) -> c_int>(
                    b"write_ranks",
                );
            assert_eq!(
                write.unwrap()(raw, handle.as_fortran(), path.as_ptr()),
                0,
                "a line of library.c"
            );
            let is_valid =
                library.get::<extern "C" fn(RawCommunicator) -> c_int>(b"is_valid").unwrap();
            assert_eq!(is_valid(raw), 1);
            drop(handle);
            assert_eq!(is_valid(raw), 0);
            drop(mpi);
            assert_eq!(
                library.get::<extern "C" fn() -> c_int>(b"get_ranks_at_the_end").unwrap()(),
                4
            );
        }

        // What C has sent reaches Rust, which goes on after C has finalized.
        let mut sent_by_c = -1;
        half.receive(&mut sent_by_c, Any, 7).unwrap();
        assert_eq!(sent_by_c, rank as i32 ^ 2);
        assert_eq!(
            (world.all_reduce_one(1, &Reduction::sum()), world.name()),
            (Ok(4), "world".into())
        );
        assert!(Mpi::start(&universe).unwrap_err().to_string().contains("after MPI_Finalize"));
    });
    for (colour, ranks) in [[2_i32, 0], [3, 1]].into_iter().enumerate() {
        assert_eq!(fs::read(file_of(colour)).unwrap(), ranks.map(i32::to_ne_bytes).concat());
    }
}

#[test]
fn a_send_that_c_has_freed_outlives_its_rank() {
    let library = build("libsender.so");
    Ranks::new(2).launch(|| {
        let universe = swath::init().unwrap();
        let _mpi = Mpi::start(&universe).unwrap();
        if universe.world().rank() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let message = universe.world().matched_probe(0, 0).unwrap();
            return assert_eq!(message.receive_vec::<i32>().unwrap()[0], 42);
        }
        // SAFETY: this is the function's type, and the library stays loaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(&library).unwrap()));
            assert_eq!(
                library.get::<extern "C" fn(c_int) -> c_int>(b"send_and_forget").unwrap()(1),
                0
            );
        }
    });
}

#[test]
fn a_library_of_the_other_abi_is_refused() {
    let library = build(if cfg!(feature = "mpich") { "libmpi_abi.so.1" } else { "libmpi.so.12" });
    Ranks::new(1).launch(|| {
        // SAFETY: it runs no code as it loads.
        let _loaded = unsafe { Library::new(&library) }.unwrap();
        let error = Mpi::start(&swath::init().unwrap()).unwrap_err().to_string();
        assert!(error.contains("the feature `mpich`"), "{error}");
    });
}

#[test]
fn a_second_copy_of_swath_is_told_of_this_crate() {
    Ranks::new(1).run(|_| {
        let error = swath_launch::Job::join().err().unwrap().to_string();
        assert!(error.contains("joined the job already") && error.contains("swath-c"), "{error}");
    });
}
