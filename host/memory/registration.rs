//! Pins the caller's memory in place.

use super::{Place, View};
use crate::backend::Backend;
use crate::{Error, Layout, Memory, Result};
use bytemuck::Pod;
use memmap2::Mmap;
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// The start and end of every registration. The driver's own list is also one for the whole process.
static REGISTERED: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

fn touches(registered: &BTreeMap<usize, usize>, range: &Range<usize>) -> bool {
    registered.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
}

/// Whether some of `range` is registered. The driver refuses to copy a range that is only partly so.
pub fn touches_registration(range: &Range<usize>) -> bool {
    touches(&REGISTERED.read(), range)
}

/// Memory that stays pinned until this is dropped, which may wait for running kernels.
pub struct Registration {
    pub place: Place,
    /// `None` for an empty range, which the driver would refuse.
    backend: Option<Arc<dyn Backend>>,
}

impl Registration {
    /// # Safety
    /// The memory outlives the result, and the device is done with it when that is dropped.
    pub unsafe fn new(
        backend: &Arc<dyn Backend>,
        address: usize,
        bytes: usize,
        read_only: bool,
    ) -> Result<Self> {
        let place = |device| Place::new(Memory::Registered, address, device, backend.context());
        if bytes == 0 {
            return Ok(Self { place: place(address), backend: None });
        }
        {
            let mut registered = REGISTERED.write();
            if touches(&registered, &(address..address + bytes)) {
                return Err(Error::AlreadyRegistered { address, bytes });
            }
            registered.insert(address, address + bytes);
        }
        // SAFETY: exactly the caller's promise.
        match unsafe { backend.register(address, bytes, read_only) } {
            Ok(device) => Ok(Self { place: place(device), backend: Some(backend.clone()) }),
            Err(cause) => {
                REGISTERED.write().remove(&address);
                Err(match cause {
                    Error::AlreadyRegistered { .. } => cause,
                    _ => Error::Registration { address, bytes, cause: Box::new(cause) },
                })
            }
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(backend) = &self.backend {
            // SAFETY: the promise made to `new`.
            unsafe { backend.unregister(self.place.address) };
            REGISTERED.write().remove(&self.place.address);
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
        // SAFETY: exactly the caller's promise.
        let mapping = std::fs::File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let mapping = mapping.map_err(|error| Error::file(path, error))?;
        // Pinning reads the whole file in, so one that does not fit stays pageable.
        let registration = super::pages::require(mapping.len()).ok().and_then(|()| {
            // SAFETY: the mapping outlives the registration, and transfers borrow `self`.
            unsafe { Registration::new(backend, mapping.as_ptr() as usize, mapping.len(), true) }.ok()
        });
        Ok(Self { registration, mapping })
    }

    /// The file's bytes.
    pub fn bytes(&self) -> View<'_, u8> {
        let layout = super::view::row::<u8>(self.mapping.len());
        let pageable = Place::pageable(self.mapping.as_ptr() as usize);
        // SAFETY: the layout covers the mapping, which the view borrows and cannot write.
        unsafe {
            View::from_parts(self.registration.as_ref().map_or(pageable, |pinned| pinned.place), layout)
        }
    }

    /// The row-major array of this shape that starts `offset` bytes into the file.
    pub fn view<T: Pod>(&self, offset: usize, shape: &[usize]) -> Result<View<'_, T>> {
        self.bytes().as_strided(offset, shape, Layout::dense(shape, size_of::<T>())?.strides())
    }
}
