//! Asynchronous work: scoped queues, loans, owned transfers and pipelines.

mod lane;
mod pending;
mod pipeline;

pub use lane::Event;
pub(crate) use lane::{Label, Lane, Work};
pub use pending::{Failure, Pending};
pub use pipeline::{Chunk, Pipeline};

use crate::memory::{Block, Loan, RawView};
use crate::route::{Builder, Program, Resource, Scratch};
use crate::{Error, Ferry, Options, Result, Route, Shared, Source, Target, ViewMut};
use bytemuck::Pod;
use parking_lot::Mutex;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The holder of a loan that no queue may use.
const NOBODY: u64 = 0;

/// What the queues of one scope share.
struct Scope {
    id: u64,
    /// For each loan, the queue that holds it.
    holders: Mutex<Vec<u64>>,
    /// Memory that work of any of the queues may use, by its address.
    leftovers: Mutex<HashMap<usize, Resource>>,
}

fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(NOBODY + 1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Copies and kernels that run in order while the caller goes on. [`Ferry::scope`] provides it.
///
/// Everything given to a queue stays borrowed for `'a`, which outlasts the scope. After a step fails, the
/// later ones are dropped, and every call returns that failure.
pub struct Queue<'a> {
    ferry: Ferry,
    /// `None` only during `drop`.
    lane: Option<Lane>,
    /// Also a token that shows whether the queue still exists.
    id: Arc<u64>,
    scope: Arc<Scope>,
    scratch: RefCell<Scratch>,
    steps: Cell<usize>,
    /// The scope's next queue.
    next: OnceCell<Box<Queue<'a>>>,
    /// The queues that this one's pipelines upload and download on.
    helpers: OnceCell<Box<[Queue<'a>; 2]>>,
    /// The chunk memory that its last pipeline is done with.
    chunks: Cell<Vec<Arc<[Block; 2]>>>,
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Ferry {
    /// Runs `work` with a queue, and waits for everything queued, even if `work` fails or panics.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (input, mut output) = (vec![7u32; 1000], vec![0u32; 1000]);
    /// let mut on_device = ferry.device::<u32>(&[1000])?;
    /// ferry.scope(|queue| {
    ///     let on_device = queue.lend(on_device.view_mut());
    ///     queue.copy(&input, on_device)?;
    ///     queue.copy(on_device, &mut output)
    /// })?;
    /// assert_eq!(output, input);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    pub fn scope<'a, R>(&self, work: impl FnOnce(&Queue<'a>) -> Result<R>) -> Result<R> {
        Queue::first(self, self.take_lane()?).run_scope(work)
    }
}

impl<'a> Queue<'a> {
    pub(crate) fn first(ferry: &Ferry, lane: Lane) -> Self {
        Self::new(
            ferry,
            lane,
            Arc::new(Scope { id: unique(), holders: Mutex::default(), leftovers: Mutex::default() }),
        )
    }

    fn new(ferry: &Ferry, lane: Lane, scope: Arc<Scope>) -> Self {
        Self {
            ferry: ferry.clone(),
            lane: Some(lane),
            id: Arc::new(unique()),
            scope,
            scratch: RefCell::default(),
            steps: Cell::new(0),
            next: OnceCell::new(),
            helpers: OnceCell::new(),
            chunks: Cell::default(),
            borrows: PhantomData,
        }
    }

    fn sibling(&self) -> Result<Self> {
        Ok(Self::new(&self.ferry, self.ferry.take_lane()?, self.scope.clone()))
    }

    pub(crate) fn run_scope<R>(self, work: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let result = work(&self);
        let waited = self.wait_for_scope();
        result.and_then(|value| waited.map(|()| value))
    }

    /// This queue, and the scope's later ones.
    fn onwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |queue| queue.next.get().map(|next| &**next))
    }

    /// The lanes of this queue and of all that were made from it.
    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.onwards()
            .flat_map(|queue| {
                queue.helpers.get().into_iter().flat_map(|helpers| helpers.iter()).chain([queue])
            })
            .map(Self::lane)
    }

    fn wait_for_scope(&self) -> Result<()> {
        self.lanes().map(Lane::wait).fold(Ok(()), Result::and)
    }

    pub(crate) fn lane(&self) -> &Lane {
        self.lane.as_ref().expect("a queue has its lane until it is dropped")
    }

    pub(crate) fn token(&self) -> &Arc<u64> {
        &self.id
    }

    /// The device that this queue belongs to.
    pub fn ferry(&self) -> &Ferry {
        &self.ferry
    }

    /// Another queue in the same scope, whose work runs beside this one's.
    pub fn fork(&self) -> Result<&Self> {
        let last = self.onwards().last().unwrap_or(self);
        let fork = Box::new(self.sibling()?);
        Ok(last.next.get_or_init(|| fork))
    }

    /// Lends a view to this queue, for a handle that any number of its steps can read and write.
    pub fn lend<T: Pod>(&self, view: ViewMut<'a, T>) -> Shared<'a, T> {
        let mut holders = self.scope.holders.lock();
        holders.push(*self.id);
        let loan = Loan::Lent { scope: self.scope.id, number: holders.len() - 1 };
        // SAFETY: the handle takes over the view's borrow, and only the loan's holder accepts it.
        unsafe { Shared::from_raw(RawView { loan, ..view.raw }) }
    }

    /// Refuses a shared view whose loan this queue does not hold.
    pub(crate) fn accept(&self, loan: Loan, address: usize) -> Result<()> {
        match loan {
            Loan::Borrowed => Ok(()),
            Loan::Lent { scope, number }
                if scope == self.scope.id && self.scope.holders.lock()[number] == *self.id =>
            {
                Ok(())
            }
            _ => Err(Error::NotLent { address }),
        }
    }

    fn set_holder(&self, loan: Loan, holder: u64) {
        if let Loan::Lent { number, .. } = loan {
            self.scope.holders.lock()[number] = holder;
        }
    }

    /// Passes the whole loan that `view` is part of to another queue of this scope. That queue's later
    /// steps wait for this one's earlier steps.
    pub fn hand_over<T: Pod>(&self, view: Shared<'a, T>, to: &Self) -> Result<()> {
        self.accept(view.raw.loan, view.raw.address())?;
        if to.scope.id != self.scope.id {
            return Err(Error::NotLent { address: view.raw.address() });
        }
        to.wait_for(&self.record()?)?;
        self.set_holder(view.raw.loan, *to.id);
        Ok(())
    }

    /// Waits for this queue, and then gives `work` the elements of a contiguous lent view of host memory.
    /// Meanwhile no queue accepts any part of that loan.
    pub fn with_host<T: Pod, R>(&self, view: Shared<'a, T>, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.accept(view.raw.loan, view.raw.address())?;
        let elements = view.raw.host_slice()?;
        self.wait()?;
        self.set_holder(view.raw.loan, NOBODY);
        // SAFETY: every step that used the loan is done, and none can start while nobody holds it.
        let result = work(unsafe { &mut *elements });
        self.set_holder(view.raw.loan, *self.id);
        Ok(result)
    }

    /// Queues a copy by the best route, and returns at once.
    pub fn copy<T: Pod>(&self, src: impl Source<'a, T>, dst: impl Target<'a, T>) -> Result<()> {
        self.copy_with(src, dst, Options::default()).map(drop)
    }

    /// Queues a copy with a chosen [`Route`], [`Goal`](crate::Goal) or [`Options`], and returns its route.
    pub fn copy_with<T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Route> {
        let (operands, options) = ([&src.operand(), &dst.operand()], options.into());
        operands
            .iter()
            .flat_map(|operand| operand.views())
            .try_for_each(|view| self.accept(view.loan, view.address()))?;
        // SAFETY: both are borrowed for `'a`, and any loans are this queue's.
        unsafe {
            let Some(problem) = self.ferry.engine().problem(operands)? else { return Ok(options.route) };
            self.build_and_submit(options, |builder| {
                operands.iter().filter_map(|operand| operand.owner()).for_each(|owner| builder.hold(owner));
                builder.add(&problem, true).map(|route| Label::copy(&problem, route))
            })
        }
    }

    /// # Safety
    /// As [`submit`](Self::submit).
    pub(crate) unsafe fn build_and_submit(
        &self,
        options: Options,
        build: impl FnOnce(&mut Builder) -> Result<Label>,
    ) -> Result<Route> {
        let scratch = &mut *self.scratch.borrow_mut();
        let mut builder = Builder::new(self.ferry.engine(), options, scratch);
        let label = build(&mut builder)?;
        // SAFETY: exactly the caller's promise.
        unsafe { self.submit(Arc::new(builder.finish()), label) }.map(|()| label.route)
    }

    /// Keeps a resource until every queue of the scope has ended.
    pub(crate) fn keep(&self, resource: Resource) {
        self.scope.leftovers.lock().insert(Arc::as_ptr(&resource).addr(), resource);
    }

    /// Gives a step its number in the queue.
    pub(crate) fn numbered(&self, label: Label) -> Label {
        self.steps.update(|steps| steps + 1);
        Label { number: self.steps.get(), ..label }
    }

    /// # Safety
    /// All that the program names is valid for `'a`, and only this queue's steps may conflict with it.
    pub(crate) unsafe fn submit(&self, program: Arc<Program>, label: Label) -> Result<()> {
        // SAFETY: the queue waits before it is dropped, which is within `'a`.
        unsafe { self.lane().submit(program, self.numbered(label)) }
    }

    /// Marks the end of what is queued so far.
    pub fn record(&self) -> Result<Event> {
        self.lane().record()
    }

    /// Makes later steps wait for an event of any queue.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.lane().wait_for(event)
    }

    /// Waits for everything in this queue.
    pub fn wait(&self) -> Result<()> {
        self.lane().wait()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.lane().is_done()
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        if let Some(lane) = self.lane.take() {
            // Whoever wanted the result has waited already; this wait is for a panic or a dropped handle.
            let _ = lane.wait();
            self.ferry.return_lane(lane);
        }
        // In a loop, because dropping a long chain by recursion would overflow the stack.
        let mut next = self.next.take();
        while let Some(mut queue) = next {
            next = queue.next.take();
        }
    }
}
