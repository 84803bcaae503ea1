//! The ranks of a build without the feature `mpi`: only this one.

/// All the ranks.
pub struct World;

impl World {
    /// Needs no set-up.
    pub fn join() -> Self {
        Self
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        0
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        1
    }

    /// Has nobody to wait for.
    pub fn barrier(&self) {}

    /// Sends to and receives from this rank, which is its own neighbour.
    pub fn shift(&self, outgoing: &[f32], _to: usize, incoming: &mut [f32], _from: usize) {
        incoming.copy_from_slice(outgoing);
    }

    /// The sum of every rank's value.
    pub fn sum(&self, value: f64) -> f64 {
        value
    }

    /// The greatest of every rank's value.
    pub fn max(&self, value: f64) -> f64 {
        value
    }
}
