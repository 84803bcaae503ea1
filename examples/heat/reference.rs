//! The problem, and a plain solver for it that uses no cuferry, no halos and no MPI.

use cuferry_starter::scramble::scrambled;

/// The share of its heat that a cell gives each neighbour in a step.
///
/// This and the quarter that a cell keeps are powers of two, so both products of the stencil are exact,
/// and a compiler that fuses multiply-adds gets the same bits as one that does not.
pub const RATE: f32 = 0.125;

/// The first temperature of a cell: a hot corner, and noise everywhere so that a misplaced cell shows.
pub fn initial(size: usize, [z, y, x]: [usize; 3]) -> f32 {
    let noise = (scrambled(((z * size + y) * size + x) as u32, 2) >> 16) as f32 / 65536.0;
    noise + if z.max(y).max(x) < size / 3 { 100.0 } else { 1.0 }
}

/// The whole cube after `steps` steps, in row-major order.
pub fn solve(size: usize, steps: u32) -> Vec<f32> {
    let points = || (0..size.pow(3)).map(|cell| [cell / size / size, cell / size % size, cell % size]);
    let before = |i: usize| if i == 0 { size - 1 } else { i - 1 };
    let after = |i: usize| if i + 1 == size { 0 } else { i + 1 };
    (0..steps).fold(points().map(|point| initial(size, point)).collect(), |old: Vec<f32>, _| {
        let at = |z: usize, y: usize, x: usize| old[(z * size + y) * size + x];
        let update = |[z, y, x]: [usize; 3]| {
            let along_z = at(before(z), y, x) + at(after(z), y, x);
            let along_y = at(z, before(y), x) + at(z, after(y), x);
            let along_x = at(z, y, before(x)) + at(z, y, after(x));
            (1.0 - 6.0 * RATE) * at(z, y, x) + RATE * (along_z + along_y + along_x)
        };
        points().map(update).collect()
    })
}
