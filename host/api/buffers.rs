//! Allocates buffers, and pins the caller's own memory.

use super::ferry::Ferry;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::layout::indices::{Index, MOST_INDICES, Summary};
use crate::memory::buffer::Buffer;
use crate::memory::compressed::Compressed;
use crate::memory::given::{GivenList, StoredList};
use crate::memory::indices::IndexList;
use crate::memory::operand::{Sealed, Source};
use crate::memory::pages::{prefer_huge_pages, zeroed_vec};
use crate::memory::registration::{MappedFile, Registration, Tenure};
use crate::memory::untyped::{UntypedView, row};
use crate::memory::view::{View, ViewMut};
use crate::plan::options::Options;
use bytemuck::Pod;
use std::path::Path;
use std::sync::Arc;

impl Ferry {
    /// A zeroed array in any kind of memory.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let image = ferry.buffer::<u8>(cuferry::Memory::Pinned, &[480, 640])?;
    /// assert_eq!(image.as_slice()?.len(), 480 * 640);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::OutOfMemory`]; or if the shape is past the limits of a [`Layout`].
    pub fn buffer<T: Pod>(&self, memory: Memory, shape: &[usize]) -> Result<Buffer<T>> {
        let layout = Layout::dense(shape, size_of::<T>())?;
        if matches!(memory, Memory::Device | Memory::Pinned) {
            return Ok(Buffer::pooled(self.resources().zeroed(memory, layout.bytes())?, layout));
        }
        let elements = zeroed_vec(memory, layout.len())?;
        if memory == Memory::Pageable {
            return Buffer::from(elements).reshape(shape);
        }
        // Huge pages are pinned several times as fast.
        prefer_huge_pages(elements.as_ptr() as usize, layout.bytes());
        self.register_vec(elements)?.reshape(shape)
    }

    /// A zeroed array in device memory.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer).
    pub fn device<T: Pod>(&self, shape: &[usize]) -> Result<Buffer<T>> {
        self.buffer(Memory::Device, shape)
    }

    /// A zeroed array in pinned host memory, which kernels can read and write in place.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer).
    pub fn pinned<T: Pod>(&self, shape: &[usize]) -> Result<Buffer<T>> {
        self.buffer(Memory::Pinned, shape)
    }

    /// A table of zeros whose rows, along the last axis, lie compressed in pinned memory.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer); or unless its rows have 1 to 2^28 numbers.
    pub fn compressed(&self, shape: &[usize]) -> Result<Compressed> {
        Compressed::new(shape, |bytes| self.resources().zeroed(Memory::Pinned, bytes))
    }

