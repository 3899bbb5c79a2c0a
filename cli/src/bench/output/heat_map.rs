//! Draws the links as heat maps, with a row for each sender and a column for each receiver.
//!
//! This writes SVG itself, with one path for each colour: an element for each cell would make the
//! picture of 500 hosts too large to open.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use super::text::summary;
use crate::bench::report::{Case, Links, Matrix, Scope, printable};

/// Each colour is for the slowdowns up to its number. The scale is the same in every picture, so
/// a sound cluster is pale however its noise is spread.
const SHADES: [(f64, &str); 8] = [
    (0.8, "#b5d4e8"),
    (1.15, "#eef1f2"),
    (1.3, "#fdeab0"),
    (1.5, "#fbc66b"),
    (2.0, "#f5933f"),
    (4.0, "#dd4f2a"),
    (10.0, "#a3161f"),
    (f64::INFINITY, "#4d0a1c"),
];
/// The shades before this one are of sound links.
const FIRST_SLOW_SHADE: usize = 3;
const FIRST_DARK_SHADE: usize = 5;
const DIAGONAL: &str = "#b9bec2";
const ALARM: &str = "#b3121b";

/// Above this, the two maps are drawn below each other, and larger.
const MOST_HOSTS_SIDE_BY_SIDE: usize = 80;
const LONGEST_LABEL: usize = 20;
const MOST_NAMED: usize = 8;
const MOST_RINGS: usize = 100;
/// In pixels.
const LINE: f64 = 13.0;
const LETTER: f64 = 7.0;
const SWATCH: f64 = 64.0;

/// Text for an element of the picture.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn text([x, y]: [f64; 2], attributes: &str, content: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n", escape(content))
}

/// Three digits.
fn short(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}

/// Names that fit beside a map. Hosts are mostly told apart by the end of their name's first part.
fn labels(hosts: &[String]) -> Vec<String> {
    let first_parts: Vec<_> = hosts.iter().filter_map(|host| host.split('.').next()).collect();
    let are_distinct = first_parts.iter().collect::<BTreeSet<_>>().len() == hosts.len();
    let label = |(host, first_part): (&String, &str)| {
        let name = if are_distinct { first_part } else { host };
        match name.chars().count().checked_sub(LONGEST_LABEL + 1) {
            Some(excess) => iter::once('…').chain(name.chars().skip(excess + 2)).collect(),
            None => name.into(),
        }
    };
    hosts.iter().zip(first_parts).map(label).collect()
}

/// The lines above the maps.
fn heading(prefix: &str, links: &Links) -> Vec<String> {
    let mut first = format!("{prefix}{}", summary(links));
    if links.shared_cores.contains(&true) {
        first += " Ranks shared cores, so a dark cell may be noise.";
    }
    let named = links.outliers.iter().take(MOST_NAMED);
    iter::once(first)
        .chain(named.map(|it| format!("{:.1} times slower: {it}", it.slowdown)))
        .collect()
}

/// Both maps, as elements for a page of this `width` from `top` downwards, and their height.
pub(super) fn draw(prefix: &str, links: &Links, width: f64, top: f64) -> (String, f64) {
    let count = links.hosts.len();
    let columns = if count > MOST_HOSTS_SIDE_BY_SIDE { 1 } else { 2 };
    let names = &labels(&links.hosts);
    let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let margin = longest as f64 * LETTER + 50.0;
    let fitting = (width / columns as f64 - margin - 40.0) / count as f64;
    // Cells of whole pixels are all alike.
    let cell = if fitting < 1.0 { fitting } else { fitting.floor().min(80.0) };
    let height = 30.0 + margin + cell * count as f64 + 90.0;

    let (lines, mut svg) = (heading(prefix, links), String::new());
    for (number, line) in (1..).zip(&lines) {
        svg += &text([30.0, top + 20.0 * f64::from(number)], "font-size=\"14\"", line);
    }
    let above = 20.0 * lines.len() as f64 + 10.0;
    for (place, (name, matrix)) in
        [("bandwidth", &links.bandwidth), ("latency", &links.latency)].into_iter().enumerate()
    {
        let (x, y) = (
            (place % columns) as f64 * width / 2.0,
            top + above + (place / columns) as f64 * height,
        );
        let map = Map { links, names, matrix, cell, margin };
        svg += &format!(
            "<g transform=\"translate({} {})\">\n{}</g>\n",
            x + margin,
            y + 30.0 + margin,
            map.draw(name)
        );
    }
    let svg = format!("<g font-family=\"sans-serif\" font-size=\"11\">\n{svg}</g>\n");
    (svg, above + height * (2 / columns) as f64)
}

