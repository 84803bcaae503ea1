//! Transfers that are planned once and run many times.

use super::batch::{Batch, same_ferry};
use super::choice::or_frugally;
use super::ferry::Ferry;
use super::queue::Queue;
use super::uses::Use;
use crate::base::error::{Error, Result};
use crate::base::terms::Route;
use crate::exec::doorbell::Doorbell;
use crate::exec::label::Label;
use crate::memory::buffer::Buffer;
use crate::memory::operand::{Sealed, Source, Target};
use crate::memory::view::{Shared, View, ViewMut};
use crate::plan::options::Options;
use crate::plan::planner::Planner;
use crate::route::builder::Scratch;
use crate::route::program::Program;
use bytemuck::Pod;
use parking_lot::Mutex;
use std::cell::LazyCell;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

/// Permission to use a view's memory for `'a`, made with `.into()` from any view or buffer reference.
pub struct Grant<'a>(Use, PhantomData<Shared<'a, u8>>);

macro_rules! grants {
    ($($ty:ty = $writes:literal),*) => {$(
        impl<'a, T: Pod> From<$ty> for Grant<'a> {
            fn from(view: $ty) -> Self {
                Self(Use::new(&view.operand().view, $writes), PhantomData)
            }
        }
    )*};
}

grants!(View<'a, T> = false, &'a Buffer<T> = false, ViewMut<'a, T> = true, Shared<'a, T> = true, &'a mut Buffer<T> = true);

/// Searching this many grants one by one is quicker than sorting them.
const FEW_GRANTS: usize = 16;
/// So is searching any number of them this often.
const FEW_SEARCHES: usize = 4;

/// The first use that no grant covers.
fn first_uncovered<'a>(uses: &'a [Use], grants: &[Grant<'_>]) -> Option<&'a Use> {
    // For each grant in the order of their starts: its start, how far it and all before it reach, its number.
    let sorted = LazyCell::new(|| {
        let mut sorted: Vec<_> = grants
            .iter()
            .zip(0..)
            .map(|(Grant(given, _), number)| (given.reach.start, given.reach.end, number))
            .collect();
        sorted.sort_unstable_by_key(|grant| grant.0);
        (1..sorted.len()).for_each(|at| sorted[at].1 = sorted[at].1.max(sorted[at - 1].1));
        sorted
    });
    // Grants mostly come in the order of the pieces, so each search starts at the last reader's or writer's.
    let (mut last, mut searches) = ([0; 2], 0);
    uses.iter().find(|used| {
        let (last, covers) =
            (&mut last[usize::from(used.writes)], |&number: &usize| grants[number].0.covers(used));
        let found = (*last..grants.len()).take(3).find(covers).or_else(|| {
            searches += 1;
            if grants.len() <= FEW_GRANTS || searches <= FEW_SEARCHES {
                return (0..grants.len()).find(covers);
            }
            let earlier = &sorted[..sorted.partition_point(|grant| grant.0 <= used.reach.start)];
            earlier
                .iter()
                .rev()
                .take_while(|grant| grant.1 >= used.reach.end)
                .map(|grant| grant.2)
                .find(covers)
        });
        found.inspect(|&number| *last = number).is_none()
    })
}

/// A copy or batch whose planning, tables and scratch memory are done. [`run`](Self::run) takes no
/// device or pinned memory, and its route stays the same.
///
/// It remembers addresses and borrows nothing, so the buffers are free between runs. Each run is given
/// [`Grant`]s for them: contiguous views that contain what it uses, or the very views it was prepared
/// with. Indices that the host could read are fixed; those on the device are read at each run.
///
/// ```
/// # use cuferry::Route;
/// # let ferry = cuferry::Ferry::cpu();
/// let (mut host, mut device) = (ferry.pinned::<u32>(&[4])?, ferry.device::<u32>(&[4])?);
/// let mut upload = ferry.prepare_copy(host.view().flip(0)?, &mut device, Route::Auto)?;
/// host.as_mut_slice()?.copy_from_slice(&[1, 2, 3, 4]);
/// upload.run([(&host).into(), (&mut device).into()])?;
/// assert_eq!(ferry.to_vec(&device)?, [4, 3, 2, 1]);
/// # Ok::<(), cuferry::Error>(())
/// ```
pub struct Prepared {
    pub(super) ferry: Ferry,
    pub(super) program: Arc<Program>,
    doorbell: Arc<Doorbell>,
    pub(super) label: Label,
    uses: Vec<Use>,
    /// The queue that has it, for as long as that queue exists.
    user: Mutex<Weak<u64>>,
}

impl Ferry {
    /// Plans a batch for later runs.
    ///
    /// # Errors
    /// The refusals of [`copy_batch`](Self::copy_batch).
    pub fn prepare(&self, batch: &Batch<'_>, options: impl Into<Options>) -> Result<Prepared> {
        or_frugally(&Planner::new(self.profile(), options.into()), |planner| {
            let (plan, label) = batch.plan(self, planner)?;
            let (doorbell, mut scratch) = (Arc::<Doorbell>::default(), Scratch::default());
            let bell = || doorbell.bell(self.resources());
            let mut builder = self.resources().builder(&mut scratch);
            builder.doorbell = Some(&bell);
            builder.lasting = true;
            builder.hold(doorbell.clone());
            batch.lower(&mut builder, plan)?;
            self.engine().provide_for(&builder.program)?;
            let (program, uses) = (Arc::new(builder.program), batch.uses().collect());
            Ok(Prepared { ferry: self.clone(), program, doorbell, label, uses, user: Mutex::default() })
        })
    }

    /// Plans one copy for later runs.
    ///
    /// # Errors
    /// The refusals of [`copy_with`](Self::copy_with).
    pub fn prepare_copy<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Prepared> {
        let mut batch = self.batch();
        batch.push(src, dst)?;
        self.prepare(&batch, options)
    }
}

impl Prepared {
    /// The route that it takes.
    pub fn route(&self) -> Route {
        self.label.route
    }

    fn check_grants(&self, grants: &[Grant<'_>]) -> Result<()> {
        let Some(used) = first_uncovered(&self.uses, grants) else { return Ok(()) };
        Err(Error::NotGranted {
            verb: if used.writes { "writes" } else { "reads" },
            address: used.reach.start,
            bytes: used.reach.len(),
        })
    }

    /// Runs the transfer and waits.
    ///
    /// # Errors
    /// [`Error::NotGranted`] if the grants do not cover the transfer; [`Error::Busy`] if another queue has
    /// it; or the failure of the run.
    pub fn run<'a>(&mut self, grants: impl AsRef<[Grant<'a>]>) -> Result<()> {
        let grants = grants.as_ref();
        grants.iter().try_for_each(|Grant(given, _)| given.loan.check_not_lent(given.reach.start))?;
        self.check_grants(grants)?;
        if self.user.get_mut().strong_count() > 0 {
            return Err(Error::Busy);
        }
        // SAFETY: the grants cover all that the program uses, and no queue is running it.
        self.ferry.with_line(|line| unsafe { line.timeline.run(&self.program, &self.doorbell, self.label) })
    }
}

impl<'a> Queue<'a> {
    /// Queues a run of a prepared transfer. Until this queue's scope ends, no other queue can run it.
    ///
    /// # Errors
    /// [`Error::NotGranted`] if the grants do not cover the transfer; [`Error::Busy`] if another queue has
    /// it; or the failure of the run.
    pub fn run(&self, prepared: &Prepared, grants: impl IntoIterator<Item = Grant<'a>>) -> Result<()> {
        let grants = &grants.into_iter().collect::<Vec<_>>();
        grants.iter().try_for_each(|Grant(given, _)| self.accept(given.loan, given.reach.start))?;
        prepared.check_grants(grants)?;
        same_ferry(&prepared.ferry, self.ferry(), || prepared.uses.first().cloned())?;
        self.ferry().resources().process.check()?;
        let mut user = prepared.user.lock();
        if user.upgrade().is_some_and(|other| other != *self.token()) {
            return Err(Error::Busy);
        }
        *user = Arc::downgrade(self.token());
        // SAFETY: the grants cover all that the program uses for `'a`, and only this queue runs it.
        unsafe { self.submit(prepared.program.clone(), prepared.label) }
    }
}
