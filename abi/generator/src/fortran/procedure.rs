//! One function in one binding: its interface in Fortran, and its definition in C.

use super::Binding;
use super::argument::{Argument, arguments, integer_type};
use super::declaration::{BUFFER, Declaration};
use super::table::Subject;
use crate::Abi;
use crate::functions::Function;

pub(super) struct Procedure<'a> {
    pub(super) function: &'a Function,
    binding: Binding,
    arguments: Vec<Argument>,
}

impl<'a> Procedure<'a> {
    pub(super) fn new(function: &'a Function, abi: Abi, binding: Binding) -> Self {
        Self { function, binding, arguments: arguments(function, abi, binding) }
    }

    fn dummies(&self) -> impl Iterator<Item = (&Argument, &Declaration)> {
        self.arguments.iter().filter_map(|it| Some((it, it.declaration.as_ref()?)))
    }

    /// The name that the standard gives it, which a profiler may define.
    fn specific_name(&self) -> String {
        let suffix = match self.binding {
            Binding::Classic => "",
            Binding::F08 if self.dummies().any(|(_, it)| it.data_type == BUFFER) => "_f08ts",
            Binding::F08 => "_f08",
        };
        format!("{}{suffix}", self.function.name)
    }

    /// Whether it uses a buffer after it returns. Without `bind(C)`, gfortran would pass a
    /// temporary for a section such as `particles%mass`.
    fn is_bound_to_c(&self) -> bool {
        self.binding == Binding::F08
            && self.dummies().any(|(_, it)| it.attributes.contains("asynchronous"))
    }

    /// The linker's name. `prefix` is `P` for the profiling name.
    pub(super) fn symbol(&self, prefix: &str) -> String {
        let name = format!("{prefix}{}", self.specific_name());
        if self.is_bound_to_c() { name } else { name.to_lowercase() + "_" }
    }

    /// Callbacks cannot tell two forms apart, so there the large one keeps its name.
    pub(super) fn generic_name(&self) -> &str {
        let has_callback = self.dummies().any(|(_, it)| it.is_callback());
        if has_callback { &self.function.name } else { self.function.base_name() }
    }

    /// Whether both forms have one name, and differ only in kinds that are the same.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let types = |procedure: &Self| -> Vec<_> {
            procedure.dummies().map(|(_, it)| it.data_type.replace("COUNT", "ADDRESS")).collect()
        };
        self.generic_name() == other.generic_name() && types(self) == types(other)
    }

    /// The type of its result, in C and in Fortran. `MPI_Pcontrol` has neither that nor an error code.
    fn result(&self) -> Option<(&str, &str)> {
        let c_type = self.function.returns.filter(|&it| it != "int")?;
        let fortran = if c_type == "double" { Some("real(8)") } else { integer_type(c_type) };
        Some((c_type, fortran.unwrap_or_else(|| panic!("Fortran cannot return {c_type}"))))
    }

    pub(super) fn interface(&self, prefix: &str) -> String {
        let name = format!("{prefix}{}", self.specific_name());
        let (mut keywords, mut lines): (Vec<_>, Vec<_>) = (self.dummies())
            .map(|(argument, it)| {
                (argument.keyword.as_str(), it.lines(&argument.keyword, self.binding))
            })
            .unzip();
        if self.function.returns.is_none() {
            keywords.push("ierror");
            let attributes =
                if self.binding == Binding::F08 { ", optional, intent(out)" } else { "" };
            lines.push(format!("integer{attributes} :: ierror"));
        }
        lines.extend(self.result().map(|(_, data_type)| format!("{data_type} :: {name}")));
        let kind = if self.result().is_some() { "function" } else { "subroutine" };
        let bind =
            if self.is_bound_to_c() { format!(" bind(C, name={name:?})") } else { String::new() };
        format!(
            "{kind} {name}({}){bind}\nimport\n{}\nend {kind}\n",
            keywords.join(", "),
            lines.join("\n")
        )
    }

    /// The definition in C, with `@` for its name.
    pub(super) fn definition(&self) -> String {
        let mut parameters: Vec<_> = self
            .dummies()
            .map(|(argument, it)| format!("{} *{}", it.c_type(), argument.name))
            .collect();
        parameters.extend(self.function.returns.is_none().then(|| "int *ierror".into()));
        let texts = self.dummies().filter(|(_, it)| it.is_text());
        parameters.extend(texts.map(|(argument, _)| format!("size_t {}_length", argument.name)));

        let (returns, statements) = match (self.function.returns, self.result()) {
            (None, _) => ("void", self.statements()),
            (_, None) => ("void", vec![format!("{};", self.call())]),
            (_, Some((c_type, _))) => (c_type, vec![format!("return {};", self.call())]),
        };
        let lines = statements.iter().filter(|it| !it.is_empty());
        let body: String = lines.flat_map(|line| ["    ", line, "\n"]).collect();
        let body = body
            .replace("IS_F08", &(self.binding == Binding::F08).to_string())
            .replace("IS_LARGE", &self.function.name.ends_with("_c").to_string());
        format!("{returns} @({}) {{\n{body}}}\n", parameters.join(", "))
    }

    fn call(&self) -> String {
        let values: Vec<_> = self.arguments.iter().map(|it| it.value.as_str()).collect();
        let plain = format!("{}(ARGUMENTS)", self.function.name);
        let call = Subject::named(self.function.base_name()).value("call").unwrap_or(&plain);
        call.replace("ARGUMENTS", &values.join(", "))
    }

    fn statements(&self) -> Vec<String> {
        let around = |field| {
            Subject::named(self.function.base_name())
                .rows("around")
                .map(move |row: &[&str]| String::from(row[field]))
        };
        let has_sections = self.specific_name().ends_with("_f08ts");
        let mut statements: Vec<_> = around(0).collect();
        statements.extend(self.arguments.iter().map(|it| it.before.clone()));
        let refusal = if has_sections {
            format!("call.refusal ? {} : ", self.refusal())
        } else {
            String::new()
        };
        statements.push(format!("int code = {refusal}{};", self.call()));
        statements.extend(self.arguments.iter().map(|it| it.after.clone()).chain(around(1)));
        if has_sections && self.arguments.iter().any(|it| it.name == "request") {
            statements.push("if (!code) keep_copies(&call, *request);".into());
        }
        if statements.iter().any(|it| it.contains("&call")) {
            statements.insert(0, "struct call call = {0};".into());
            statements.push("end_call(&call);".into());
        }
        statements.push("if (ierror) *ierror = code;".into());
        statements
    }

    /// Raises the error of an array section, on the object that gets the function's own errors.
    fn refusal(&self) -> String {
        let owner = self.arguments.iter().find_map(|argument| {
            let kind = ["Comm", "File", "Session", "Win"]
                .into_iter()
                .find(|kind| argument.value.starts_with(&format!("HANDLE(MPI_{kind},")))?;
            Some((kind, argument.value.as_str()))
        });
        let (kind, owner) = owner.unwrap_or(("Comm", "MPI_COMM_WORLD"));
        format!("REFUSE({kind}, {owner}, {:?})", self.function.name)
    }
}
