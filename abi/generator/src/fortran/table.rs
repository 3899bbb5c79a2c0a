//! `tables/fortran.txt`.

use std::sync::LazyLock;

use crate::rows;

/// The rows, each with its heading and split into its fields.
static ROWS: LazyLock<Vec<(&str, Vec<&str>)>> = LazyLock::new(|| {
    let split =
        |(heading, row): (_, &'static str)| (heading, row.split('|').map(str::trim).collect());
    rows(include_str!("../../../tables/fortran.txt")).map(split).collect()
});

/// What a pattern is matched against: a name, which for a parameter comes with its function's.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) function: &'a str,
    pub(super) name: &'a str,
}

impl<'a> Subject<'a> {
    pub(super) fn named(name: &'a str) -> Self {
        Self { function: "", name }
    }

    pub(super) fn is(self, heading: &'static str) -> bool {
        self.rows(heading).next().is_some()
    }

    /// The first field of the first row that matches.
    pub(super) fn value(self, heading: &'static str) -> Option<&'static str> {
        self.rows(heading).next().map(|fields| fields[0])
    }

    /// The fields after the patterns, of each row that matches.
    pub(super) fn rows(
        self,
        heading: &'static str,
    ) -> impl Iterator<Item = &'static [&'static str]> {
        let applies = move |pattern: &str| {
            let (function, name) = pattern.split_once(':').unwrap_or(("*", pattern));
            matches(function, self.function) && matches(name, self.name)
        };
        ROWS.iter()
            .filter(move |(under, fields)| *under == heading && fields[0].split(' ').any(applies))
            .map(|(_, fields)| &fields[1..])
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start)
        .is_some_and(|name| (0..=name.len()).any(|at| matches(rest, &name[at..])))
}
