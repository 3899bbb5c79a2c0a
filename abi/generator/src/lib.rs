//! Reads the tables in `abi/tables`, and writes what follows from them: each library's constants
//! and entry points, its headers and its bindings for Fortran. A malformed table stops the build.

mod constants;
mod entry_points;
mod fortran;
mod functions;

use std::{env, fs, io, path::Path};

use fortran::Binding;

/// A binary interface: the values of constants and handles, and the layout of a status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
}

/// The whole build script of a library.
pub fn build(abi: Abi) -> io::Result<()> {
    let soname = match abi {
        Abi::Mpich => "libmpi.so.12",
        Abi::Standard => "libmpi_abi.so.1",
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    // Helper threads run the library's code until the process ends, so `dlclose` must leave it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    generate(abi)
}

/// The part of [`build`] that a crate needs even if it is no shared library.
pub fn generate(abi: Abi) -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(linked, mpich)");
    if abi == Abi::Mpich {
        println!("cargo::rustc-cfg=mpich");
    }
    let folder = env::var_os("OUT_DIR").expect("Cargo runs this");
    fs::write(Path::new(&folder).join("constants.rs"), constants::in_rust(abi))?;
    fs::write(Path::new(&folder).join("entry_points.rs"), entry_points::in_rust(abi))
}

/// `template`, with the declarations of `abi` in place of its markers. The lines from `@STANDARD@` or
/// `@MPICH@` to `@BOTH@` are for that ABI alone.
pub fn fill(template: &str, abi: Abi) -> String {
    let (mut filled, mut is_wanted) = (String::new(), true);
    for line in template.lines() {
        match line {
            "@STANDARD@" => is_wanted = abi == Abi::Standard,
            "@MPICH@" => is_wanted = abi == Abi::Mpich,
            "@BOTH@" => is_wanted = true,
            _ if !is_wanted => {}
            "@CONSTANTS@" => filled += &constants::in_c(abi),
            "@FUNCTIONS@" => filled += &functions::in_c(abi, "MPI_"),
            "@EXTENSIONS@" => filled += &functions::in_c(Abi::Standard, "MPIX_"),
            "@FORTRAN_CONSTANTS@" => filled += &fortran::parameters(abi, Binding::Classic),
            "@F08_CONSTANTS@" => filled += &fortran::parameters(abi, Binding::F08),
            "@MPI_INTERFACES@" => filled += &fortran::interfaces(abi, Binding::Classic),
            "@F08_INTERFACES@" => filled += &fortran::interfaces(abi, Binding::F08),
            "@FORTRAN_DEFINITIONS@" => filled += &fortran::definitions(abi),
            _ if let Some(lines) = line.strip_prefix("@HANDLES@ ") => {
                filled += &fortran::for_each_handle(lines);
            }
            _ => filled.extend([line, "\n"]),
        }
    }
    filled
}

/// The rows of a table, each with the heading that it is under.
fn rows(table: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut heading = "";
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.filter_map(move |line| match line.strip_prefix('[') {
        Some(rest) => {
            heading = rest.split_once(']').expect("a heading ends with ]").0;
            None
        }
        None => Some((heading, line)),
    })
}

/// The Rust type of a C type that is not a pointer, if the libraries have one.
fn rust_type(c_type: &str) -> Option<String> {
    Some(match c_type {
        "void" => "c_void".into(),
        "char" => "c_char".into(),
        "double" => "f64".into(),
        "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int".into(),
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "i64".into(),
        "MPI_Status" | "MPI_F08_status" => "crate::Status".into(),
        "MPI_Comm" | "MPI_Datatype" | "MPI_Errhandler" | "MPI_File" | "MPI_Group" | "MPI_Info"
        | "MPI_Message" | "MPI_Op" | "MPI_Request" | "MPI_Session" | "MPI_Win" | "MPIX_Queue" => {
            format!("Handle<crate::{}>", c_type.split_once('_')?.1)
        }
        "MPI_T_cvar_handle" => "Handle<crate::tool::control::Cvar>".into(),
        "MPI_T_pvar_handle" => "Handle<crate::tool::performance::Pvar>".into(),
        "MPI_T_pvar_session" => "Handle<crate::tool::performance::PvarSession>".into(),
        "MPI_T_enum" => "u64".into(),
        _ => return None,
    })
}
