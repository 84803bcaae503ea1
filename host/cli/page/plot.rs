//! Line and bar charts. Each is an SVG that stands alone, with its own background, title and legend.

use super::axis::{PlotAxis, Scale};
use super::palette;
use crate::table::plain;
use cuferry::Route;
use maud::{Markup, PreEscaped, html};
use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// A drawing, or why plotters could not make it.
pub type Result<T> = std::result::Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 560;
const MARGIN: i32 = 12;
/// The height of the title and the line under it.
const HEADER: i32 = 50;
const INK: RGBColor = RGBColor(26, 26, 26);
const FAINT: RGBColor = RGBColor(95, 95, 95);
const GRID: RGBColor = RGBColor(228, 228, 228);

/// What a chart shows, and on which machine.
pub struct Title<'a> {
    /// The subject.
    pub text: String,
    /// The device, or that there was none.
    pub machine: &'a str,
}

/// Curves against a number of bytes.
pub struct LinePlot<'a> {
    /// What the bytes measure.
    pub x_label: &'a str,
    /// What the curves measure.
    pub y_label: &'a str,
    /// At least one point, all positive and finite.
    pub curves: Vec<(Route, Vec<(f64, f64)>)>,
    /// A level to mark, and its label.
    pub limit: Option<(f64, String)>,
    /// Places to mark and number.
    pub crossovers: Vec<f64>,
}

/// One method's bar.
pub struct Bar<'a> {
    /// The method, which decides the colour.
    pub method: &'a str,
    /// In any unit; nothing is drawn for zero or less.
    pub length: f64,
    /// The text after the bar.
    pub label: String,
}

/// Up to `most` characters of a user's text, all of which XML allows.
fn clipped(text: &str, most: usize) -> String {
    let text = plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if text.chars().count() <= most { text } else { text.chars().take(most - 1).chain(['…']).collect() }
}

fn font(colour: &'static RGBColor, align: HPos) -> TextStyle<'static> {
    ("sans-serif", 15).into_font().color(colour).pos(Pos::new(align, VPos::Center))
}

/// A titled SVG, with `height` pixels under the title for `draw` to fill.
fn sheet(title: &Title, height: i32, draw: impl FnOnce(&Area) -> Result<()>) -> Result<Markup> {
    let (mut svg, text, machine) = (String::new(), clipped(&title.text, 58), clipped(title.machine, 80));
    {
        let root =
            SVGBackend::with_string(&mut svg, (WIDTH as u32, (HEADER + height) as u32)).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw_text(&text, &("sans-serif", 18, FontStyle::Bold).into_font().color(&INK), (MARGIN, 10))?;
        root.draw_text(&machine, &font(&FAINT, HPos::Left), (MARGIN, 36))?;
        draw(&root.margin(HEADER, 0, 0, 0))?;
        root.present()?;
    }
    // plotters escapes all text, but cannot give the image the name that screen readers need.
    let named = html! { title { (text) " (" (machine) ")" } };
    Ok(PreEscaped(svg.replacen('>', &format!(" role=\"img\">{}", named.into_string()), 1)))
}

fn mark(area: &Area, route: Route, (x, y): (i32, i32)) -> Result<()> {
    let colour = palette::colour(route.name());
    match palette::marker(route) {
        None => area.draw(&Circle::new((x, y), 7, colour)),
        Some(corners) => {
            let corners: Vec<_> = corners.iter().map(|(dx, dy)| (x + dx, y + dy)).collect();
            area.draw(&Polygon::new(corners, colour))
        }
    }
}

/// Draws curves with a legend above them.
pub fn lines(title: &Title, lines: &LinePlot) -> Result<Markup> {
    let points = || lines.curves.iter().flat_map(|(_, points)| points);
    let x = PlotAxis::new(Scale::Bytes, points().map(|point| point.0));
    let y =
        PlotAxis::new(Scale::Linear, points().map(|point| point.1).chain(lines.limit.iter().map(|l| l.0)));
    let (across, up) = (x.range(), y.range());
    sheet(title, 330, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_top(42)
            .margin_right(2 * MARGIN)
            .x_label_area_size(44)
            .y_label_area_size(62)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .axis_style(FAINT)
            .label_style(font(&INK, HPos::Left))
            .x_desc(lines.x_label)
            .y_desc(lines.y_label)
            .draw()?;
        let (left, top) = area.get_base_pixel();
        let pixel = |point: (f64, f64)| {
            let (x, y) = chart.backend_coord(&point);
            (x - left, y - top)
        };
        let rule = |ends: [(f64, f64); 2]| {
            area.draw(&DashedPathElement::new(ends.map(pixel), 5, 4, FAINT)).map(|()| pixel(ends[0]))
        };
        for (number, &x) in (1..).zip(&lines.crossovers) {
            let (x, y) = rule([(x, up.end), (x, up.start)])?;
            area.draw_text(&number.to_string(), &font(&FAINT, HPos::Center), (x, y - 9))?;
            if number == 1 {
                area.draw_text("crossover", &font(&FAINT, HPos::Left), (MARGIN, y - 9))?;
            }
        }
        if let Some((level, label)) = &lines.limit {
            let (x, y) = rule([(across.start, *level), (across.end, *level)])?;
            area.draw(&Rectangle::new(
                [(x + 2, y - 19), (x + 6 * label.len() as i32, y - 3)],
                WHITE.filled(),
            ))?;
            area.draw_text(label, &font(&FAINT, HPos::Left), (x + 4, y - 11))?;
        }
        for (place, (route, points)) in (0..).zip(&lines.curves) {
            let (path, key): (Vec<_>, _) = (points.iter().copied().map(pixel).collect(), 20 + 78 * place);
            if *route != Route::Auto {
                area.draw(&PathElement::new(path.clone(), palette::colour(route.name()).stroke_width(2)))?;
            }
            path.into_iter().chain([(key, 8)]).try_for_each(|at| mark(area, *route, at))?;
            area.draw_text(route.name(), &font(&INK, HPos::Left), (key + 12, 8))?;
        }
        Ok(())
    })
}

/// Draws horizontal bars from zero. One that is `full` long, or else the longest, fills the width.
pub fn bars(title: &Title, bars: &[Bar], full: f64) -> Result<Markup> {
    const PITCH: i32 = 24;
    const START: i32 = 96;
    const ROOM: f64 = 270.0;
    let full = bars.iter().map(|bar| bar.length).fold(full.max(f64::MIN_POSITIVE), f64::max);
    sheet(title, PITCH * bars.len() as i32 + MARGIN, |area| {
        for (place, bar) in (0..).zip(bars) {
            let (y, end) = (PITCH * place + PITCH / 2, START + ((ROOM * bar.length / full) as i32).max(1));
            area.draw_text(&clipped(bar.method, 12), &font(&INK, HPos::Right), (START - 8, y))?;
            area.draw(&Rectangle::new([(START, y - 8), (end, y + 8)], palette::colour(bar.method).filled()))?;
            area.draw_text(&clipped(&bar.label, 40), &font(&INK, HPos::Left), (end + 6, y))?;
        }
        Ok(())
    })
}
