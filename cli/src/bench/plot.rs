//! Draws the four tables as one SVG picture: each median, with a band from the best to `p99`.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::{Case, Row, Table};

const INK: RGBColor = RGBColor(0, 90, 160);
const FONT: &str = "sans-serif";

type Drawn<T> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

pub(super) fn draw(title: &str, tables: [&Table; 4]) -> Drawn<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (1100, 800)).into_drawing_area();
        page.fill(&WHITE)?;
        // The backend escapes markup, but XML has no way to write a control character.
        let title = title.replace(char::is_control, " ");
        let panels = page.margin(10, 0, 0, 0).titled(&title, (FONT, 18))?.split_evenly((2, 2));
        for (panel, table) in panels.iter().zip(tables) {
            draw_table(panel, table)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw_table(panel: &DrawingArea<SVGBackend<'_>, Shift>, table: &Table) -> Drawn<()> {
    let (Some(first), Some(last)) = (table.rows.first(), table.rows.last()) else { return Ok(()) };
    let values = || table.rows.iter().flat_map(|row| [row.best, row.p99]);
    let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
    let x = |row: &Row| row.case.amount() as f64;
    let ticks = table.rows.iter().map(x).collect();
    let across = (x(first) / 1.5..x(last) * 1.5).log_scale().with_key_points(ticks);
    let span = low / 3.0..high * 3.0;
    let up = span.clone().log_scale().with_key_points(round_values(span));

    let mut chart = ChartBuilder::on(panel)
        .caption(format!("{}: median, and best to p99", table.name), (FONT, 18))
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(across, up)?;
    let tick_label = |&amount: &f64| match first.case {
        Case::Bytes(_) => Case::Bytes(amount as usize).to_string(),
        Case::Pending(_) => Case::Pending(amount as usize).to_string(),
    };
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc(first.case.heading())
        .y_desc(table.unit.label())
        .x_label_formatter(&tick_label)
        .y_label_formatter(&|value| (*value as f32).to_string())
        .draw()?;

    let best = table.rows.iter().map(|row| (x(row), row.best));
    let slow = table.rows.iter().rev().map(|row| (x(row), row.p99));
    chart.draw_series([Polygon::new(best.chain(slow).collect::<Vec<_>>(), INK.mix(0.15))])?;
    let medians = table.rows.iter().map(|row| (x(row), row.p50));
    chart.draw_series(LineSeries::new(medians, INK.filled().stroke_width(2)).point_size(3))?;
    Ok(())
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
    use crate::bench::report::Unit;

    #[test]
    fn a_host_name_stays_text_and_every_row_is_a_point() {
        let unit = Unit::Microseconds;
        let row = |bytes| Row::new(Case::Bytes(bytes), unit, 1, vec![Duration::from_micros(3)]);
        let table = Table { name: "latency", description: "", unit, rows: vec![row(8), row(4096)] };
        let svg = draw("<script>&\u{7}", [&table; 4]).unwrap();
        assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains('\u{7}'));
        assert!(svg.contains("4 KiB"));
        assert_eq!(svg.matches("<circle").count(), 8);
    }

    #[test]
    fn the_labels_of_a_value_axis_never_overlap() {
        let unit = Unit::Microseconds;
        let row = |bytes, nanoseconds| {
            Row::new(Case::Bytes(bytes), unit, 1, vec![Duration::from_nanos(nanoseconds)])
        };
        for longest in (0..24).map(|doublings| 2000 << doublings) {
            let rows = vec![row(8, 2000), row(4096, longest)];
            let svg = draw("", [&Table { name: "", description: "", unit, rows }; 4]).unwrap();
            let height = |tag: &str| tag.split_once(" y=\"")?.1.split_once('"')?.0.parse().ok();
            let labels = svg.lines().filter(|tag| tag.contains(r#"text-anchor="end""#));
            let heights: Vec<i32> = labels.filter_map(height).collect();
            assert!(heights.len() >= 4 * 2, "{heights:?}");
            assert!(heights.windows(2).all(|pair| pair[0].abs_diff(pair[1]) >= 14), "{heights:?}");
        }
    }
}
