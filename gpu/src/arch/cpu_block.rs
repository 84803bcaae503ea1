//! Runs one block of a kernel on the calling CPU thread.
//!
//! The block's threads are coroutines. Each runs until it ends or must wait, at a barrier, a warp
//! operation or a [`pause`], and then the next takes its turn.
//!
//! A panic abandons the block. From then on no thread gives way: each waiting one unwinds in its turn, so
//! destructors never switch stacks.

use super::types::{Grid3, WARP};
use core::any::Any;
use core::cell::{Cell, RefCell};
use corosensei::{Coroutine, CoroutineResult, Yielder, stack::DefaultStack};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{boxed::Box, rc::Rc, thread_local, vec, vec::Vec};

const STACK_BYTES: usize = 256 << 10;

/// A barrier whose members may leave for good, as a GPU's threads do when they return.
#[derive(Default)]
struct Barrier {
    members: Cell<u32>,
    waiting: Cell<u32>,
    round: Cell<u64>,
}

impl Barrier {
    fn new(members: u32) -> Self {
        Self { members: Cell::new(members), ..Self::default() }
    }

    fn open_if_full(&self) {
        if self.waiting.get() == self.members.get() {
            self.waiting.set(0);
            self.round.update(|round| round + 1);
        }
    }

    fn wait(&self, block: &RunningBlock) {
        let round = self.round.get();
        self.waiting.update(|waiting| waiting + 1);
        self.open_if_full();
        while self.round.get() == round && block.give_way() {}
    }

    fn leave(&self) {
        self.members.update(|members| members - 1);
        self.open_if_full();
    }
}

struct RunningBlock {
    grid: Grid3,
    index: u32,
    thread: Cell<u32>,
    yielder: Cell<*const Yielder<(), ()>>,
    shared: Vec<Cell<u128>>,
    barrier: Barrier,
    warps: Vec<Barrier>,
    /// What each thread offers to the current warp operation.
    offers: Vec<Cell<u32>>,
    /// The CPU thread was already unwinding when the block started. Nothing then shows which of the block's
    /// threads may be made to unwind, so after a panic the others run to their end.
    began_in_panic: bool,
    abandoned: Cell<bool>,
    /// The first panic, which [`run_block`] passes on.
    panic: RefCell<Option<Box<dyn Any + Send>>>,
}

/// Unwinds the waiting threads of an abandoned block.
struct Abandoned;

impl RunningBlock {
    fn abandon(&self, panic: Box<dyn Any + Send>) {
        self.abandoned.set(!self.began_in_panic);
        if !panic.is::<Abandoned>() && self.panic.borrow().is_none() {
            self.panic.replace(Some(panic));
        }
    }

    /// Lets the other threads run. Returns `false` instead if this one is unwinding, and must not wait.
    fn give_way(&self) -> bool {
        if std::thread::panicking() && !self.began_in_panic {
            self.abandoned.set(true);
            return false;
        }
        if !self.abandoned.get() {
            let yielder = self.yielder.get();
            // SAFETY: each coroutine stores its own yielder when it starts or resumes, so this one belongs
            // to the running coroutine and lives on its stack.
            unsafe { (*yielder).suspend(()) };
            self.yielder.set(yielder);
        }
        if self.abandoned.get() {
            resume_unwind(Box::new(Abandoned));
        }
        true
    }

    fn warp(&self) -> &Barrier {
        &self.warps[(self.thread.get() / WARP) as usize]
    }

    /// Takes the current thread out of its barriers.
    fn leave(&self) {
        self.barrier.leave();
        self.warp().leave();
    }

    fn exchange<R>(&self, value: u32, read: impl FnOnce(&[Cell<u32>]) -> R) -> R {
        let thread = self.thread.get() as usize;
        self.offers[thread].set(value);
        self.warp().wait(self);
        let first = thread - thread % WARP as usize;
        let result = read(&self.offers[first..self.offers.len().min(first + WARP as usize)]);
        self.warp().wait(self);
        result
    }
}

