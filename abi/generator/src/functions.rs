//! The tables of functions, parsed, and as C prototypes.

use crate::{Abi, rows};

pub(crate) struct Function {
    pub(crate) module: &'static str,
    pub(crate) name: String,
    /// Absent when the function returns an error code.
    pub(crate) returns: Option<&'static str>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) large: bool,
    pub(crate) hot: bool,
    pub(crate) fast: bool,
    pub(crate) anytime: bool,
    mpich_only: bool,
    pub(crate) body: String,
    pub(crate) extra_arguments: &'static str,
    pub(crate) owner: Option<&'static str>,
}

/// A C declaration such as `const int counts[]`, `void` or `...`.
pub(crate) struct Parameter(String);

impl Parameter {
    /// Picks one side of an `int|MPI_Count`.
    fn new(declaration: &str, large: bool) -> Self {
        let pick = |word| match str::split_once(word, '|') {
            Some((small, wide)) => [small, wide][usize::from(large)],
            None => word,
        };
        Self(declaration.split(' ').map(pick).collect::<Vec<_>>().join(" "))
    }

    pub(crate) fn is_const(&self) -> bool {
        self.0.starts_with("const ")
    }

    /// Whether it points to one value that the function may write.
    pub(crate) fn is_output(&self) -> bool {
        !self.is_const() && self.0.contains('*') && self.indirections() == 1
    }

    pub(crate) fn is_array(&self) -> bool {
        self.0.contains("[]")
    }

    pub(crate) fn base_type(&self) -> &str {
        self.0.trim_start_matches("const ").split(' ').next().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.0.rsplit_once(' ')?.1.trim_start_matches('*').split('[').next()
    }

    /// How many pointers lead to the base type. `[][3]` is one.
    pub(crate) fn indirections(&self) -> usize {
        self.0.matches('*').count() + self.0.matches("[]").count()
    }
}

impl Function {
    /// The name without the suffix of a large-count form.
    pub(crate) fn base_name(&self) -> &str {
        self.name.strip_suffix("_c").unwrap_or(&self.name)
    }

    fn parse(module: &'static str, row: &'static str, large: bool) -> Option<Self> {
        let (head, rest) = row.split_once('(')?;
        let (parameters, rest) = rest.split_once(')')?;
        let (rest, owner) = rest.split_once(" @ ").map_or((rest, None), |(a, b)| (a, Some(b)));
        let (flags, call) = rest.split_once(" = ").unwrap_or((rest, ""));
        let (returns, name) = head.split_once(' ').map_or((None, head), |(a, b)| (Some(a), b));
        let (body, extra_arguments) = match call.split_once('(') {
            Some((body, extra)) => (body.to_owned(), extra.strip_suffix(')')?),
            None => (name.split_once('_')?.1.to_lowercase(), ""),
        };
        Some(Self {
            module,
            name: if large { format!("{name}_c") } else { name.to_owned() },
            returns,
            parameters: parameters.split(", ").map(|text| Parameter::new(text, large)).collect(),
            large,
            hot: flags.contains("hot"),
            fast: flags.contains("fast"),
            anytime: flags.contains("anytime"),
            mpich_only: flags.contains("mpich"),
            body,
            extra_arguments,
            owner,
        })
    }
}

/// Every function that a library exports.
pub(crate) fn functions(abi: Abi) -> impl Iterator<Item = Function> {
    declared(abi).chain(parse(abi, rows(include_str!("../../tables/extensions.txt"))))
}

/// Those that a header declares.
pub(crate) fn declared(abi: Abi) -> impl Iterator<Item = Function> {
    parse(abi, rows(include_str!("../../tables/functions.txt")))
}

fn parse(
    abi: Abi,
    rows: impl Iterator<Item = (&'static str, &'static str)>,
) -> impl Iterator<Item = Function> {
    rows.flat_map(|(module, row)| {
        let forms = [false, true].into_iter().filter(|&large| !large || row.contains('|'));
        forms.map(move |large| {
            Function::parse(module, row, large).unwrap_or_else(|| panic!("malformed row: {row}"))
        })
    })
    .filter(move |function| abi == Abi::Mpich || !function.mpich_only)
}

/// The prototypes of the functions whose names start with `prefix`, and of their profiling twins.
pub(crate) fn in_c(abi: Abi, prefix: &str) -> String {
    let declare = |Function { name, returns, parameters, .. }| {
        let parameters: Vec<_> = parameters.into_iter().map(|parameter| parameter.0).collect();
        let (returns, parameters) = (returns.unwrap_or("int"), parameters.join(", "));
        format!("{returns} {name}({parameters});\n{returns} P{name}({parameters});\n")
    };
    let chosen = declared(abi).filter(|function| function.name.starts_with(prefix));
    chosen.map(declare).collect()
}
