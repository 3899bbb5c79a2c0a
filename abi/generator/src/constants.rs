//! `tables/constants.txt`, as Rust constants and as C macros.

use crate::{Abi, rows, rust_type};

pub(crate) struct Constant {
    pub(crate) c_type: &'static str,
    pub(crate) name: &'static str,
    pub(crate) value: &'static str,
    /// Only an error class has one.
    text: String,
}

/// The constants that are numbers in `abi`.
pub(crate) fn constants(abi: Abi) -> impl Iterator<Item = Constant> {
    rows(include_str!("../../tables/constants.txt")).filter_map(move |(heading, row)| {
        let words: Vec<_> = row.split_whitespace().collect();
        let value = if abi == Abi::Mpich { words[1] } else { words[2] };
        let c_type = if heading == "class" { "int" } else { heading };
        let constant = Constant { c_type, name: words[0], value, text: words[3..].join(" ") };
        (!["symbol", "-"].contains(&value)).then_some(constant)
    })
}

pub(crate) fn in_rust(abi: Abi) -> String {
    let (mut items, mut classes, mut datatypes) = (String::new(), String::new(), String::new());
    for Constant { c_type, name, value, text } in constants(abi) {
        let definition = match rust_type(c_type) {
            Some(handle) if handle.starts_with("Handle") => format!("{handle} = Handle({value})"),
            Some(number) => format!("{number} = {value}"),
            None => format!("usize = {value}_isize as usize"),
        };
        items += &format!("pub(crate) const {name}: {definition};\n");
        if !text.is_empty() {
            classes += &format!("({name}, {name:?}, {text:?}),\n");
        }
        if c_type == "MPI_Datatype" && name != "MPI_DATATYPE_NULL" {
            datatypes += &format!("({name}, {name:?}),\n");
        }
    }
    let other = if abi == Abi::Mpich { Abi::Standard } else { Abi::Mpich };
    let foreign: String = constants(other)
        .filter(|it| {
            it.value != "0x0" && rust_type(it.c_type).is_some_and(|it| it.starts_with("Handle"))
        })
        .map(|Constant { name, value, .. }| format!("({value}, {name:?}),\n"))
        .collect();
    format!(
        "{items}
        pub(crate) const OTHER_ABI: &[(u32, &str)] = &[{foreign}];
        pub(crate) const ERROR_CLASSES: &[(c_int, &str, &str)] = &[{classes}];
        pub(crate) const DATATYPES: &[(Handle<crate::Datatype>, &str)] = &[{datatypes}];\n"
    )
}

pub(crate) fn in_c(abi: Abi) -> String {
    let define = |Constant { c_type, name, value, text }| match c_type {
        "int" if !text.is_empty() => format!("#define {name} {value} /* {text} */\n"),
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({c_type}){value})\n"),
    };
    constants(abi).map(define).collect()
}
