//! Draws a report as one SVG picture: the heat maps of its links, and a chart for each table with
//! the median and a band from the best to `p99`.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::{heat_map, text};
use crate::bench::report::{Kind, Report, Row, Table, printable};

/// One for each transport. These can be told apart with most kinds of colour blindness.
const INKS: [RGBColor; 6] = [
    RGBColor(0, 90, 160),
    RGBColor(213, 94, 0),
    RGBColor(0, 140, 100),
    RGBColor(190, 90, 150),
    RGBColor(170, 130, 0),
    RGBColor(70, 70, 70),
];
const FONT: &str = "sans-serif";
/// In pixels.
const WIDTH: u32 = 1500;
const CHART_HEIGHT: u32 = 380;
const LINE: u32 = 22;
const MOST_TICKS: usize = 7;

type Drawn<T> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

pub(super) fn draw(report: &Report) -> Drawn<String> {
    let (heading, kinds) = (text::heading(report), text::kinds(report));
    let (mut maps, mut top) = (String::new(), 16 + LINE * heading.len() as u32);
    for run in report.runs() {
        if let Some(links) = &run.links {
            let (svg, height) =
                heat_map::draw(&report.prefix_for(run), links, WIDTH.into(), top.into());
            maps += &svg;
            top += height as u32;
        }
    }
    let columns = if matches!(kinds.len(), 1 | 2 | 4) { 2 } else { 3 };
    let rows = kinds.len().div_ceil(columns);

    let mut svg = String::new();
    {
        let size = (WIDTH, top + CHART_HEIGHT * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        // A transport's line is in the colour of its curves.
        let inks =
            INKS.into_iter().cycle().take(report.runs().count()).chain(std::iter::repeat(BLACK));
        for ((line, ink), y) in heading.iter().zip(inks).zip((12..).step_by(LINE as usize)) {
            page.draw_text(&printable(line), &(FONT, 19).into_font().color(&ink), (30, y))?;
        }
        let panels = page.margin(top, 0, 0, 0).split_evenly((rows.max(1), columns));
        for (panel, kind) in panels.iter().zip(kinds) {
            let tables = report.runs().zip(INKS.into_iter().cycle());
            let tables = tables.filter_map(|(run, ink)| Some((run.tables.get(&kind)?, ink)));
            draw_chart(panel, kind, &tables.collect::<Vec<_>>())?;
        }
        page.present()?;
    }
    svg.insert_str(svg.rfind("</svg>").expect("the picture is complete"), &maps);
    Ok(svg)
}

fn draw_chart(
    panel: &DrawingArea<SVGBackend<'_>, Shift>,
    kind: Kind,
    tables: &[(&Table, RGBColor)],
) -> Drawn<()> {
    let rows = || tables.iter().flat_map(|(table, _)| &table.rows);
    let x = |row: &Row| row.case.amount() as f64;
    let first = &tables[0].0.rows;
    let ticks = first.iter().step_by(first.len().div_ceil(MOST_TICKS)).map(x).collect();
    let across = span(rows().map(x), 1.5).log_scale().with_key_points(ticks);
    let values = span(rows().flat_map(|row| [row.best, row.p99]), 3.0);
    let up = values.clone().log_scale().with_key_points(round_values(values));

    let mut chart = ChartBuilder::on(panel)
        .caption(format!("{}: median, and best to p99", kind.name()), (FONT, 18))
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(across, up)?;
    let tick_label = |&amount: &f64| {
        first
            .iter()
            .find(|row| x(row) == amount)
            .map(|row| row.case.to_string())
            .unwrap_or_default()
    };
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc(first[0].case.heading())
        .y_desc(kind.unit().label())
        .x_label_formatter(&tick_label)
        .y_label_formatter(&|value| (*value as f32).to_string())
        .draw()?;

    for (Table { rows, .. }, ink) in tables {
        let best = rows.iter().map(|row| (x(row), row.best));
        let band: Vec<_> = best.chain(rows.iter().rev().map(|row| (x(row), row.p99))).collect();
        match rows.len() {
            1 => chart.draw_series([PathElement::new(band, ink.mix(0.15).stroke_width(16))])?,
            _ => chart.draw_series([Polygon::new(band, ink.mix(0.15))])?,
        };
        let medians = rows.iter().map(|row| (x(row), row.p50));
        chart.draw_series(LineSeries::new(medians, ink.filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}

/// The range of `values`, widened by a factor at each end.
fn span(values: impl Iterator<Item = f64>, factor: f64) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, 0.0), |(low, high), it| (it.min(low), it.max(high)));
    low / factor..high * factor
}

/// Ticks for a logarithmic axis. Plotters' own are evenly spaced, and pile up below each decade.
fn round_values(span: Range<f64>) -> Vec<f64> {
    let steps: &[f64] = if span.end / span.start <= 1e4 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decade = |exponent| steps.iter().map(move |step| step * 10_f64.powi(exponent));
    (-9..=9).flat_map(decade).filter(|value| span.contains(value)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::bench::report::{Case, Unit};

    /// Four tables with these rows, each a size and its one sample.
    fn report(rows: [(usize, Duration); 2]) -> Report {
        let unit = Unit::Microseconds;
        let rows =
            || rows.map(|(bytes, time)| Row::new(Case::Bytes(bytes), unit, 1, vec![time])).into();
        let table =
            |kind| (kind, Table { description: String::new(), unit, ranks: None, rows: rows() });
        let tables = [Kind::Latency, Kind::Put, Kind::Get, Kind::Broadcast].map(table).into();
        Report { tables, ..Report::default() }
    }

    #[test]
    fn a_host_name_stays_text_and_every_row_is_a_point() {
        let mut report = report([8, 4096].map(|bytes| (bytes, Duration::from_micros(3))));
        report.route.hosts[0] = "<script>&\u{7}".into();
        let svg = draw(&report).unwrap();
        assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains('\u{7}'));
        assert!(svg.contains("4 KiB"));
        assert_eq!(svg.matches("<circle").count(), 8);
    }

    #[test]
    fn the_labels_of_a_value_axis_never_overlap() {
        for longest in (0..24).map(|doublings| 2000 << doublings) {
            let rows =
                [(8, 2000), (4096, longest)].map(|(bytes, it)| (bytes, Duration::from_nanos(it)));
            let svg = draw(&report(rows)).unwrap();
            let height = |tag: &str| tag.split_once(" y=\"")?.1.split_once('"')?.0.parse().ok();
            let labels = svg.lines().filter(|tag| tag.contains(r#"text-anchor="end""#));
            let heights: Vec<i32> = labels.filter_map(height).collect();
            assert!(heights.len() >= 4 * 2, "{heights:?}");
            assert!(heights.windows(2).all(|pair| pair[0].abs_diff(pair[1]) >= 14), "{heights:?}");
        }
    }
}
