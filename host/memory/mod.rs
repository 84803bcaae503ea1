//! Buffers, views and the pools behind them.

mod buffer;
mod indices;
mod operand;
mod pages;
mod pool;
mod registration;
mod view;

pub use buffer::Buffer;
pub use indices::{Index, IndexList, Indices, Rows};
pub(crate) use indices::{check_list, list_bytes};
pub(crate) use operand::{Operand, Sealed};
pub use operand::{Source, Target};
pub(crate) use pages::{prefer_huge_pages, zeroed_vec};
pub use pool::Usage;
pub(crate) use pool::{Block, Pools};
pub use registration::MappedFile;
pub(crate) use registration::{Registration, touches_registration};
pub(crate) use view::{Loan, Place, RawView};
pub use view::{Shared, Strided, View, ViewMut, access};
