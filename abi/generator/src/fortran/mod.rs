//! Fortran's bindings. The modules hold only interfaces, and C defines every procedure.

mod argument;
mod declaration;
mod procedure;
mod table;

use std::collections::BTreeMap;

use self::procedure::Procedure;
use self::table::Subject;
use crate::Abi;
use crate::constants::{Constant, constants};
use crate::functions::{Function, declared};

const HANDLES: [&str; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binding {
    /// `mpif.h` and the `mpi` module, whose handles are integers.
    Classic,
    F08,
}

/// Both ABIs have the same functions in Fortran.
fn functions() -> Vec<Function> {
    declared(Abi::Standard).filter(|it| !Subject::named(it.base_name()).is("absent")).collect()
}

fn procedures(functions: &[Function], abi: Abi, binding: Binding) -> Vec<Procedure<'_>> {
    let is_bound = |function: &&Function| match binding {
        Binding::Classic => function.name == function.base_name(),
        Binding::F08 => !Subject::named(function.base_name()).is("deprecated"),
    };
    let mut all: Vec<_> =
        functions.iter().filter(is_bound).map(|it| Procedure::new(it, abi, binding)).collect();
    all.dedup_by(|large, small| large.repeats(small));
    all
}

pub(crate) fn interfaces(abi: Abi, binding: Binding) -> String {
    let (functions, mut generics) = (functions(), BTreeMap::<_, String>::new());
    for procedure in procedures(&functions, abi, binding) {
        for prefix in ["", "P"] {
            let name = match binding {
                Binding::Classic => String::new(),
                Binding::F08 => format!("{prefix}{}", procedure.generic_name()),
            };
            *generics.entry(name).or_default() += &procedure.interface(prefix);
        }
    }
    generics
        .iter()
        .map(|(name, bodies)| format!("interface {name}\n{bodies}end interface\n"))
        .collect()
}

/// Procedures that differ only in name are defined once.
pub(crate) fn definitions(abi: Abi) -> String {
    let (functions, mut names) = (functions(), BTreeMap::<_, Vec<_>>::new());
    for procedure in
        [Binding::Classic, Binding::F08].map(|it| procedures(&functions, abi, it)).iter().flatten()
    {
        let key = (&procedure.function.name, procedure.definition());
        names.entry(key).or_default().extend(["P", ""].map(|prefix| procedure.symbol(prefix)));
    }
    let define = |((_, definition), names): ((_, String), Vec<String>)| {
        let aliases = names[1..].iter().map(|alias| format!("ALIAS({alias}, {});\n", names[0]));
        definition.replace('@', &names[0]) + &aliases.collect::<String>()
    };
    names.into_iter().map(define).collect()
}

/// In the form that both fixed and free source accept.
pub(crate) fn parameters(abi: Abi, binding: Binding) -> String {
    let declare = |Constant { c_type, name, value, .. }| {
        let number = match value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok()? as i32,
            None => value.parse().ok()?,
        };
        // Fortran counts from 1, and its strings have no terminator.
        let (name, number) = match name {
            "MPI_F_STATUS_SIZE" => ("MPI_STATUS_SIZE".into(), number),
            _ if name.starts_with("MPI_F_") => (name.replace("_F_", "_"), number + 1),
            _ if name.starts_with("MPI_MAX_") => (name.into(), number - 1),
            _ if name.starts_with("MPI_T_") || name.starts_with("MPIR_") => return None,
            _ => (name.into(), number),
        };
        let is_handle = HANDLES.contains(&c_type.trim_start_matches("MPI_"));
        let (data_type, value) = match c_type {
            _ if is_handle && binding == Binding::F08 => {
                (format!("TYPE({c_type})"), format!("{c_type}({number})"))
            }
            _ if is_handle || c_type == "int" => ("INTEGER".into(), number.to_string()),
            "MPI_Offset" => ("INTEGER(MPI_OFFSET_KIND)".into(), number.to_string()),
            _ => return None,
        };
        Some(format!("      {data_type} {name}\n      PARAMETER ({name}={value})\n"))
    };
    constants(abi).filter_map(declare).collect()
}

/// `lines` once for each kind of handle, whose name takes the place of `KIND`.
pub(crate) fn for_each_handle(lines: &str) -> String {
    HANDLES.map(|kind| lines.replace("KIND", kind).replace("; ", "\n") + "\n").concat()
}