/// Its origin is the corner of the first cell.
struct Map<'a> {
    links: &'a Links,
    names: &'a [String],
    matrix: &'a Matrix,
    cell: f64,
    /// The room for the hosts' names.
    margin: f64,
}

impl Map<'_> {
    fn draw(&self, name: &str) -> String {
        let Matrix { unit, bytes, typical, .. } = *self.matrix;
        let title = format!(
            "{name} of each link at {}: typically {} {}",
            Case::Bytes(bytes),
            short(typical),
            unit.label()
        );
        let (centre, outside) = (self.side() / 2.0, 28.0 - self.margin);
        [
            text([0.0, -self.margin], "font-size=\"15\"", &title),
            text([centre, outside], "text-anchor=\"middle\" font-style=\"italic\"", "to"),
            text(
                [-centre, outside],
                "text-anchor=\"middle\" font-style=\"italic\" transform=\"rotate(-90)\"",
                "from",
            ),
            self.cells(),
            self.values(),
            self.rings(),
            self.labels(),
            self.legend(),
        ]
        .concat()
    }

    fn side(&self) -> f64 {
        self.cell * self.links.hosts.len() as f64
    }

    fn centre(&self, host: usize) -> f64 {
        (host as f64 + 0.5) * self.cell
    }

    fn shade(&self, value: f64) -> usize {
        let slowdown = self.matrix.unit.slowdown(value, self.matrix.typical);
        SHADES.partition_point(|(most, _)| *most < slowdown)
    }

    fn cells(&self) -> String {
        let mut paths = BTreeMap::<_, String>::new();
        for (y, row) in self.matrix.matrix.iter().enumerate() {
            let colours: Vec<_> =
                row.iter().map(|it| it.map_or(DIAGONAL, |it| SHADES[self.shade(it)].1)).collect();
            let mut x = 0;
            for run in colours.chunk_by(|a, b| a == b) {
                if run[0] != SHADES[1].1 {
                    *paths.entry(run[0]).or_default() +=
                        &format!("M{x} {y}h{0}v1h-{0}z", run.len());
                }
                x += run.len();
            }
        }
        let paths: String =
            paths.iter().map(|(fill, d)| format!("<path fill=\"{fill}\" d=\"{d}\"/>\n")).collect();
        let (side, cell, usual) = (self.side(), self.cell, SHADES[1].1);
        format!(
            "<rect width=\"{side}\" height=\"{side}\" fill=\"{usual}\" stroke=\"{DIAGONAL}\"/>\n\
             <g transform=\"scale({cell})\" shape-rendering=\"crispEdges\">\n{paths}</g>\n"
        )
    }

    /// In the cells, if they are large enough.
    fn values(&self) -> String {
        let pairs = self.links.pairs().filter(|_| self.cell >= 48.0);
        let value = |[from, to]: [usize; 2]| {
            let value = self.matrix.at(from, to);
            let ink = if self.shade(value) >= FIRST_DARK_SHADE { "white" } else { "black" };
            let place = [self.centre(to), self.centre(from) + 4.0];
            text(place, &format!("text-anchor=\"middle\" fill=\"{ink}\""), &short(value))
        };
        pairs.flat_map(|[a, b]| [[a, b], [b, a]]).map(value).collect()
    }

    /// Around the slow links that are too small to be seen.
    fn rings(&self) -> String {
        let links =
            self.links.outliers.iter().filter(|it| it.kind == Scope::Link && self.cell < 10.0);
        let cells =
            links.flat_map(|it| [[it.members[0], it.members[1]], [it.members[1], it.members[0]]]);
        let slow =
            cells.filter(|&[from, to]| self.shade(self.matrix.at(from, to)) >= FIRST_SLOW_SHADE);
        let ring = |ends: [usize; 2]| {
            let [y, x] = ends.map(|host| self.centre(host));
            format!(
                "<circle cx=\"{x}\" cy=\"{y}\" r=\"9\" fill=\"none\" stroke=\"{ALARM}\" stroke-width=\"1.5\"/>\n"
            )
        };
        slow.take(MOST_RINGS).map(ring).collect()
    }

    /// As many hosts as there is room for. Those that stand out come first, and are red if they are
    /// to blame.
    fn labels(&self) -> String {
        let (count, outliers) = (self.links.hosts.len(), &self.links.outliers);
        let of_kind = |kind| outliers.iter().filter(move |it| it.kind == kind).take(MOST_RINGS);
        let blamed = of_kind(Scope::Host)
            .chain(of_kind(Scope::Group))
            .flat_map(|it| it.members.iter().copied());
        let ends = of_kind(Scope::Link).flat_map(|it| it.members.iter().copied());
        let gap = (LINE / self.cell).ceil() as usize;
        let others = ends.chain((0..count).step_by(if gap > 1 { 2 * gap } else { 1 }));

        let (mut taken, mut svg) = (Vec::new(), String::new());
        for (host, is_blamed) in blamed.map(|it| (it, true)).chain(others.map(|it| (it, false))) {
            if taken.iter().any(|&other| host.abs_diff(other) < gap) {
                continue;
            }
            taken.push(host);
            let ink = if is_blamed {
                format!("fill=\"{ALARM}\" font-weight=\"bold\"")
            } else {
                "fill=\"#333\"".into()
            };
            let (name, along) = (&self.names[host], self.centre(host) + 4.0);
            svg += &text([-6.0, along], &format!("text-anchor=\"end\" {ink}"), name);
            svg += &text([6.0, along], &format!("transform=\"rotate(-90)\" {ink}"), name);
        }
        svg
    }

    /// The shades, with the figure and the slowdown at each border.
    fn legend(&self) -> String {
        let (Matrix { unit, typical, .. }, top) = (self.matrix, self.side() + 16.0);
        let mut svg =
            text([0.0, top + 28.0], "", unit.label()) + &text([0.0, top + 42.0], "", "slowdown");
        for (place, (most, fill)) in SHADES.into_iter().enumerate() {
            let x = place as f64 * SWATCH + 12.0;
            svg += &format!(
                "<rect x=\"{x}\" y=\"{top}\" width=\"{SWATCH}\" height=\"14\" fill=\"{fill}\"/>\n"
            );
            if most.is_finite() {
                let border = if unit.is_time() { typical * most } else { typical / most };
                svg += &text([x + SWATCH, top + 28.0], "text-anchor=\"middle\"", &short(border));
                svg += &text([x + SWATCH, top + 42.0], "text-anchor=\"middle\"", &most.to_string());
            }
        }
        svg
    }
}

#[cfg(test)]
mod tests {
    use super::labels;

    #[test]
    fn a_label_keeps_what_tells_the_hosts_apart() {
        let of = |hosts: [&str; 2]| labels(&hosts.map(String::from));
        assert_eq!(of(["10.0.0.1", "10.0.0.2"]), ["10.0.0.1", "10.0.0.2"]);
        let long = ["hpc-cluster-rack-compute-17.example", "login.example"];
        assert_eq!(of(long), ["…ter-rack-compute-17", "login"]);
    }
}
