// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Plots bandwidth and latency against the size of a message.

use anyhow::Result;
use plotters::prelude::*;

use super::results::Results;
use super::row::Unit;
use super::rows::{SIZE_MEASURES, SIZE_OPERATIONS, SIZES, size_figure};

const FONT: (&str, u32) = ("sans-serif", 15);
const COLOURS: [RGBColor; SIZE_OPERATIONS.len()] = [RGBColor(0, 90, 180), RGBColor(220, 110, 0)];

/// Returns the size and the mean of each point of a curve that has been measured.
fn points(results: &[Results], operation: &str, measure: &str) -> Vec<(f64, f64)> {
    let point = |size: u32| {
        let name = size_figure(operation, measure, size);
        let results = results.iter().find(|it| it.row.figure.name == name)?;
        Some((size.into(), results.value()?.mean)).filter(|(_, mean)| *mean > 0.0)
    };
    SIZES.into_iter().filter_map(point).collect()
}

fn size_label(bytes: f64) -> String {
    match bytes {
        ..1024.0 => format!("{bytes:.0} B"),
        ..1_048_576.0 => format!("{:.0} KiB", bytes / 1024.0),
        _ => format!("{:.0} MiB", bytes / 1_048_576.0),
    }
}

/// Returns an SVG document with a panel for each measure of the `sizes` part.
pub(super) fn draw(results: &[Results]) -> Result<String> {
    let mut svg = String::new();
    let root = SVGBackend::with_string(&mut svg, (900, 340)).into_drawing_area();
    root.fill(&WHITE)?;
    let sizes = SIZES.map(f64::from);
    let panels = root.split_evenly((1, SIZE_MEASURES.len()));
    for (panel, (title, unit)) in panels.into_iter().zip(SIZE_MEASURES) {
        let curves = SIZE_OPERATIONS.map(|operation| points(results, operation, title));
        let values = curves.iter().flatten().map(|(_, value)| value.log10());
        let least = values.clone().reduce(f64::min).unwrap_or(0.0).floor();
        let most = values.fold(least + 1.0, f64::max).ceil();

        let (Unit::Speed(unit) | Unit::Cost(unit)) = unit;
        let x = (sizes[0] / 2.0..sizes[sizes.len() - 1] * 2.0).log_scale();
        let y = (10.0_f64.powf(least)..10.0_f64.powf(most)).log_scale();
        let mut chart = ChartBuilder::on(&panel)
            .margin(12)
            .caption(format!("{title} ({unit})"), FONT)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(x.with_key_points(sizes.into()), y)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(FONT)
            .x_label_formatter(&|bytes| size_label(*bytes))
            .y_label_formatter(&|value| format!("{}", (value * 100.0).round() / 100.0))
            .x_desc("Message size")
            .draw()?;
        for ((points, label), colour) in curves.into_iter().zip(SIZE_OPERATIONS).zip(COLOURS) {
            let style = colour.filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style).point_size(3))?
                .label(label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .background_style(WHITE)
            .label_font(FONT)
            .draw()?;
    }
    root.present()?;
    drop(root);
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::rows;
    use crate::cli::BenchPart;

    #[test]
    fn every_row_of_the_sizes_part_is_a_point() {
        let rows = rows::select(&[BenchPart::Sizes], &[]).unwrap();
        let mut results = Vec::from_iter(rows.into_iter().map(Results::new));
        let count = |results: &[Results]| draw(results).unwrap().matches("<circle").count();
        assert_eq!(count(&results), 0);

        for (results, value) in results.iter_mut().zip(1..) {
            results.add(|_| Ok(value.into())).unwrap();
        }
        assert_eq!(count(&results), results.len());
        let reads = points(&results, "read", "Bandwidth");
        assert_eq!(reads[1], (SIZES[1].into(), SIZES.len() as f64 + 2.0));
    }
}
