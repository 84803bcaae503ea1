//! Stores a measured [`Profile`] in the user's cache folder, and reads it back.

use crate::backend::info::DeviceInfo;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::plan::profile::Profile;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<P> {
    version: u32,
    profile: P,
}

impl Profile {
    /// Where a device's profile is kept: under `CUFERRY_CACHE_DIR` if that is set, or else the user's
    /// cache folder, if there is one.
    pub fn path(device: &DeviceInfo) -> Option<PathBuf> {
        let folder = std::env::var_os("CUFERRY_CACHE_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("cuferry")))?;
        let name = format!("{} {}", device.name, device.pci.as_deref().unwrap_or_default());
        Some(folder.join(name.trim().replace(|c: char| !c.is_ascii_alphanumeric(), "-") + ".json"))
    }

    /// Reads a profile, and refuses one that is damaged or of a later version.
    ///
    /// # Errors
    /// [`Error::File`], with the cause.
    pub fn load(path: &Path) -> Result<Self> {
        let Stored::<Self> { profile, .. } = files::read_versioned(path, "profile", VERSION)?;
        profile
            .is_sane()
            .then_some(profile)
            .ok_or_else(|| Error::file(path, "a number in the profile is zero, negative or absurd"))
    }

    /// Writes the profile, so that a reader sees either the old file or the whole new one.
    ///
    /// # Errors
    /// [`Error::File`] if it cannot be written.
    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || {
            let folder = path.parent().unwrap_or(Path::new(""));
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            serde_json::to_writer_pretty(&mut file, &Stored { version: VERSION, profile: self })?;
            file.write_all(b"\n")?;
            file.as_file().sync_all()?;
            file.persist(path).map_err(std::io::Error::from)
        };
        write().map(drop).map_err(|error| Error::file(path, error))
    }

    /// The device's stored profile, if it has one.
    pub(crate) fn stored(device: &DeviceInfo) -> Result<Option<Self>> {
        let Some(path) = Self::path(device).filter(|path| path.exists()) else { return Ok(None) };
        match Self::load(&path)? {
            profile if profile.machine.device == device.name => Ok(Some(profile)),
            profile => Err(Error::file(
                &path,
                format!("the profile is for {}, not {}", profile.machine.device, device.name),
            )),
        }
    }
}
