//! From a parameter in C to an argument in Fortran, and to the C that converts it.

use super::declaration::{BUFFER, Declaration};
use super::table::Subject;
use super::{Binding, HANDLES};
use crate::Abi;
use crate::functions::{Function, Parameter};

#[derive(Default)]
pub(super) struct Argument {
    /// As in the row, and in the C that is generated.
    pub(super) name: String,
    pub(super) keyword: String,
    /// `None` if Fortran lacks the parameter.
    pub(super) declaration: Option<Declaration>,
    pub(super) before: String,
    /// What the function is passed.
    pub(super) value: String,
    pub(super) after: String,
}

pub(super) fn integer_type(c_type: &str) -> Option<&'static str> {
    Some(match c_type {
        "int" => "integer",
        "MPI_Aint" => "integer(MPI_ADDRESS_KIND)",
        "MPI_Count" => "integer(MPI_COUNT_KIND)",
        "MPI_Offset" => "integer(MPI_OFFSET_KIND)",
        _ => return None,
    })
}

/// # Panics
/// On a parameter that neither its type nor the table explains.
pub(super) fn arguments(function: &Function, abi: Abi, binding: Binding) -> Vec<Argument> {
    let parameters: Vec<_> = function.parameters.iter().filter(|it| it.name().is_some()).collect();
    let convert = |parameter: &&Parameter| {
        let name = parameter.name().unwrap_or_default();
        let subject = Subject { function: function.base_name(), name };
        Conversion { function, parameter, subject, abi, binding }.argument().unwrap_or_else(|| {
            panic!(
                "Fortran cannot bind `{name}` of {}: describe it in tables/fortran.txt",
                function.name
            )
        })
    };
    let mut arguments: Vec<_> = parameters.iter().map(convert).collect();
    for (index, three) in parameters.windows(3).enumerate() {
        let is_typed = Subject::named(&arguments[index].name).is("typed")
            && three[1].indirections() == 0
            && three[2].base_type() == "MPI_Datatype";
        if is_typed && binding == Binding::F08 {
            let [buffer, count, datatype, ..] = &mut arguments[index..] else { unreachable!() };
            type_section(buffer, count, datatype, &usage(function, three[0]));
        }
    }
    arguments
}

/// Lets a section replace the count and the datatype with ones that describe it where it lies.
fn type_section(buffer: &mut Argument, count: &mut Argument, datatype: &mut Argument, usage: &str) {
    let (name, new_count, new_type) =
        (&buffer.name, format!("{}_c", count.name), format!("{}_c", datatype.name));
    buffer.before = format!(
        "MPI_Count {new_count} = {}; MPI_Datatype {new_type} = {};
    void *{name}_c = typed_section(&call, {name}, &{new_count}, &{new_type}, {usage});",
        count.value, datatype.value
    );
    (count.value, datatype.value) = (new_count, new_type);
}

/// What `function` does with a buffer, as `enum usage`.
fn usage(function: &Function, buffer: &Parameter) -> String {
    let duration = match Subject::named(function.base_name()) {
        subject if subject.is("address") => "ADDRESS_ONLY",
        subject if subject.is("unbounded") => "UNBOUNDED",
        _ if function.parameters.iter().any(|it| it.base_type() == "MPI_Request") => "BY_REQUEST",
        _ => "BLOCKING",
    };
    format!("{duration}, {}", !buffer.is_const())
}

struct Conversion<'a> {
    function: &'a Function,
    parameter: &'a Parameter,
    subject: Subject<'a>,
    abi: Abi,
    binding: Binding,
}