thread_local! {
    static RUNNING: RefCell<Option<Rc<RunningBlock>>> = const { RefCell::new(None) };
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

fn running() -> Rc<RunningBlock> {
    RUNNING.with_borrow(Clone::clone).expect("this function is for use inside a kernel")
}

/// Restores the thread's state, even when a kernel panics.
struct Restore(Option<Rc<RunningBlock>>);

impl Drop for Restore {
    fn drop(&mut self) {
        RUNNING.set(self.0.take());
    }
}

/// Runs block `index` of `grid`, calling `kernel` once for each of its threads. Host only.
///
/// # Panics
/// If the kernel does, once every thread that had started has unwound.
pub fn run_block(grid: impl Into<Grid3>, index: u32, kernel: &dyn Fn()) {
    let grid = grid.into();
    let threads: u32 = grid.threads.iter().product();
    let block = Rc::new(RunningBlock {
        grid,
        index,
        thread: Cell::new(0),
        yielder: Cell::new(core::ptr::null()),
        shared: vec![Cell::new(u128::MAX / 0xFF * 0xCD); grid.shared.div_ceil(16) as usize],
        barrier: Barrier::new(threads),
        warps: (0..threads).step_by(WARP as usize).map(|t| Barrier::new(WARP.min(threads - t))).collect(),
        offers: vec![Cell::new(0); threads as usize],
        began_in_panic: std::thread::panicking(),
        abandoned: Cell::new(false),
        panic: RefCell::new(None),
    });
    let _restore = Restore(RUNNING.replace(Some(block.clone())));
    let block = &*block;
    let mut waiting = Vec::new();
    let advance = |thread: u32, mut coroutine: Coroutine<(), (), ()>, waiting: &mut Vec<_>| {
        block.thread.set(thread);
        match coroutine.resume(()) {
            CoroutineResult::Yield(()) => waiting.push((thread, coroutine)),
            CoroutineResult::Return(()) => {
                block.leave();
                STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
            }
        }
    };
    for thread in (0..threads).take_while(|_| !block.abandoned.get()) {
        let Ok(stack) = STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)
        else {
            block.abandon(Box::new("there is no memory for a thread's stack"));
            block.thread.set(thread);
            block.leave();
            continue;
        };
        // SAFETY: the coroutine borrows `block` and `kernel`, and ends or is dropped in this function.
        let coroutine = unsafe {
            Coroutine::with_stack_unchecked(stack, move |yielder: &Yielder<(), ()>, ()| {
                block.yielder.set(yielder);
                if let Err(panic) = catch_unwind(AssertUnwindSafe(kernel)) {
                    block.abandon(panic);
                }
            })
        };
        advance(thread, coroutine, &mut waiting);
    }
    while !waiting.is_empty() {
        for (thread, coroutine) in core::mem::take(&mut waiting) {
            advance(thread, coroutine, &mut waiting);
        }
    }
    if let Some(panic) = block.panic.take() {
        resume_unwind(panic);
    }
    assert!(!block.abandoned.get(), "a thread of the block waited while it was unwinding");
}

/// The position that has this number in a shape.
fn position_of(number: u32, [width, height, _]: [u32; 3]) -> [u32; 3] {
    [number % width, number / width % height, number / width / height]
}

/// This thread's x, y and z in its block.
pub fn thread_position() -> [u32; 3] {
    position_of(running().thread.get(), block_shape())
}

/// A block's threads along x, y and z.
pub fn block_shape() -> [u32; 3] {
    running().grid.threads
}

/// This block's x, y and z in the grid.
pub fn block_position() -> [u32; 3] {
    position_of(running().index, grid_shape())
}

/// The grid's blocks along x, y and z.
pub fn grid_shape() -> [u32; 3] {
    running().grid.blocks
}

/// The block's shared memory: as many bytes as the launch asked for, aligned to 16, not initialised.
pub fn shared_memory() -> *mut u8 {
    running().shared.as_ptr() as *mut u8
}

/// Waits for every thread of the block, and orders their memory accesses.
pub fn sync_block() {
    let block = running();
    block.barrier.wait(&block);
}

/// Waits for all 32 threads of the warp, and orders their memory accesses.
pub fn sync_warp() {
    let block = running();
    block.warp().wait(&block);
}

/// The `value` that thread `lane` of this warp passed. All 32 threads must call.
pub fn shuffle(value: u32, lane: u32) -> u32 {
    running().exchange(value, |offers| offers[(lane % WARP) as usize].get())
}

/// Whether every thread of this warp passed `true`. All 32 threads must call.
pub fn warp_all(value: bool) -> bool {
    running().exchange(value.into(), |offers| offers.iter().all(|offer| offer.get() != 0))
}

/// Call this in each turn of a waiting loop. On the CPU it lets the block's other threads run.
pub fn pause() {
    match RUNNING.with_borrow(Clone::clone) {
        Some(block) => {
            if block.thread.get() == 0 {
                std::thread::yield_now();
            }
            block.give_way();
        }
        None => std::thread::yield_now(),
    }
}
