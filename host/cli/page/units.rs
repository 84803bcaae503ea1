//! Quantities as short text.

/// About three significant digits, with no trailing zeros.
pub fn number(value: f64) -> String {
    if value != 0.0 && !(1e-4..1e7).contains(&value.abs()) {
        return format!("{value:.1e}");
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

/// `value` in the largest of `units` that it fills, each `step` times the one before.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| value >= step.powi(power as i32)).count();
    format!("{} {}", number(value / step.powi(power as i32)), units[power])
}

/// A size, such as `1.5 MiB`.
pub fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// A time, such as `5.31 ms`.
pub fn time(micros: f64) -> String {
    scaled(micros, 1000.0, &["µs", "ms", "s"])
}
