//! Reads the text files that users keep: cases, profiles and reports.

use super::error::{Error, Result};
use std::io::Read;
use std::path::Path;

/// The longest file: room for millions of listed indices.
const LONGEST_FILE: u64 = 64 << 20;

/// Reads UTF-8 text, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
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
