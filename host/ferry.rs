//! The library's entry point: a device, its buffers, and blocking copies.

use crate::backend::Backend;
use crate::engine::Engine;
use crate::memory::{self, Loan, Operand, RawView, Registration};
use crate::queue::{Label, Lane};
use crate::route::{Builder, Resident, Scratch};
use crate::{Buffer, Config, DeviceInfo, Error, Explanation, Layout, MappedFile, Memory, Options};
use crate::{Profile, Result, Route, Shared, Source, Target, Usage, View, ViewMut};
use bytemuck::Pod;
use parking_lot::Mutex;
use std::path::Path;
use std::sync::Arc;

/// Idle streams to keep for later calls.
const MOST_IDLE_LANES: usize = 32;

struct Inner {
    lanes: Mutex<Vec<Lane>>,
    engine: Arc<Engine>,
    profile_fault: Option<Error>,
}

/// One device, and the way to move data to, from and within it. Clones share it, also between threads.
///
/// ```
/// # let ferry = cuferry::Ferry::cpu();
/// let field = ferry.device::<f32>(&[64, 64, 64])?;
/// let mut face = ferry.pinned::<f32>(&[64, 64])?;
/// ferry.copy(field.view().index(2, 1)?, &mut face)?;
/// assert_eq!(face.as_slice()?, [0.0; 64 * 64]);
/// # Ok::<(), cuferry::Error>(())
/// ```
#[derive(Clone)]
pub struct Ferry(Arc<Inner>);

impl Ferry {
    /// Opens GPU number `ordinal`, in its primary context. It never falls back to the CPU.
    pub fn cuda(ordinal: u32) -> Result<Self> {
        Config::default().cuda(ordinal)
    }

    /// Opens the CPU back end, which runs the same kernels on threads. Its times say nothing about a GPU.
    pub fn cpu() -> Self {
        Config::default().cpu()
    }

    /// The first GPU in a build with the feature `cuda`, and the CPU back end in one without.
    pub fn for_this_build() -> Result<Self> {
        if cfg!(feature = "cuda") { Self::cuda(0) } else { Ok(Self::cpu()) }
    }

    pub(crate) fn new(backend: Arc<dyn Backend>, config: &Config) -> Result<Self> {
        let stored =
            config.profile.clone().map_or_else(|| Profile::stored(backend.info()), |given| Ok(Some(given)));
        let profile_fault = stored.as_ref().err().cloned();
        let profile =
            stored.ok().flatten().unwrap_or_else(|| Profile::built_in(backend.info(), config.threads));
        let engine = Arc::new(Engine::new(backend, config, profile)?);
        Ok(Self(Arc::new(Inner { lanes: Mutex::default(), engine, profile_fault })))
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn take_lane(&self) -> Result<Lane> {
        let idle = self.0.lanes.lock().pop();
        idle.map_or_else(|| Lane::new(self.engine(), self.engine().backend.stream(false)?, true), Ok)
    }

    /// Takes back a lane with no work left.
    pub(crate) fn return_lane(&self, lane: Lane) {
        let mut lanes = self.0.lanes.lock();
        if lane.reset() && lanes.len() < MOST_IDLE_LANES {
            lanes.push(lane);
        }
    }

    /// Describes the device.
    pub fn info(&self) -> &DeviceInfo {
        self.engine().backend.info()
    }

    /// The numbers behind [`Route::Auto`].
    pub fn profile(&self) -> &Profile {
        &self.engine().profile
    }

    /// Why a stored profile was passed over for the built-in one, if one was.
    pub fn profile_fault(&self) -> Option<&Error> {
        self.0.profile_fault.as_ref()
    }

    /// The bytes held of one kind of memory. Registered memory and `Vec`s are the caller's, and do not count.
    pub fn usage(&self, memory: Memory) -> Usage {
        self.engine().pools.of(memory).map(|pool| pool.usage()).unwrap_or_default()
    }

    /// Frees the memory and streams that are kept for reuse. This may wait for running kernels.
    pub fn trim(&self) {
        drop(std::mem::take(&mut *self.0.lanes.lock()));
        self.engine().trim();
    }

    /// A zeroed array in any kind of memory.
    pub fn buffer<T: Pod>(&self, memory: Memory, shape: &[usize]) -> Result<Buffer<T>> {
        let layout = Layout::dense(shape, size_of::<T>())?;
        if matches!(memory, Memory::Device | Memory::Pinned) {
            return Ok(Buffer::pooled(self.engine().zeroed(memory, layout.bytes())?, layout));
        }
        let elements = memory::zeroed_vec(memory, layout.len())?;
        let buffer =
            if memory == Memory::Registered { self.register_vec(elements)? } else { elements.into() };
        buffer.reshape(shape)
    }

    /// A zeroed array in device memory.
    pub fn device<T: Pod>(&self, shape: &[usize]) -> Result<Buffer<T>> {
        self.buffer(Memory::Device, shape)
    }

    /// A zeroed array in pinned host memory, which kernels can read and write in place.
    pub fn pinned<T: Pod>(&self, shape: &[usize]) -> Result<Buffer<T>> {
        self.buffer(Memory::Pinned, shape)
    }

    /// A row-major copy of `src` in any kind of memory.
    pub fn buffer_from<'a, T: Pod>(&self, memory: Memory, src: impl Source<'a, T>) -> Result<Buffer<T>> {
        let src = src.operand();
        let mut buffer = self.buffer(memory, &src.shape()?)?;
        if memory == Memory::Pageable {
            // All of it is about to be written, and faulting in small pages would take longer than the copy.
            memory::prefer_huge_pages(buffer.view().as_ptr() as usize, buffer.view().layout().bytes());
        }
        // SAFETY: `src` is borrowed for the whole call, and the buffer is ours.
        unsafe { self.copy_operands([&src, &memory::Sealed::operand(&mut buffer)], Options::default()) }?;
        Ok(buffer)
    }

