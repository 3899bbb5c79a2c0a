//! Makes a program that was linked against MPICH load the library installed beside this command.

use std::env;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use elf::endian::AnyEndian;
use swath_launch::Program;

const NAMES: [&str; 3] = ["libmpi.so.12", "libmpich.so.12", "libmpi_abi.so.1"];
/// Built from `abi/package/audit.c`.
const AUDITOR: &str = "libswath-audit.so";
/// With an auditor, glibc sizes thread-local storage before it has seen the program's libraries.
/// Its default room is too little for allocators such as jemalloc.
const TLS_ROOM: &str = "glibc.rtld.optional_static_tls=8192";

fn folder() -> Option<PathBuf> {
    let beside = env::current_exe().ok()?.parent()?.parent()?.join("lib");
    beside.join(NAMES[0]).exists().then_some(beside)
}

/// Adds to the loader's variables, after the user has set them.
pub(super) fn redirect(program: &mut Program) {
    let Some(folder) = folder() else { return };
    prepend(program, "LD_LIBRARY_PATH", folder.as_os_str());
    let path = program.path.clone().or_else(|| program.find(&[]));
    match path.and_then(|path| Linked::of(&path, &folder)) {
        Some(Linked { has_other_rpath: false, .. }) => {}
        // The loader reads an RPATH before LD_LIBRARY_PATH. A user's profiler stays in front.
        Some(Linked { name, .. }) if !folder.as_os_str().as_bytes().contains(&b' ') => {
            append(program, "LD_PRELOAD", &folder.join(name));
        }
        // The ABI is unknown, or the loader would split the library's path at its space.
        _ => audit(program, &folder),
    }
}

/// `swath env`: the same variables as shell commands, for ranks that another launcher starts.
pub(crate) fn print_variables() -> Result<u8, Box<dyn Error>> {
    let folder = folder().ok_or("the C libraries are not installed beside this command")?;
    let mut program = Program::default();
    prepend(&mut program, "LD_LIBRARY_PATH", folder.as_os_str());
    audit(&mut program, &folder);
    for (name, value) in program.environment {
        let value = value.unwrap_or_default();
        let pieces: Vec<_> = value.as_bytes().split(|&byte| byte == b'\'').collect();
        let quoted = pieces.join(&br"'\''"[..]);
        io::stdout().write_all(&[b"export ", name.as_bytes(), b"='", &quoted, b"'\n"].concat())?;
    }
    Ok(0)
}

/// An empty `LD_AUDIT` is the user's way to decline.
fn audit(program: &mut Program, folder: &Path) {
    let is_declined = program.variable("LD_AUDIT").is_some_and(|value| value.is_empty());
    if !is_declined && folder.join(AUDITOR).exists() {
        append(program, "LD_AUDIT", &folder.join(AUDITOR));
        prepend(program, "GLIBC_TUNABLES", TLS_ROOM.as_ref());
    }
}

fn entries(program: &Program, variable: &str) -> Vec<PathBuf> {
    let given = program.variable(variable).filter(|value| !value.is_empty());
    given.iter().flat_map(env::split_paths).collect()
}

fn set(program: &mut Program, variable: &str, entries: impl Iterator<Item = PathBuf>) {
    let entries: Vec<_> = entries.map(OsString::from).collect();
    program.environment.push((variable.into(), Some(entries.join(OsStr::new(":")))));
}

fn prepend(program: &mut Program, variable: &str, entry: &OsStr) {
    let others = entries(program, variable).into_iter().filter(|other| other != entry);
    set(program, variable, [entry.into()].into_iter().chain(others));
}

/// Replaces the library of the same name from another installation.
fn append(program: &mut Program, variable: &str, library: &Path) {
    let others = entries(program, variable).into_iter();
    let others = others.filter(|other| other.file_name() != library.file_name());
    set(program, variable, others.chain([library.into()]));
}

/// An executable that itself names one of Swath's libraries, which is then loaded only once.
struct Linked {
    name: &'static str,
    has_other_rpath: bool,
}

impl Linked {
    fn of(program: &Path, ours: &Path) -> Option<Self> {
        let file = File::open(program).ok()?;
        let mut file = elf::ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
        let entries: Vec<_> = file.dynamic().ok()??.iter().collect();
        let section = *file.section_header_by_name(".dynstr").ok()??;
        let strings = file.section_data_as_strtab(&section).ok()?;
        let values = |tag| {
            let tagged = entries.iter().filter(move |entry| entry.d_tag == tag);
            tagged.filter_map(|entry| strings.get(entry.d_val() as usize).ok())
        };
        Some(Self {
            name: NAMES.into_iter().find(|&name| values(DT_NEEDED).any(|it| it == name))?,
            has_other_rpath: values(DT_RPATH).any(|path| Path::new(path) != ours)
                && values(DT_RUNPATH).next().is_none(),
        })
    }
}
