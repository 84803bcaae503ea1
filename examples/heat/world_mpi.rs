//! The ranks that mpirun started. MPI sees only host memory, so it need not know about CUDA.

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives};

/// All the ranks. Dropping it finalizes MPI.
pub struct World(Universe);

impl World {
    /// Initializes MPI. cuferry has threads of its own, but only this one calls MPI.
    pub fn join() -> Self {
        Self(mpi::initialize_with_threading(mpi::Threading::Funneled).expect("MPI is initialized once").0)
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.0.world().rank() as usize
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.0.world().size() as usize
    }

    /// Waits for every rank.
    pub fn barrier(&self) {
        self.0.world().barrier();
    }

    /// Sends to one rank while receiving from another. Either may be this one.
    pub fn shift(&self, outgoing: &[f32], to: usize, incoming: &mut [f32], from: usize) {
        let world = self.0.world();
        let [to, from] = [to, from].map(|rank| world.process_at_rank(rank as mpi::Rank));
        mpi::point_to_point::send_receive_into(outgoing, &to, incoming, &from);
    }

    /// The sum of every rank's value.
    pub fn sum(&self, value: f64) -> f64 {
        self.reduce(value, SystemOperation::sum())
    }

    /// The greatest of every rank's value.
    pub fn max(&self, value: f64) -> f64 {
        self.reduce(value, SystemOperation::max())
    }

    fn reduce(&self, value: f64, operation: SystemOperation) -> f64 {
        let mut result = 0.0;
        self.0.world().all_reduce_into(&value, &mut result, operation);
        result
    }
}
