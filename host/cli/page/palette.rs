//! Each route's look: a colour from Okabe and Ito's palette for colour-blind readers, and a shape.

use cuferry::Route;
use plotters::style::RGBColor;

/// A route's colour, or grey for any other method.
pub fn colour(method: &str) -> RGBColor {
    match method.parse() {
        Ok(Route::Auto) => RGBColor(0, 0, 0),
        Ok(Route::Dma) => RGBColor(0, 114, 178),
        Ok(Route::Kernel) => RGBColor(213, 94, 0),
        Ok(Route::Pack) => RGBColor(0, 158, 115),
        Ok(Route::Staged) => RGBColor(204, 121, 167),
        Ok(Route::Resident) => RGBColor(230, 159, 0),
        Ok(Route::Cpu) => RGBColor(86, 180, 233),
        Err(_) => RGBColor(150, 150, 150),
    }
}

/// The corners of a route's marker, in pixels from its centre. `auto`'s is a ring around the others.
pub fn marker(route: Route) -> Option<&'static [(i32, i32)]> {
    Some(match route {
        Route::Auto => return None,
        Route::Dma => &[(-3, -3), (3, -3), (3, 3), (-3, 3)],
        Route::Kernel => &[(0, -5), (5, 4), (-5, 4)],
        Route::Pack => &[(0, -5), (5, 0), (0, 5), (-5, 0)],
        Route::Staged => &[(0, 5), (5, -4), (-5, -4)],
        Route::Resident => &[(-4, -4), (4, -4), (-4, 4), (4, 4)],
        Route::Cpu => &[(5, 0), (-4, 5), (-4, -5)],
    })
}
