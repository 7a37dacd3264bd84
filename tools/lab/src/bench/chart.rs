// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ratios as a picture, on a logarithmic scale.

use super::samples::rounded;

const LABELS: f64 = 300.0;
const DECADE: f64 = 110.0;
const LINE: f64 = 22.0;
/// The scale runs over these.
const TICKS: [f64; 5] = [0.1, 1.0, 10.0, 100.0, 1000.0];

/// How many times better than its rival Ferrule is.
pub(super) struct Bar {
    pub(super) title: &'static str,
    pub(super) median: f64,
    pub(super) range: [f64; 2],
    pub(super) target: f64,
}

fn across(ratio: f64) -> f64 {
    (LABELS + DECADE * (ratio / TICKS[0]).log10().clamp(0.0, 4.0)).round()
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

/// Returns an SVG file.
pub(super) fn draw(bars: &[Bar]) -> String {
    let (width, bottom) = (
        LABELS + 4.0 * DECADE + 60.0,
        LINE * (bars.len() as f64 + 1.5),
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='#fff'/>\n",
        bottom + LINE
    );
    let legend = "Times better than the rival: median, range, and the target in red";
    svg += &text([width / 2.0, LINE / 2.0], "middle", legend);
    for (tick, x) in TICKS.map(|tick| (tick, across(tick))) {
        svg += &line([x, LINE, x, bottom], "#ccc", 1);
        svg += &text([x, bottom + LINE / 2.0], "middle", &tick.to_string());
    }
    for (bar, number) in bars.iter().zip(0_u16..) {
        let (y, target) = (LINE * (f64::from(number) + 1.75), across(bar.target));
        let [one, other] = bar.range.map(across);
        svg += &text([LABELS - 8.0, y], "end", bar.title);
        svg += &line([across(1.0), y, across(bar.median), y], "#69c", 12);
        svg += &line([one, y, other, y], "#000", 1);
        svg += &line([target, y - 8.0, target, y + 8.0], "#c00", 2);
        svg += &text([width - 8.0, y], "end", &rounded(bar.median));
    }
    svg + "</svg>\n"
}
