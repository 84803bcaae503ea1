//! Whole jobs, as programs have them: new indices at each call, and nothing prepared that a program could not be.

mod arrays;
mod compressed;
mod files;
mod job;
mod tables;

use super::runner::Entry;

pub fn entries() -> Vec<Entry> {
    [tables::entries(), arrays::entries(), files::entries(), compressed::entries()]
        .into_iter()
        .flatten()
        .collect()
}
