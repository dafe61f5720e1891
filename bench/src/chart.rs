//! Draws the headline ratios as an SVG bar chart.

const WIDTH: f64 = 760.0;
const LABELS_WIDTH: f64 = 400.0;
const LONGEST_BAR: f64 = 300.0;
const ROW_HEIGHT: usize = 26;
const TITLE: &str = "How many times as fast as LLVM 22 (logarithmic scale)";

/// Each bar is a label and a ratio. The labels hold no markup.
pub fn svg(bars: &[(&str, f64)]) -> String {
    let largest = bars.iter().map(|&(_, ratio)| ratio).fold(2.0, f64::max);
    let rows = bars.iter().zip(2..).map(|(&(label, ratio), row)| {
        let (y, length) = (row * ROW_HEIGHT, ratio.max(1.0).log(largest) * LONGEST_BAR);
        let (label_end, bar_top, figure_start) = (LABELS_WIDTH - 8.0, y - 14, LABELS_WIDTH + length + 6.0);
        format!(
            "<text x='{label_end}' y='{y}' text-anchor='end'>{label}</text>\
             <rect x='{LABELS_WIDTH}' y='{bar_top}' width='{length:.0}' height='18' fill='#2a6fb0'/>\
             <text x='{figure_start:.0}' y='{y}'>{}</text>\n",
            crate::report::times(Some(ratio))
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='50%' y='22' text-anchor='middle' font-weight='bold'>{TITLE}</text>\n{}</svg>\n",
        (bars.len() + 2) * ROW_HEIGHT,
        rows.collect::<String>()
    )
}
