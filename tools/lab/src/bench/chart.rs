// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Draws each ratio with its confidence interval, its floor and its goal.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::report::number;
use super::results::Results;
use super::row::Row;
use super::statistics::CONFIDENCE;
use super::target::Target;

const WIDTH: u32 = 920;
const TITLE_WIDTH: u32 = 420;
const ROW_HEIGHT: u32 = 20;
const FONT: (&str, u32) = ("sans-serif", 15);

const RATIO: RGBColor = RGBColor(0, 90, 180);
const FLOOR: RGBColor = RGBColor(200, 30, 30);
const GOAL: RGBColor = RGBColor(0, 150, 80);

/// Returns whether the chart has a line for `row`.
pub(super) fn shows(row: &Row) -> bool {
    row.baseline.is_some() && row.floor.or(row.goal).is_some()
}

/// Returns the chart as an SVG document.
pub(super) fn draw(results: &[Results]) -> Result<String> {
    let shown = results.iter().filter(|it| shows(&it.row));
    let lines = Vec::from_iter(shown.filter_map(|it| Some((&it.row, it.ratio()?))));

    // The axis has room for the means and the targets. A wider interval is cut off at its ends.
    let values = lines.iter().flat_map(|(row, ratio)| {
        let targets = [row.floor, row.goal].into_iter().flatten();
        targets.map(Target::value).chain([ratio.mean])
    });
    let least = values.clone().fold(1.0, f64::min) / 1.5;
    let most = values.fold(1.0, f64::max) * 1.5;
    let powers_of_two = (-10..=10).map(|power| 2.0_f64.powi(power));
    let ticks = Vec::from_iter(powers_of_two.filter(|tick| (least..most).contains(tick)));

    let mut svg = String::new();
    let height = ROW_HEIGHT * (u32::try_from(lines.len())? + 5);
    let root = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    root.fill(&WHITE)?;
    let legend = format!(
        "Ratio and {CONFIDENCE}% interval (blue), floor (red bar) and goal (green triangle)"
    );
    let bottom = -1.0 - lines.len() as f64;
    let mut chart = ChartBuilder::on(&root)
        .margin(8)
        .margin_left(TITLE_WIDTH)
        .margin_right(60)
        .caption(legend, FONT)
        .x_label_area_size(2 * ROW_HEIGHT)
        .build_cartesian_2d(
            (least..most).log_scale().with_key_points(ticks),
            bottom..0.0,
        )?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_label_formatter(&|ratio| match *ratio < 1.0 {
            true => format!("1/{:.0}", ratio.recip()),
            false => format!("{ratio:.0}"),
        })
        .x_desc("Ferrule's figure divided by the baseline's")
        .draw()?;

    let area = chart.plotting_area();
    area.draw(&PathElement::new([(1.0, bottom), (1.0, 0.0)], BLACK))?;
    for ((row, ratio), line) in lines.iter().zip(1..) {
        let y = -f64::from(line);
        let at = |x: f64| EmptyElement::at((x, y));
        for (text, x, offset, anchor) in [
            (row.title(), least, -8, HPos::Right),
            (number(ratio.mean), most, 8, HPos::Left),
        ] {
            let (x, y) = area.map_coordinate(&(x, y));
            let style = TextStyle::from(FONT).pos(Pos::new(anchor, VPos::Center));
            root.draw_text(&text, &style, (x + offset, y))?;
        }
        area.draw(&PathElement::new([(least, y), (most, y)], BLACK.mix(0.08)))?;
        if let Some(floor) = row.floor {
            area.draw(&(at(floor.value()) + Rectangle::new([(-1, -7), (1, 7)], FLOOR.filled())))?;
        }
        if let Some(goal) = row.goal {
            let corners = [(-5, -9), (5, -9), (0, 0)];
            area.draw(&(at(goal.value()) + Polygon::new(corners, GOAL)))?;
        }
        if let Some(interval) = ratio.interval {
            let ends = interval.map(|end| (end.clamp(least, most), y));
            area.draw(&PathElement::new(ends, RATIO.stroke_width(2)))?;
        }
        area.draw(&Circle::new((ratio.mean, y), 3, RATIO.filled()))?;
    }
    root.present()?;
    drop((chart, root));
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::tests::with_ratios;

    #[test]
    fn each_measured_row_with_a_target_gets_a_point_at_its_ratio() {
        let mut context = with_ratios(&[900.0]);
        (context.row.floor, context.row.goal) = (None, None);
        let [quarter, half, whole, none] = [&[0.25][..], &[0.1, 2.5], &[1.0], &[]].map(with_ratios);
        let svg = draw(&[quarter, context, half, none, whole]).unwrap();

        let circles = svg.split("<circle cx=\"").skip(1);
        let centres = circles.map(|rest| rest.split('"').next().unwrap().parse::<i32>().unwrap());
        let [quarter, half, whole] = Vec::from_iter(centres)[..] else {
            panic!("{svg}");
        };
        assert!(
            quarter < half && (quarter + whole - 2 * half).abs() <= 2,
            "{svg}"
        );
        assert!(svg.contains("Write (MB/s) vs memcpy") && svg.contains("0.250"));
    }
}
