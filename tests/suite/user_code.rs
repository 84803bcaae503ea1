//! Safe code that runs at awkward moments: wakers, conversions, and destructors inside `run_block`.
#![forbid(unsafe_code)]

use crate::common::{Gate, MIB};
use cuferry::gpu::arch;
use cuferry::{Error, Ferry, Grid, Options, Result, Route, ViewMut};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

crate::on_each_backend!(
    a_task_that_is_polled_by_its_waker_can_use_scopes_and_block,
    a_conversion_cannot_move_a_loan_behind_the_check,
    a_blocking_call_never_gives_way_inside_run_block,
);
crate::tests!(
    destructors_may_wait_while_a_block_unwinds,
    a_block_may_panic_in_a_destructor_of_another_panic,
    an_abandoned_buffers_destructor_may_wait_for_anothers,
);

/// An executor that polls where it is woken.
struct Inline(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);

impl Wake for Inline {
    fn wake(self: Arc<Self>) {
        let waker = Waker::from(self.clone());
        self.0
            .lock()
            .unwrap()
            .take_if(|task| task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
    }
}

fn a_task_that_is_polled_by_its_waker_can_use_scopes_and_block(ferry: &Ferry) -> Result<()> {
    let (gate, ferry, (sender, finished)) = (Arc::new(Gate::new(ferry)?), ferry.clone(), mpsc::channel());
    let held = gate.clone();
    let task = async move {
        ferry.start((), |queue, ()| held.close(queue)).await.unwrap();
        let (src, mut dst) = (vec![7u8; 16 * MIB], vec![0u8; 16 * MIB]);
        ferry.scope(|queue| queue.copy(&src, &mut dst)).unwrap();
        let last = dst[dst.len() - 1];
        let slow = Gate::new(&ferry).unwrap();
        futures_lite::future::block_on(ferry.start((), |queue, ()| slow.delay(queue))).unwrap();
        sender.send(last).unwrap();
    };
    Arc::new(Inline(Mutex::new(Some(Box::pin(task))))).wake();
    gate.release();
    assert_eq!(finished.recv_timeout(Duration::from_secs(60)), Ok(7));
    Ok(())
}

/// Runs a closure when it is turned into options.
struct Hook<F>(F);

impl<F: FnOnce()> From<Hook<F>> for Options {
    fn from(hook: Hook<F>) -> Self {
        hook.0();
        Self::default()
    }
}

fn a_conversion_cannot_move_a_loan_behind_the_check(ferry: &Ferry) -> Result<()> {
    let (src, mut dst) = ([7u8; 64], [0u8; 64]);
    ferry.scope(|queue| {
        let (lent, fork, mut batch) = (queue.lend(ViewMut::from(&mut dst[..])), queue.fork()?, ferry.batch());
        batch.push(&src, lent)?;
        let moved = || Hook(|| queue.hand_over(lent, fork).unwrap());
        assert!(matches!(queue.copy_batch(batch, moved()), Err(Error::NotLent { .. })));
        fork.hand_over(lent, queue)?;
        assert!(matches!(queue.copy_with(&src, lent, moved()), Err(Error::NotLent { .. })));
        Ok(())
    })?;
    assert_eq!(dst, [0; 64]);
    Ok(())
}

fn a_blocking_call_never_gives_way_inside_run_block(ferry: &Ferry) -> Result<()> {
    for route in [Route::Resident, Route::Kernel] {
        let (src, mut dst) = (ferry.device_from(&[7u8; 4096])?, ferry.pinned::<u8>(&[4096])?);
        let (shared, returned) = (dst.view_mut().shared(), Cell::new(false));
        let block = || match arch::thread_index() {
            0 => returned.set(ferry.copy_with(&src, shared, route).is_ok()),
            _ => panic!("on purpose"),
        };
        assert!(catch_unwind(AssertUnwindSafe(|| arch::run_block(Grid::new(1, 2), 0, &block))).is_err());
        assert!(returned.get() && dst.as_slice()? == [7; 4096], "{route}");
    }
    Ok(())
}

fn destructors_may_wait_while_a_block_unwinds() {
    struct Waiting<'a>(&'a Cell<u32>);

    impl Drop for Waiting<'_> {
        fn drop(&mut self) {
            arch::pause();
            arch::sync_block();
            self.0.update(|dropped| dropped + 1);
        }
    }

    let dropped = Cell::new(0);
    let block = || {
        let _waiting = Waiting(&dropped);
        assert!(arch::thread_index() != 2, "on purpose");
        arch::sync_block();
    };
    let panic = catch_unwind(AssertUnwindSafe(|| arch::run_block(Grid::new(1, 4), 0, &block))).unwrap_err();
    assert_eq!((panic.downcast_ref::<&str>(), dropped.get()), (Some(&"on purpose"), 3));
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn a_block_may_panic_in_a_destructor_of_another_panic() {
    let (block_failed, block) = (Cell::new(false), || {
        assert!(arch::thread_index() != 1, "on purpose");
        let _waiting = OnDrop(arch::pause);
        arch::sync_block();
    });
    let outer = || {
        let _inner = OnDrop(|| {
            block_failed.set(catch_unwind(|| arch::run_block(Grid::new(1, 3), 0, &block)).is_err())
        });
        panic!("on purpose")
    };
    assert!(catch_unwind(AssertUnwindSafe(outer)).is_err() && block_failed.get());
}

fn an_abandoned_buffers_destructor_may_wait_for_anothers() {
    let (ferry, (other, waited_for), (done, finished)) =
        (Ferry::cpu(), mpsc::channel::<()>(), mpsc::channel());
    let waiting = OnDrop(move || done.send(waited_for.recv().is_err()).unwrap());
    let gate = Gate::new(&ferry).unwrap();
    drop((
        ferry.start(waiting, |queue, _| gate.close(queue)),
        ferry.start(other, |queue, _| gate.close(queue)),
    ));
    gate.release();
    assert_eq!(finished.recv_timeout(Duration::from_secs(60)), Ok(true));
}
