//! A bar for each ratio that has a target.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::{Medians, TARGETS};

const BAR: RGBColor = RGBColor(31, 105, 160);
const UPSTREAM: RGBColor = RGBColor(222, 226, 230);
const ROW: i32 = 34;
const LEFT: i32 = 200;
/// The length of upstream's bar.
const WHOLE: f64 = 440.0;

pub fn draw(medians: &[Medians], file: &Path) -> Result<()> {
    let bar = |(work, metric, target): &(&str, &str, f64)| {
        let found = medians.iter().find(|it| it.work == *work && it.metric == *metric && it.upstream > 0.0)?;
        Some((format!("{work} {metric}"), found.ours / found.upstream, *target))
    };
    let bars: Vec<_> = TARGETS.iter().filter_map(bar).collect();
    ensure!(!bars.is_empty(), "there is no ratio to draw");

    let area = SVGBackend::new(file, (720, u32::try_from(bars.len() + 2)? * ROW.unsigned_abs())).into_drawing_area();
    let font = |anchor| TextStyle::from(("sans-serif", 17)).pos(Pos::new(anchor, VPos::Center));
    let x = |ratio: f64| LEFT + (ratio.clamp(0.0, 1.05) * WHOLE) as i32;
    area.fill(&WHITE)?;
    area.draw_text(
        "Capstan (blue) as a share of upstream (grey). The mark is the target.",
        &font(HPos::Center),
        (360, 24),
    )?;
    for ((label, ratio, target), y) in bars.iter().zip((2..).map(|row| row * ROW)) {
        area.draw_text(label, &font(HPos::Right), (LEFT - 10, y))?;
        area.draw(&Rectangle::new([(LEFT, y - 11), (x(1.0), y + 11)], UPSTREAM.filled()))?;
        area.draw(&Rectangle::new([(LEFT, y - 11), (x(*ratio), y + 11)], BAR.filled()))?;
        area.draw(&PathElement::new([(x(*target), y - 15), (x(*target), y + 15)], BLACK.stroke_width(2)))?;
        area.draw_text(&format!("{ratio:.2}"), &font(HPos::Left), (x(1.06), y))?;
    }
    area.present().with_context(|| format!("cannot write {}", file.display()))
}
