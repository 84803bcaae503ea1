//! Plot axes with a few round ticks, whatever the values.

use super::units;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use std::ops::Range;

const MOST_TICKS: usize = 8;

/// How values are placed and labelled.
#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Evenly, from zero.
    Linear,
    /// By powers of four, as sizes.
    Bytes,
}

/// An axis that plotters can draw.
pub struct PlotAxis {
    scale: Scale,
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl PlotAxis {
    /// An axis that holds `values`, which are positive and finite. There is at least one.
    pub fn new(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = values.fold((f64::MAX, 0.0), |(least, most), v| (v.min(least), v.max(most)));
        match scale {
            Scale::Bytes => {
                let range = least / 1.6..most * 1.6;
                let all: Vec<_> =
                    (0..=32).map(|n| 4_f64.powi(n)).filter(|tick| range.contains(tick)).collect();
                let step = all.len().div_ceil(MOST_TICKS).max(1);
                Self { scale, range, ticks: all.into_iter().rev().step_by(step).collect() }
            }
            Scale::Linear => {
                let (end, decade) = (1.12 * most, 10_f64.powf(most.log10().floor()));
                let steps = [0.2, 0.5, 1.0].map(|step| step * decade);
                let step =
                    steps.into_iter().find(|step| end / step < MOST_TICKS as f64).unwrap_or(2.0 * decade);
                let ticks = (0..=(end / step) as u32).map(|n| f64::from(n) * step).collect();
                Self { scale, range: 0.0..end, ticks }
            }
        }
    }
}

impl Ranged for PlotAxis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let [start, end, value] = [self.range.start, self.range.end, *value]
            .map(|value| if self.scale == Scale::Linear { value } else { value.ln() });
        from + (f64::from(to - from) * (value - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for PlotAxis {
    fn format_ext(&self, value: &f64) -> String {
        if self.scale == Scale::Bytes { units::size(*value) } else { units::number(*value) }
    }
}
