//! Times getting six faces off the device and back, by the default route and by the driver's copies.

use crate::field::Field;
use crate::reference::initial;
use crate::region::Region;
use crate::world::World;
use cuferry::{Ferry, Result, Route, harness};
use std::time::Duration;

const BUDGET: Duration = Duration::from_millis(300);

/// Makes the field its own neighbour on every side, and counts the cells of its array that are then wrong.
fn wrong_cells(ferry: &Ferry, field: &mut Field, edge: usize) -> Result<usize> {
    field.wrap()?;
    field.round_trip()?;
    let expected = |point: [usize; 3]| match point.iter().filter(|&&i| i == 0 || i > edge).count() {
        0 => initial(edge, point.map(|i| i - 1)),
        1 => initial(edge, point.map(|i| (i + edge - 1) % edge)),
        _ => 0.0,
    };
    let cells = Region::whole([edge + 2; 3]).points().zip(ferry.to_vec(&field.cells)?);
    Ok(cells.filter(|&(point, found)| found != expected(point)).count())
}

/// Prints the slowest rank's times for `edge`^3 cells a rank, and returns how many cells were wrong.
pub fn run(ferry: &Ferry, world: &World, edge: usize) -> Result<u64> {
    let mut wrong = 0;
    let mut measure = |route| -> Result<_> {
        let mut field = Field::new(ferry, &Region::whole([edge; 3]), |point| initial(edge, point), route)?;
        world.barrier();
        let micros = world.max(harness::time(BUDGET, || field.round_trip())?.median_us);
        wrong += world.sum(wrong_cells(ferry, &mut field, edge)? as f64) as u64;
        Ok((micros, field.routes()))
    };
    let ((driver, _), (default, [down, up])) = (measure(Route::Dma)?, measure(Route::Auto)?);
    if wrong == 0 && world.rank() == 0 {
        println!("Six faces of {edge}^3 cells off the device and back, both routes verified; median us:");
        println!("  {:<50}{driver:>12.1}", "the driver's 3D copies");
        println!("  {:<50}{default:>12.1}", format!("the default route (`{down}` down, `{up}` up)"));
        println!("The default route is {:.2} times as fast.", driver / default);
    }
    Ok(wrong)
}
