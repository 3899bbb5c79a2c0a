//! The exported functions. Each converts its arguments to the types that its body asks for, so the
//! compiler checks every body against its C prototype.
//!
//! The `MPI_` and `PMPI_` names both jump to one private function. Nothing in the library calls
//! an exported name, so a profiler sees only the program's own calls.

use crate::functions::{Function, Parameter, functions};
use crate::{Abi, rust_type};

pub(crate) fn in_rust(abi: Abi) -> String {
    functions(abi).map(|function| entry_point(&function)).collect()
}

fn entry_point(function: &Function) -> String {
    let Function { name, module, large, .. } = function;
    let names: Vec<_> = function.parameters.iter().filter_map(Parameter::name).collect();
    let types = function.parameters.iter().map(parameter_type);
    let parameters: String = names.iter().zip(types).map(|(n, t)| format!("{n}: {t}, ")).collect();
    let returns = rust_type(function.returns.unwrap_or("int")).expect("a known return type");
    let signature = format!("({parameters}) -> {returns}");
    let (arguments, statement) = (names.join(", "), statement(function, &names));
    let way_in = if function.fast { "fast" } else { "shared" };
    let fast = function.fast.then(|| fast_path(function, &signature, &arguments));
    let fast = fast.unwrap_or_default();
    let export = |name: &str| {
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn {name}{signature} {{ unsafe {{ {way_in}({arguments}) }} }}"
        )
    };
    let is_profiled = name.starts_with("MPI_") || name.starts_with("MPIX_");
    let twin = if is_profiled { export(&format!("P{name}")) } else { String::new() };
    format!(
        "mod {name} {{
            use super::*;
            use crate::{module}::*;
            const LARGE: bool = {large};
            #[inline(never)] unsafe extern \"C\" fn shared{signature} {{ unsafe {{ {statement} }} }}
            {fast}
            {}
            {twin}
        }}\n",
        export(name)
    )
}

/// A function of its own, so that it does not set up the general path's stack frame.
fn fast_path(function: &Function, signature: &str, arguments: &str) -> String {
    let Function { body, extra_arguments, .. } = function;
    let body = body.split("::").next().unwrap_or(body);
    format!(
        "#[inline(never)] unsafe extern \"C\" fn fast{signature} {{ unsafe {{
            match crate::fast_path::{body}({arguments}, {extra_arguments}) {{
                Some(()) => crate::constants::MPI_SUCCESS,
                None => shared({arguments}),
            }}
        }} }}"
    )
}

fn statement(function: &Function, names: &[&str]) -> String {
    let Function { name, body, extra_arguments, anytime, .. } = function;
    let (owner, nulls) = (owner(function), null_outputs(function));
    if function.returns.is_some() {
        return format!("{body}({})", names.join(", "));
    }
    if function.module == "unsupported" {
        return format!(
            "static FIRST: std::sync::Once = std::sync::Once::new();
            {nulls} refuse({name:?}, {anytime}, {owner}, &FIRST)"
        );
    }
    let converted = converted_arguments(function, names);
    let arguments = converted.concat() + extra_arguments;
    let call = |callee: &str| format!("Ok(Outcome::into_errors({callee}({arguments})?))");
    if name.starts_with("MPI_T_") {
        let only_extra =
            format!("{body}(crate::constants::{extra_arguments}).map(Outcome::into_errors)");
        let call = if extra_arguments.is_empty() { call(body) } else { only_extra };
        return format!("crate::tool::enter({name:?}, &|| {call})");
    }
    if function.hot {
        return format!("enter({name:?}, {anytime}, {owner}, #[inline(always)] || {})", call(body));
    }
    // Through a pointer, so that a body which a hot function inlines is not copied here too.
    let holes = "_, ".repeat(converted.len() + extra_arguments.split_terminator(", ").count());
    let pointer = format!("std::hint::black_box::<fn({holes}) -> _>({body})");
    let mut call = call(&pointer);
    if !nulls.is_empty() {
        call = format!("(|| -> swath::Result<_> {{ {call} }})().inspect_err(|_| {{ {nulls} }})");
    }
    format!("enter_shared({name:?}, {anytime}, {owner}, &|| {call})")
}

/// All three forms of a collective share a body, whose last argument says how the call ends.
fn converted_arguments(function: &Function, names: &[&str]) -> Vec<String> {
    let convert = |value: &str, name: &str| format!("FromC::from_c({value}, {name:?})?, ");
    let (apart, ending) = match names {
        [apart @ .., "info", "request"] if function.module.starts_with("collective") => {
            (apart, Some(convert("(info, request)", "request")))
        }
        _ => (names, None),
    };
    apart.iter().map(|name| convert(name, name)).chain(ending).collect()
}

/// The statements that give the null handle to each object that a function has failed to make.
/// A request is left alone, since a call that fails may have started it.
fn null_outputs(function: &Function) -> String {
    const KINDS: [&str; 9] =
        ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Op", "Session", "Win"];
    let is_input = |end| function.name.ends_with(end);
    let set_null = |parameter: &Parameter| {
        let kind = parameter.base_type().strip_prefix("MPI_").filter(|it| KINDS.contains(it))?;
        let (name, kind) = (parameter.name()?, kind.to_uppercase());
        parameter
            .is_output()
            .then(|| format!("set_null({name}, crate::constants::MPI_{kind}_NULL);"))
    };
    if ["_free", "_close", "_commit", "_disconnect", "_finalize"].into_iter().any(is_input) {
        return String::new();
    }
    function.parameters.iter().filter_map(set_null).collect()
}

fn owner(function: &Function) -> String {
    let of_parameter = |parameter: &Parameter| match parameter.base_type() {
        _ if parameter.indirections() > 0 => None,
        "MPI_Comm" => Some(format!("Owner::Communicator({})", parameter.name()?)),
        "MPI_File" => Some(format!("Owner::File({})", parameter.name()?)),
        "MPI_Session" => Some(format!("Owner::Session({})", parameter.name()?)),
        "MPI_Win" => Some(format!("Owner::Window({})", parameter.name()?)),
        _ => None,
    };
    let first = || function.parameters.iter().find_map(of_parameter);
    function.owner.map(str::to_owned).or_else(first).unwrap_or_else(|| "Owner::Nobody".into())
}

fn parameter_type(parameter: &Parameter) -> String {
    let Some(base) = rust_type(parameter.base_type()) else {
        // A callback, or a handle of the tool interface: a pointer either way.
        return "*const c_void".into();
    };
    let pointer = if parameter.is_const() { "*const " } else { "*mut " };
    pointer.repeat(parameter.indirections()) + &base
}