    /// A row-major copy of `src` in device memory.
    pub fn device_from<'a, T: Pod>(&self, src: impl Source<'a, T>) -> Result<Buffer<T>> {
        self.buffer_from(Memory::Device, src)
    }

    /// A row-major copy of `src` in pinned memory.
    pub fn pinned_from<'a, T: Pod>(&self, src: impl Source<'a, T>) -> Result<Buffer<T>> {
        self.buffer_from(Memory::Pinned, src)
    }

    /// The elements of `src`, in row-major order.
    pub fn to_vec<'a, T: Pod>(&self, src: impl Source<'a, T>) -> Result<Vec<T>> {
        self.buffer_from(Memory::Pageable, src)?.into_vec()
    }

    /// Pins a `Vec` in place. [`Buffer::into_vec`] gives it back; if pinning fails, it is dropped.
    pub fn register_vec<T: Pod>(&self, mut elements: Vec<T>) -> Result<Buffer<T>> {
        let (address, bytes) = (elements.as_mut_ptr() as usize, size_of_val(&elements[..]));
        // SAFETY: the buffer owns both, never grows the `Vec`, and drops the registration first.
        let registration = unsafe { Registration::new(&self.engine().backend, address, bytes, false) }?;
        Ok(Buffer::owned(elements, Some(registration)))
    }

    /// Pins a slice in place while `work` runs. Unpinning may wait for running kernels.
    ///
    /// ```
    /// # use cuferry::Memory;
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (sevens, mut mine) = (ferry.device_from(&[7u8; 100][..])?, vec![0u8; 100]);
    /// ferry.register(&mut mine, |view| {
    ///     assert_eq!(view.memory(), Memory::Registered);
    ///     ferry.copy(&sevens, view)
    /// })?;
    /// assert_eq!(mine, [7; 100]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    pub fn register<T: Pod, R>(
        &self,
        elements: &mut [T],
        work: impl FnOnce(ViewMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let RawView { place, layout, .. } = ViewMut::from(elements).raw;
        // SAFETY: the slice outlives the call, and every use of the view ends inside `work`.
        unsafe {
            let registration =
                Registration::new(&self.engine().backend, place.address, layout.bytes(), false)?;
            work(ViewMut::from_parts(registration.place, layout))
        }
    }

    /// Pins a slice for reading while `work` runs. If the driver cannot pin read-only pages, the view is
    /// pageable instead.
    pub fn register_ref<T: Pod, R>(
        &self,
        elements: &[T],
        work: impl FnOnce(View<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let RawView { place, layout, .. } = View::from(elements).raw;
        // SAFETY: the slice outlives the call, and every use of the view ends inside `work`.
        unsafe {
            match Registration::new(&self.engine().backend, place.address, layout.bytes(), true) {
                Ok(registration) => work(View::from_parts(registration.place, layout)),
                Err(Error::Registration { .. }) if !self.info().can_register_read_only => {
                    work(elements.into())
                }
                Err(error) => Err(error),
            }
        }
    }

    /// Maps a file for reading, and pins it if the driver can.
    ///
    /// # Safety
    /// Nobody changes or shortens the file while it is mapped.
    pub unsafe fn map_file(&self, path: impl AsRef<Path>) -> Result<MappedFile> {
        // SAFETY: exactly the caller's promise.
        unsafe { MappedFile::open(&self.engine().backend, path.as_ref()) }
    }

    /// Copies `src` to `dst`, which has the same shape, by the best route, and waits for it.
    pub fn copy<'a, T: Pod>(&self, src: impl Source<'a, T>, dst: impl Target<'a, T>) -> Result<()> {
        self.copy_with(src, dst, Options::default()).map(drop)
    }

    /// Copies with a chosen [`Route`], [`Goal`](crate::Goal) or [`Options`], and returns the route taken.
    pub fn copy_with<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Route> {
        // SAFETY: both are borrowed for the whole call.
        unsafe { self.copy_operands([&src.operand(), &dst.operand()], options.into()) }
    }

    /// Copies between two parts of one view, as if the source had been read first. Parts that share no
    /// byte take no temporary.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let mut line = ferry.device_from(&[1u8, 2, 3, 4][..])?;
    /// ferry.copy_within(line.view_mut(), |all| Ok((all.slice(0, ..3)?, all.slice(0, 1..)?)))?;
    /// assert_eq!(ferry.to_vec(&line)?, [1, 1, 2, 3]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    pub fn copy_within<'a, T: Pod, S: Source<'a, T>, D: Target<'a, T>>(
        &self,
        view: ViewMut<'a, T>,
        parts: impl FnOnce(Shared<'a, T>) -> Result<(S, D)>,
    ) -> Result<()> {
        parts(view.shared()).and_then(|(src, dst)| self.copy(src, dst))
    }

    /// The route that [`copy_with`](Self::copy_with) would take.
    pub fn route_for<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Route> {
        let options = options.into();
        // SAFETY: both are borrowed for the whole call.
        let problem = unsafe { self.engine().problem([&src.operand(), &dst.operand()]) }?;
        problem.map_or(Ok(options.route), |problem| Ok(problem.choose(self.profile(), &options)?.0))
    }

    /// Says what [`copy_with`](Self::copy_with) would do, and copies nothing.
    pub fn explain<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Explanation> {
        // SAFETY: both are borrowed for the whole call.
        let problem = unsafe { self.engine().problem([&src.operand(), &dst.operand()]) }?;
        Explanation::new(problem.as_ref(), self.profile(), &options.into())
    }

    /// # Safety
    /// The operands' borrows last for the whole call.
    unsafe fn copy_operands(&self, operands: [&Operand; 2], options: Options) -> Result<Route> {
        operands
            .iter()
            .flat_map(|operand| operand.views())
            .try_for_each(|view| blocking(view.loan, view.address()))?;
        // SAFETY: exactly the caller's promise.
        unsafe {
            let Some(problem) = self.engine().problem(operands)? else { return Ok(options.route) };
            if options.route == Route::Resident && !problem.overlaps {
                // The resident kernel has its own stream, and a lane would add a tenth to its time.
                let label = Label::copy(&problem, problem.choose(self.profile(), &options)?.0);
                return Resident::copy(self.engine(), &problem.transfer)
                    .map(|()| label.route)
                    .map_err(|error| error.within(label));
            }
            self.build_and_wait(options, |builder| {
                builder.add(&problem, true).map(|route| Label::copy(&problem, route))
            })
        }
    }

    /// Builds a program, runs it and waits.
    ///
    /// # Safety
    /// All that the program names is valid and free of conflicting accesses for the whole call.
    pub(crate) unsafe fn build_and_wait(
        &self,
        options: Options,
        build: impl FnOnce(&mut Builder) -> Result<Label>,
    ) -> Result<Route> {
        let (lane, mut scratch) = (self.take_lane()?, Scratch::default());
        let mut builder = Builder::new(self.engine(), options, &mut scratch).ringing(lane.doorbell());
        let result = build(&mut builder).and_then(|label| {
            // SAFETY: exactly the caller's promise.
            unsafe { lane.run_now(&builder.finish(), lane.doorbell(), label) }.map(|()| label.route)
        });
        self.return_lane(lane);
        result
    }
}

/// Refuses a view that a queue holds.
pub(crate) fn blocking(loan: Loan, address: usize) -> Result<()> {
    if matches!(loan, Loan::Lent { .. }) { Err(Error::NotLent { address }) } else { Ok(()) }
}

impl std::fmt::Debug for Ferry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Ferry({})", self.info().name)
    }
}
