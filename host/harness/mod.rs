//! Case files, verification, timing and reports: what the command, the benchmarks and the tests share.
//!
//! ```
//! use cuferry::harness::{Entry, Runner, parse_cases};
//!
//! let text = "[[case]]\nname = 'up'\nelem = 4\nshape = [100]\nsrc.memory = 'pinned'\ndst.memory = 'device'";
//! let entry = Entry::from(parse_cases(text)?.remove(0));
//! assert!(Runner::default().run(&cuferry::Ferry::cpu(), &entry).is_right());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calibrate;
mod case;
mod case_file;
mod dtypes;
mod experiment;
mod experiments;
mod jobs;
mod lab;
mod load;
mod notation;
mod pattern;
mod picks;
mod results;
mod runner;
pub mod suite;
mod timing;
mod trial;

pub use calibrate::calibrate;
pub use case::{Case, Location, Picked, SideSpec};
pub use case_file::{parse_cases, read_cases};
pub use dtypes::{dtype_named, dtype_size};
pub use experiment::{Check, Driver, Experiment};
pub use lab::{Lab, Style};
pub use notation::Shape;
pub use pattern::fill_pattern;
pub use results::{Outcome, Point, Report, Row};
pub use runner::{Entry, Runner};
pub use timing::{Timing, time};
