// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Draws the ratios as a bar chart with a logarithmic scale.

use super::samples::rounded;

const LABEL_WIDTH: f64 = 300.0;
const DECADE_WIDTH: f64 = 110.0;
const ROW_HEIGHT: f64 = 22.0;
/// The tick marks of the horizontal axis.
const TICKS: [f64; 5] = [0.1, 1.0, 10.0, 100.0, 1000.0];

/// The factor by which Ferrule is better than its baseline in one measurement.
pub(super) struct Bar {
    pub(super) title: &'static str,
    pub(super) median: f64,
    pub(super) range: [f64; 2],
    pub(super) target: f64,
}

fn x_of(ratio: f64) -> f64 {
    (LABEL_WIDTH + DECADE_WIDTH * (ratio / TICKS[0]).log10().clamp(0.0, 4.0)).round()
}

fn line([x1, y1, x2, y2]: [f64; 4], colour: &str, width: u8) -> String {
    format!("<path d='M{x1} {y1}L{x2} {y2}' stroke='{colour}' stroke-width='{width}'/>\n")
}

fn text([x, y]: [f64; 2], anchor: &str, words: &str) -> String {
    format!(
        "<text x='{x}' y='{}' text-anchor='{anchor}'>{words}</text>\n",
        y + 4.0
    )
}

/// Returns the chart as an SVG document.
pub(super) fn draw(bars: &[Bar]) -> String {
    let (width, bottom) = (
        LABEL_WIDTH + 4.0 * DECADE_WIDTH + 60.0,
        ROW_HEIGHT * (bars.len() as f64 + 1.5),
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='#fff'/>\n",
        bottom + ROW_HEIGHT
    );
    let legend = "Times better than the baseline: median, range, and the target in red";
    svg += &text([width / 2.0, ROW_HEIGHT / 2.0], "middle", legend);
    for (tick, x) in TICKS.map(|tick| (tick, x_of(tick))) {
        svg += &line([x, ROW_HEIGHT, x, bottom], "#ccc", 1);
        svg += &text([x, bottom + ROW_HEIGHT / 2.0], "middle", &tick.to_string());
    }
    for (bar, number) in bars.iter().zip(0_u16..) {
        let (y, target) = (ROW_HEIGHT * (f64::from(number) + 1.75), x_of(bar.target));
        let [one, other] = bar.range.map(x_of);
        svg += &text([LABEL_WIDTH - 8.0, y], "end", bar.title);
        svg += &line([x_of(1.0), y, x_of(bar.median), y], "#69c", 12);
        svg += &line([one, y, other, y], "#000", 1);
        svg += &line([target, y - 8.0, target, y + 8.0], "#c00", 2);
        svg += &text([width - 8.0, y], "end", &rounded(bar.median));
    }
    svg + "</svg>\n"
}
