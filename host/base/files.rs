//! Reads users' files: the text of cases, profiles and reports, and the sources of copies.

use super::error::{Error, Result};
use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// The longest file: room for millions of listed indices.
const LONGEST_FILE: u64 = 64 << 20;

/// Reads UTF-8 text, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::file(path, error))?;
    if bytes.len() as u64 > LONGEST_FILE {
        return Err(Error::file(path, format!("the file is longer than the limit of {LONGEST_FILE} bytes")));
    }
    let mut text = String::from_utf8(bytes)
        .map_err(|error| Error::file(path, format!("the file is not UTF-8 text: {error}")))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Reads a JSON object whose `version` says which format it has.
pub fn read_versioned<T: serde::de::DeserializeOwned>(path: &Path, what: &str, known: u32) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Header {
        version: u32,
    }
    let (text, damaged) =
        (read_text(path)?, |error| Error::file(path, format!("not a cuferry {what}: {error}")));
    match serde_json::from_str(&text).map_err(damaged)? {
        Header { version } if version == known => serde_json::from_str(&text).map_err(damaged),
        Header { version } => Err(Error::file(
            path,
            format!("the {what} has version {version}, and this cuferry reads version {known}"),
        )),
    }
}

/// A file that any number of threads read at once.
#[derive(Debug)]
pub struct OpenFile {
    file: File,
    path: PathBuf,
    /// Its bytes when it was opened.
    pub len: usize,
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error| Error::file(path, error);
        // Opening a pipe would wait for its writer.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Error::file(path, "it is not a regular file"));
        }
        let file = File::open(path).map_err(failed)?;
        Ok(Self { len: file.metadata().map_err(failed)?.len() as usize, file, path: path.into() })
    }

    /// How views and transfers, which borrow nothing, name it.
    pub fn address(&self) -> NonZeroUsize {
        std::ptr::NonNull::from(self).expose_provenance()
    }

    /// # Safety
    /// `address` is that of an `OpenFile` that lives for `'a`.
    pub unsafe fn at<'a>(address: NonZeroUsize) -> &'a Self {
        // SAFETY: the caller keeps it alive, and it is never borrowed mutably.
        unsafe { &*(address.get() as *const Self) }
    }

    /// Refuses to read up to `end` if the file has become shorter.
    pub fn check_length(&self, end: usize) -> Result<()> {
        match self.file.metadata().map_err(|error| Error::file(&self.path, error))?.len() {
            len if len < end as u64 => Err(Error::file(
                &self.path,
                format!("the copy reads up to byte {end}, and the file now has {len}"),
            )),
            _ => Ok(()),
        }
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        positioned_io::ReadAt::read_exact_at(&self.file, offset as u64, bytes).or_else(|error| {
            self.check_length(offset + bytes.len())?;
            Err(Error::file(&self.path, format!("reading {} bytes at {offset}: {error}", bytes.len())))
        })
    }
}
