//! A CUDA context, and the only way to call the driver in it.

use super::driver::{Libcuda, unusable};
use super::types::{CAPTURE_RELAXED, ContextHandle, DeviceAttribute, DeviceHandle};
use crate::base::error::Result;
use crate::base::fork::Process;
use std::cell::Cell;
use std::sync::OnceLock;

thread_local! {
    /// The context that this thread is inside [`Context::stay`] for.
    static STAYING: Cell<Option<ContextHandle>> = const { Cell::new(None) };
}

/// A context, which every resource made in it keeps alive.
pub struct Context {
    pub driver: &'static Libcuda,
    pub handle: ContextHandle,
    pub device: DeviceHandle,
    /// It is the primary context, of which this holds one reference. Otherwise it is the caller's.
    retained: bool,
    process: Process,
    highest_priority: OnceLock<i32>,
}

/// Gives a thread back its context, or its lack of one, and its capture mode, also in a panic.
struct Entered<'a> {
    context: &'a Context,
    before: ContextHandle,
    capture_mode: u32,
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        let Context { driver, handle, .. } = self.context;
        // SAFETY: both calls only restore what the thread had. They fail only once the driver has shut down.
        unsafe {
            let _ = driver.exchange_capture_mode(&mut self.capture_mode);
            if self.before != *handle {
                let _ = driver.set_context(self.before);
            }
        }
    }
}

impl Context {
    /// A device's primary context, which the CUDA runtime, cust and cudarc share.
    pub fn primary(ordinal: u32) -> Result<Self> {
        let (driver, (mut count, mut device, mut handle)) = (Libcuda::get()?, Default::default());
        // SAFETY: the call only writes `count`.
        unsafe { driver.device_count(&mut count) }.map_err(unusable)?;
        if i64::from(ordinal) >= i64::from(count) {
            return Err(unusable(format!("there is no device {ordinal}; the driver sees {count}")));
        }
        // SAFETY: the calls only write their first argument, and `drop` releases the context.
        unsafe {
            driver
                .device(&mut device, ordinal as i32)
                .and_then(|()| driver.retain_context(&mut handle, device))
        }
        .map_err(unusable)?;
        Ok(Self {
            driver,
            handle,
            device,
            retained: true,
            process: Process::default(),
            highest_priority: OnceLock::new(),
        })
    }

    /// # Safety
    /// The thread's current context outlives the result.
    pub unsafe fn current() -> Result<Self> {
        let (driver, (mut device, mut handle)) = (Libcuda::get()?, Default::default());
        // SAFETY: both calls only write their argument. The second fails if there is no context.
        unsafe { driver.current_context(&mut handle).and_then(|()| driver.context_device(&mut device)) }
            .map_err(unusable)?;
        Ok(Self {
            driver,
            handle,
            device,
            retained: false,
            process: Process::default(),
            highest_priority: OnceLock::new(),
        })
    }

    /// Runs driver calls in this context, and leaves the thread as it was.
    ///
    /// Meanwhile the thread is in relaxed capture mode. Otherwise, while any thread captures a graph, waits
    /// and frees here would fail, and spoil that graph.
    #[inline]
    pub fn enter<T>(&self, calls: impl FnOnce(&'static Libcuda) -> Result<T>) -> Result<T> {
        self.process.check()?;
        if STAYING.get() == Some(self.handle) {
            return calls(self.driver);
        }
        let (mut before, mut capture_mode) = (ContextHandle::default(), CAPTURE_RELAXED);
        // SAFETY: the calls change only this thread's state, and the handle is valid as long as `self`.
        let _entered = unsafe {
            self.driver.current_context(&mut before)?;
            self.driver.exchange_capture_mode(&mut capture_mode)?;
            let entered = Entered { context: self, before, capture_mode };
            if before != self.handle {
                self.driver.set_context(self.handle)?;
            }
            entered
        };
        calls(self.driver)
    }

    /// Enters once for all of `work`, whose own calls of [`enter`](Self::enter) then cost nothing. `work`
    /// runs none of the user's code, which might change the thread's context.
    pub fn stay(&self, work: &mut dyn FnMut()) {
        struct Leaving(Option<ContextHandle>);
        impl Drop for Leaving {
            fn drop(&mut self) {
                STAYING.set(self.0);
            }
        }
        let stayed = self.enter(|_| {
            let _leaving = Leaving(STAYING.replace(Some(self.handle)));
            work();
            Ok(())
        });
        // Its first call will report why the context cannot be entered.
        stayed.unwrap_or_else(|_| work());
    }

    /// The number of the highest priority. The default one's is 0.
    pub fn highest_priority(&self) -> Result<i32> {
        if let Some(&highest) = self.highest_priority.get() {
            return Ok(highest);
        }
        let mut highest = 0;
        // SAFETY: the call only writes its arguments.
        self.enter(|driver| unsafe { driver.priority_range(&mut 0, &mut highest) })?;
        Ok(*self.highest_priority.get_or_init(|| highest))
    }

    /// An attribute of the device. A driver that does not know it does not have the feature, so that gives 0.
    pub fn attribute(&self, attribute: DeviceAttribute) -> u32 {
        let mut value = 0;
        // SAFETY: the call only writes `value`.
        unsafe { self.driver.attribute(&mut value, attribute, self.device) }.map_or(0, |()| value as u32)
    }

    /// Releases a resource. That fails only once the context is lost, which released it too.
    pub fn release(&self, call: impl FnOnce(&'static Libcuda) -> Result<()>) {
        let _ = self.enter(call);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.retained {
            // SAFETY: this is the reference that `primary` took, and nothing made in the context is left.
            self.release(|driver| unsafe { driver.release_context(self.device) });
        }
    }
}
