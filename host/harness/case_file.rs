//! Reads case files.

use super::case::Case;
use crate::base::files::read_text;
use crate::{Error, Result};
use serde::Deserialize;
use std::path::Path;

/// The most bytes that the TOML parser needs for each mark of a kind in the text: a comma of a
/// list, which brings an item with it; and the start of a table or of a dotted key's part.
const BYTES_FOR_A_MARK: usize = 320;
const BYTES_FOR_A_TABLE: usize = 1600;
/// Of the text around an error, and of its message, no more characters are shown.
const MOST_SHOWN: usize = 200;

/// Parses a case file.
///
/// # Errors
/// The first fault, with its line and column.
pub fn parse_cases(text: &str) -> Result<Vec<Case>, toml::de::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        case: Vec<Case>,
    }
    toml::from_str::<File>(text).map(|file| file.case)
}

/// Refuses text that the parser would run out of memory on, since it would then abort the process.
fn check_room(text: &str) -> Result<(), String> {
    let cost = |byte| match byte {
        b'{' | b'[' | b'.' => BYTES_FOR_A_TABLE,
        b',' | b'=' | b'\n' => BYTES_FOR_A_MARK,
        b' ' | b'\t' => BYTES_FOR_A_MARK / 4,
        _ => 8,
    };
    let needed: usize = text.bytes().map(cost).sum();
    let mut trial = Vec::<u8>::new();
    trial
        .try_reserve_exact(needed)
        .map_err(|_| format!("parsing it may take {} MiB, which is more than there is", needed >> 20))?;
    std::hint::black_box(trial);
    Ok(())
}

/// The start and end of a long text.
fn shortened(text: &str) -> String {
    match text.chars().count() {
        ..=MOST_SHOWN => text.into(),
        count => {
            let [start, end] = [0, count - MOST_SHOWN / 2]
                .map(|from| String::from_iter(text.chars().skip(from).take(MOST_SHOWN / 2)));
            format!("{start} ... {end}")
        }
    }
}

/// A fault with its place and the text there. The parser's own report repeats the whole line, however long.
fn locate(error: &toml::de::Error, text: &str) -> String {
    let Some((before, after)) = error.span().and_then(|span| text.split_at_checked(span.start)) else {
        return shortened(error.message());
    };
    let (line, column) =
        (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1);
    let there: String = after.lines().next().unwrap_or_default().chars().take(40).collect();
    format!("line {line}, column {column}, at {there:?}: {}", shortened(error.message()))
}

/// Reads a case file of up to 64 MiB.
///
/// # Errors
/// [`Error::File`] if it cannot be read, has a fault, or would take more memory to parse than there is.
pub fn read_cases(path: &Path) -> Result<Vec<Case>> {
    let text = read_text(path)?;
    check_room(&text)
        .and_then(|()| parse_cases(&text).map_err(|error| locate(&error, &text)))
        .map_err(|cause| Error::file(path, cause))
}