    /// A row-major copy of `src` in any kind of memory.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer) and [`copy`](Self::copy).
    pub fn buffer_from<'a, T: Pod>(&self, memory: Memory, src: impl Source<'a, T>) -> Result<Buffer<T>> {
        let src = src.operand();
        let layout = Layout::dense(src.layout()?.shape(), size_of::<T>())?;
        let mut buffer = match memory {
            // Positions that are left out keep their zeros.
            _ if src.picked().is_some_and(|picked| picked.skips) => self.buffer(memory, layout.shape())?,
            // Nobody sees it before the copy has filled it, and clearing device memory waits for a multiprocessor.
            Memory::Device | Memory::Pinned => {
                Buffer::pooled(self.resources().pools.take(memory, layout.bytes())?, layout)
            }
            _ => self.buffer(memory, layout.shape())?,
        };
        if memory == Memory::Pageable {
            // All of it is about to be written, and faulting in small pages would take longer than the copy.
            prefer_huge_pages(buffer.view().as_ptr() as usize, buffer.view().layout().bytes());
        }
        // SAFETY: `src` is borrowed for the whole call, and the buffer is ours.
        unsafe { self.copy_operands([&src, &Sealed::operand(&mut buffer)], Options::default()) }?;
        Ok(buffer)
    }

    /// A row-major copy of `src` in device memory.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer) and [`copy`](Self::copy).
    pub fn device_from<'a, T: Pod>(&self, src: impl Source<'a, T>) -> Result<Buffer<T>> {
        self.buffer_from(Memory::Device, src)
    }

    /// A row-major copy of `src` in pinned memory.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer) and [`copy`](Self::copy).
    pub fn pinned_from<'a, T: Pod>(&self, src: impl Source<'a, T>) -> Result<Buffer<T>> {
        self.buffer_from(Memory::Pinned, src)
    }

    /// The elements of `src`, in row-major order.
    ///
    /// # Errors
    /// As [`buffer`](Self::buffer) and [`copy`](Self::copy).
    pub fn to_vec<'a, T: Pod>(&self, src: impl Source<'a, T>) -> Result<Vec<T>> {
        self.buffer_from(Memory::Pageable, src)?.into_vec()
    }

    /// Pins a `Vec` in place. [`Buffer::into_vec`] gives it back; if pinning fails, it is dropped.
    ///
    /// # Errors
    /// [`Error::AlreadyRegistered`] if some of it is pinned; [`Error::Registration`] if the driver refuses.
    pub fn register_vec<T: Pod>(&self, mut elements: Vec<T>) -> Result<Buffer<T>> {
        // SAFETY: the buffer owns both, never grows the `Vec`, and drops the registration first.
        let registration = unsafe { self.pin(&ViewMut::from(&mut elements[..]).raw, Tenure::Exclusive) }?;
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
    ///
    /// # Errors
    /// As [`register_vec`](Self::register_vec); or that of `work`.
    pub fn register<T: Pod, R>(
        &self,
        elements: &mut [T],
        work: impl FnOnce(ViewMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let view = ViewMut::from(elements).raw;
        // SAFETY: the call has the slice's only borrow, and every use of the view ends inside `work`.
        unsafe {
            let registration = self.pin(&view, Tenure::Exclusive)?;
            work(ViewMut::from_parts(registration.place, view.layout))
        }
    }

    /// Pins a slice for reading while `work` runs. If the driver cannot pin read-only pages, the view is
    /// pageable instead. Only the view counts as pinned: other borrows of the slice may outlast the pinning.
    ///
    /// # Errors
    /// As [`register`](Self::register).
    pub fn register_ref<T: Pod, R>(
        &self,
        elements: &[T],
        work: impl FnOnce(View<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let view = View::from(elements).raw;
        // SAFETY: the slice outlives the call, and every use of the view ends inside `work`.
        unsafe {
            match self.pin(&view, Tenure::SharedReadOnly) {
                Ok(registration) => work(View::from_parts(registration.place, view.layout)),
                Err(Error::Registration { .. }) if !self.info().can_register_read_only => {
                    work(elements.into())
                }
                Err(error) => Err(error),
            }
        }
    }

    /// Maps a file for reading, and pins it if the driver can, so that kernels can read it in place. To copy from a
    /// file, a [`SourceFile`](crate::SourceFile) is safe and quicker.
    ///
    /// # Errors
    /// [`Error::File`] if it cannot be opened or mapped.
    ///
    /// # Safety
    /// Nobody changes or shortens the file while it is mapped.
    pub unsafe fn map_file(&self, path: impl AsRef<Path>) -> Result<MappedFile> {
        self.resources().process.check()?;
        // SAFETY: the caller keeps the file unchanged while it is mapped.
        unsafe { MappedFile::open(&self.resources().backend, path.as_ref()) }
    }

    /// Prepares row numbers for gathers and scatters that use them more than once, or that are known early.
    ///
    /// # Errors
    /// [`Error::Limit`] for 2^32 indices or more; or [`Error::OutOfMemory`].
    pub fn index_list<I: Index>(&self, list: &[I]) -> Result<IndexList> {
        Error::limit("the number of indices", list.len(), 0, MOST_INDICES)?;
        let mut order: Vec<(I, u32)> = list.iter().copied().zip(0..).collect();
        order.sort_unstable();
        let (sorted, positions): (Vec<I>, Vec<u32>) = order.into_iter().unzip();
        let parts: [&[u8]; 3] =
            [bytemuck::cast_slice(list), bytemuck::cast_slice(&sorted), bytemuck::cast_slice(&positions)];
        let (host, device) =
            (self.resources().pools.pinned.holding(list)?, self.device_from(&parts.concat())?);
        let view = UntypedView { layout: row::<I>(list.len()), ..device.view().raw };
        let distinct = sorted.is_sorted_by(|&a, &b| a < b || a.into() < 0);
        let stored = StoredList { host, _device: Arc::new(device), summary: Summary::of(list), distinct };
        Ok(IndexList(GivenList { view, kind: I::KIND, owner: Some(Arc::new(stored)) }))
    }

    /// # Safety
    /// As [`Registration::new`].
    unsafe fn pin(&self, view: &UntypedView, tenure: Tenure) -> Result<Registration> {
        self.resources().process.check()?;
        // SAFETY: the caller holds the view's memory as `tenure` says, for as long as the registration.
        unsafe { Registration::new(&self.resources().backend, view.address(), view.layout.bytes(), tenure) }
    }
}