impl Conversion<'_> {
    fn argument(&self) -> Option<Argument> {
        let name = self.subject.name;
        let prefix = if self.subject.is("array_of") { "array_of_" } else { "" };
        let keyword = format!("{prefix}{}", self.subject.value("keyword").unwrap_or(name));
        let Argument { declaration, before, value, after, .. } =
            self.special().or_else(|| self.by_type())?;
        let [before, value, after] = [before, value, after].map(|text| text.replace('@', name));
        Some(Argument { name: name.into(), keyword, declaration, before, value, after })
    }

    fn special(&self) -> Option<Argument> {
        let &[declaration, value] = self.subject.rows("special").next()? else { return None };
        Some(Argument {
            declaration: Declaration::parse(declaration),
            value: value.into(),
            ..Argument::default()
        })
    }

    fn by_type(&self) -> Option<Argument> {
        let (base, depth) = (self.parameter.base_type(), self.parameter.indirections());
        match (base, depth) {
            ("void", 1) => self.buffer(),
            ("char", 1) => Some(self.text()),
            ("MPI_Status" | "MPI_F08_status", 1) => {
                // MPI_STATUS_IGNORE is neither read nor written.
                let attributes = if self.parameter.is_const() { self.intent() } else { "" };
                Some(declared("type(MPI_Status)", attributes, "", "status_in_c(@)"))
            }
            (_, 0 | 1) if base.strip_prefix("MPI_").is_some_and(|it| HANDLES.contains(&it)) => {
                self.handle()
            }
            (_, 1) if Subject::named(base).is("callback") => {
                Some(declared(&format!("procedure({base})"), "", "", "@"))
            }
            (_, 0 | 1) => {
                let data_type =
                    if self.subject.is("logical") { "logical" } else { integer_type(base)? };
                Some(declared(data_type, self.intent(), self.shape(), ["*@", "@"][depth]))
            }
            _ => None,
        }
    }

    fn is_input(&self) -> bool {
        self.parameter.is_const() || self.parameter.indirections() == 0 || self.subject.is("in")
    }

    fn intent(&self) -> &'static str {
        match self.is_input() {
            true => ", intent(in)",
            false if self.subject.is("inout") => ", intent(inout)",
            false => ", intent(out)",
        }
    }

    fn shape(&self) -> &'static str {
        if self.parameter.is_array() { "(*)" } else { "" }
    }

    /// `None` for a `void *` whose name is not a buffer's.
    fn buffer(&self) -> Option<Argument> {
        let name = self.subject.name;
        ["buf", "buffer", "_addr", "base", "location"]
            .into_iter()
            .find(|end| name.ends_with(end))?;
        let usage = usage(self.function, self.parameter);
        // Whoever gets a buffer's address may write through it later.
        let intent = if self.is_input() && name != "location" { self.intent() } else { "" };
        let lasting = if usage.starts_with("BLOCKING") { "" } else { ", asynchronous" };
        let before = match self.binding {
            Binding::Classic => "void *@_c = buffer_in_c(@);".into(),
            Binding::F08 => format!("void *@_c = section(&call, @, {usage});"),
        };
        Some(Argument { before, ..declared(BUFFER, &format!("{intent}{lasting}"), "", "@_c") })
    }

    fn text(&self) -> Argument {
        let with = |value| declared("character(len=*)", self.intent(), "", value);
        match self.is_input() {
            true if self.subject.is("indented") => with("indented_text(&call, @, @_length)"),
            true => with("text(&call, @, @_length)"),
            false => Argument {
                before: "char *@_c = room_for_text(&call, @, @_length);".into(),
                after: "give_text(@, @_length, @_c);".into(),
                ..with("@_c")
            },
        }
    }

    fn handle(&self) -> Option<Argument> {
        let c_type = self.parameter.base_type();
        let with =
            |value: &str| declared(&format!("type({c_type})"), self.intent(), self.shape(), value);
        let (before, value, after) = match self.parameter.indirections() {
            0 => return Some(with(&format!("HANDLE({c_type}, *@)"))),
            _ if self.abi == Abi::Mpich && c_type != "MPI_File" => return Some(with("@")),
            _ if self.parameter.is_array() => {
                let length = self.subject.value("length")?;
                let before =
                    format!("long @_count = {length}; {c_type} *@_c = widen(&call, @, @_count);");
                (before, "@_c", "narrow(@, @_c, @_count);")
            }
            _ => (format!("{c_type} @_c = HANDLE({c_type}, *@);"), "&@_c", "*@ = INTEGER(@_c);"),
        };
        let after = if self.is_input() { "" } else { after }.into();
        Some(Argument { before, after, ..with(value) })
    }
}

fn declared(data_type: &str, attributes: &str, shape: &'static str, value: &str) -> Argument {
    let declaration =
        Declaration { data_type: data_type.into(), attributes: attributes.into(), shape };
    Argument { declaration: Some(declaration), value: value.into(), ..Argument::default() }
}
