//! Pins the caller's memory in place.

use super::available;
use super::pinned_ranges::Listing;
use super::place::Place;
use super::untyped::row;
use super::view::View;
use crate::backend::device::{Backend, Mapping};
use crate::base::error::{Error, Result};
use crate::base::fork::Process;
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use bytemuck::Pod;
use memmap2::Mmap;
use std::path::Path;
use std::sync::Arc;

/// The hold that a registration's maker has on the memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    /// It owns the memory or has the only borrow, and may write.
    Exclusive,
    /// It owns the memory, whose pages may be read-only.
    OwnedReadOnly,
    /// Others may borrow the memory too, and for longer. Its pages may be read-only.
    SharedReadOnly,
}

/// Memory that stays pinned until this is dropped, which may wait for running kernels.
pub struct Registration {
    pub place: Place,
    /// `None` for an empty range, which the driver would refuse.
    pinned: Option<(Listing, Arc<dyn Backend>)>,
    process: Process,
}

impl Registration {
    /// # Safety
    /// The caller holds the memory as `tenure` says until the result is dropped, and the device is done with
    /// it by then.
    pub unsafe fn new(
        backend: &Arc<dyn Backend>,
        address: usize,
        bytes: usize,
        tenure: Tenure,
    ) -> Result<Self> {
        let place = |device| Place::new(Memory::Registered, Mapping { address, device }, backend.context());
        if bytes == 0 {
            return Ok(Self { place: place(address), pinned: None, process: Process::default() });
        }
        let listing =
            Listing::new(address..address + bytes).ok_or(Error::AlreadyRegistered { address, bytes })?;
        // SAFETY: the caller keeps the memory until `drop` has unregistered it.
        let registered = unsafe { backend.register(address, bytes, tenure != Tenure::Exclusive) };
        let place = registered.map(place).map_err(|cause| match cause {
            Error::AlreadyRegistered { .. } => cause,
            _ => Error::Registration { address, bytes, cause: Box::new(cause) },
        })?;
        if tenure != Tenure::SharedReadOnly {
            // SAFETY: every borrow of the memory comes from the caller, who holds it for the registration.
            unsafe { listing.open_to_slices(place) };
        }
        Ok(Self { place, pinned: Some((listing, backend.clone())), process: Process::default() })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some((_, backend)) = self.pinned.as_ref().filter(|_| !self.process.is_inherited()) {
            // SAFETY: `new` registered this address, and its caller has seen the device's work end.
            unsafe { backend.unregister(self.place.address) };
        }
    }
}

/// A file mapped for reading: registered if the driver allows it, and pageable if not.
pub struct MappedFile {
    /// Dropped before the mapping.
    registration: Option<Registration>,
    mapping: Mmap,
}

impl MappedFile {
    /// # Safety
    /// Nobody changes the file while it is mapped.
    pub(crate) unsafe fn open(backend: &Arc<dyn Backend>, path: &Path) -> Result<Self> {
        // SAFETY: the caller keeps the file unchanged, so the mapping's bytes stay as they are.
        let mapping = std::fs::File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let mapping = mapping.map_err(|error| Error::file(path, error))?;
        // Pinning reads the whole file in, so one that does not fit stays pageable.
        let registration = available::require(mapping.len()).ok().and_then(|()| {
            // SAFETY: the mapping outlives the registration, and transfers borrow `self`.
            unsafe {
                Registration::new(backend, mapping.as_ptr() as usize, mapping.len(), Tenure::OwnedReadOnly)
            }
            .ok()
        });
        Ok(Self { registration, mapping })
    }

    /// The file's bytes.
    pub fn bytes(&self) -> View<'_, u8> {
        let layout = row::<u8>(self.mapping.len());
        let pageable = Place::pageable(self.mapping.as_ptr() as usize);
        // SAFETY: the layout covers the mapping, which the view borrows and cannot write.
        unsafe {
            View::from_parts(self.registration.as_ref().map_or(pageable, |pinned| pinned.place), layout)
        }
    }

    /// The row-major array of this shape that starts `offset` bytes into the file.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the file is too short.
    pub fn view<T: Pod>(&self, offset: usize, shape: &[usize]) -> Result<View<'_, T>> {
        self.bytes().as_strided(offset, shape, Layout::dense(shape, size_of::<T>())?.strides())
    }
}
