//! Where results and messages go. A place that cannot take them is found before the run, not after.

use crate::args::Output;
use crate::{page, spreadsheet, table};
use cuferry::harness::Report;
use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// Writes to standard error, which may be closed.
pub fn note(text: impl Display) {
    // There is nowhere left to report that.
    let _ = write!(io::stderr(), "{text}");
}

/// Writes to standard output. A reader such as `head` that has seen enough is no error.
pub fn print(text: impl Display) -> Result<(), String> {
    let mut out = io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("standard output: {error}")),
        _ => Ok(()),
    }
}

/// Finds a standard output that refuses every write, by an empty one.
#[cfg(unix)]
fn probe_standard_output() -> io::Result<()> {
    use std::os::fd::AsFd;
    File::from(io::stdout().as_fd().try_clone_to_owned()?).write(&[]).map(drop)
}

#[cfg(not(unix))]
fn probe_standard_output() -> io::Result<()> {
    Ok(())
}

fn about(path: &Path, error: impl Display) -> String {
    format!("{}: {error}", path.display())
}

impl Output {
    /// Refuses places that cannot be written, and a page that would replace the command's `input`.
    pub fn check(&self, input: Option<&Path>) -> Result<(), String> {
        if let Some(error) =
            probe_standard_output().err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            return Err(format!("standard output: {error}"));
        }
        let Some(page) = &self.html else { return Ok(()) };
        if input.is_some_and(|input| same_file::is_same_file(input, page).unwrap_or(false)) {
            return Err(about(page, "`--html` would overwrite the file that is being read"));
        }
        let existed = page.exists();
        let opened =
            File::options().append(true).create(true).open(page).and_then(|mut file| file.write(&[]));
        // A run that then fails should leave no empty page behind.
        opened
            .and_then(|_| if existed { Ok(()) } else { std::fs::remove_file(page) })
            .map_err(|error| about(page, error))
    }

    /// Prints the results and writes the page. If one fails, the other still has them.
    pub fn write(&self, report: &Report) -> Result<(), Box<dyn Error>> {
        let printed = print(match self {
            Self { json: true, .. } => serde_json::to_string_pretty(report)? + "\n",
            Self { csv: true, .. } => spreadsheet::results(report)?,
            _ => table::results(report),
        });
        if let Some(path) = &self.html {
            std::fs::write(path, page::render(report)?).map_err(|error| about(path, error))?;
        }
        Ok(printed?)
    }
}
