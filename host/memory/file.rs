//! Files as sources.

use super::place::Place;
use super::untyped::row;
use super::view::View;
use crate::base::error::Result;
use crate::base::files::OpenFile;
use crate::layout::array::Layout;
use bytemuck::Pod;
use std::path::Path;
use std::sync::Arc;

/// A file that copies read from. Its views are sliced, picked, stacked and converted like any others.
///
/// Nothing is mapped or pinned. A copy reads the parts that it needs, on several threads, straight into the memory
/// that the link takes them from. A file that is too short, or becomes so, gives [`Error::File`](crate::Error::File).
/// Its views count as pageable memory, and have no slice.
///
/// ```
/// # let (ferry, folder) = (cuferry::Ferry::cpu(), tempfile::tempdir()?);
/// # let path = folder.path().join("weights");
/// std::fs::write(&path, [0u8, 1, 2, 3, 4, 5, 6])?;
/// let file = cuferry::SourceFile::open(&path)?;
/// let column = ferry.device_from(file.view::<u8>(1, &[3, 2])?.index(1, 1)?)?;
/// assert_eq!(ferry.to_vec(&column)?, [2, 4, 6]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SourceFile(Arc<OpenFile>);

impl SourceFile {
    /// Opens a file for reading.
    ///
    /// # Errors
    /// [`Error::File`](crate::Error::File) if it cannot be opened, or is not a regular file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        OpenFile::open(path.as_ref()).map(|file| Self(Arc::new(file)))
    }

    /// The bytes that the file had when it was opened.
    pub fn bytes(&self) -> View<'_, u8> {
        // SAFETY: the view borrows the open file, and a place in a file is never used as an address.
        unsafe { View::from_parts(Place::in_file(&self.0), row::<u8>(self.0.len)) }
    }

    /// The row-major array of this shape that starts `offset` bytes into the file.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the file is too short.
    pub fn view<T: Pod>(&self, offset: usize, shape: &[usize]) -> Result<View<'_, T>> {
        self.bytes().as_strided(offset, shape, Layout::dense(shape, size_of::<T>())?.strides())
    }
}
