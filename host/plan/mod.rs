//! Decides how to make a copy, and what that will cost, from a device's profile. Pure arithmetic.

pub mod batch;
pub mod batch_launch;
pub mod compressed;
pub mod cost;
pub mod dma;
pub mod explain;
pub mod footprint;
pub mod kernel;
pub mod launch;
pub mod leg;
pub mod lessons;
pub mod lookups;
pub mod options;
pub mod planner;
pub mod profile;
pub mod quads;
pub mod sorting;
pub mod staged_pieces;
pub mod staging;
pub mod tile;
pub mod tiling;
pub mod tuning;
pub mod whole_table;
