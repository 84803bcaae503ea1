//! Which memory a view is of.

use crate::backend::device::{Backend, ContextId, Mapping, Pointee};
use crate::base::error::{Error, Result};
use crate::base::files::OpenFile;
use crate::base::fork::Process;
use crate::base::terms::Memory;
use crate::layout::side::Side;
use cuferry_gpu::picks::Address;
use std::num::NonZeroU32;

/// An allocation's kind and addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub memory: Memory,
    /// The CPU's address for host memory, the GPU's for device memory and compressed tables.
    pub address: usize,
    /// What to add to `address` for the GPU's.
    pub shift: usize,
    /// The context that `shift` and the kind hold for. Pageable memory has none.
    pub context: Option<ContextId>,
    /// As [`Side::file`]. A file counts as pageable memory.
    pub file: Option<Address>,
    /// As [`Side::compressed`]. Such a table is in pinned memory.
    pub compressed: Option<NonZeroU32>,
    process: Process,
}

impl Place {
    pub fn new(memory: Memory, Mapping { address, device }: Mapping, context: ContextId) -> Self {
        Self {
            memory,
            shift: device.wrapping_sub(address),
            context: Some(context),
            ..Self::pageable(address)
        }
    }

    pub fn pageable(address: usize) -> Self {
        Self {
            memory: Memory::Pageable,
            address,
            shift: 0,
            context: None,
            file: None,
            compressed: None,
            process: Process::default(),
        }
    }

    pub fn in_file(file: &OpenFile) -> Self {
        Self { file: Some(file.address()), ..Self::pageable(0) }
    }

    /// The same memory as a table with compressed rows of this width. Only kernels use that, so it has their address,
    /// and any two can be stacked.
    pub fn compressed_in(self, width: Option<NonZeroU32>) -> Self {
        Self { compressed: width, address: self.address.wrapping_add(self.shift), shift: 0, ..self }
    }

    /// Another address in the same kind of memory.
    pub fn at(self, address: usize) -> Self {
        Self { address, ..self }
    }

    /// What it is, for a message.
    pub fn name(&self) -> &'static str {
        match self.memory {
            _ if self.file.is_some() => "a file",
            _ if self.compressed.is_some() => "a compressed table",
            Memory::Device => "device memory",
            _ => "host memory",
        }
    }

    /// Refuses elements that do not lie at their addresses: those of a file or a compressed table.
    pub fn check_plain(&self, what: &'static str) -> Result<()> {
        self.file.map_or(Ok(()), |_| Err(Error::InFile { what }))?;
        self.compressed.map_or(Ok(()), |_| Err(Error::IsCompressed { what }))
    }

    /// Refuses what the CPU cannot read in place.
    pub fn check_on_host(&self, what: &'static str) -> Result<()> {
        if !self.memory.is_host() {
            return Err(Error::WrongMemory { what, needed: "host", found: self.memory });
        }
        self.check_plain(what).and_then(|()| self.check_process())
    }

    /// Asks the driver what `bytes` bytes at `address` are. For pinned memory, that may be the address of
    /// either side.
    pub fn classify(backend: &dyn Backend, address: usize, bytes: usize) -> Result<Self> {
        let on_device = || Self::new(Memory::Device, Mapping { address, device: address }, backend.context());
        if bytes == 0 {
            return Ok(on_device());
        }
        Ok(match backend.pointee(address)? {
            Pointee::Unknown => Self::pageable(address),
            Pointee::Device => on_device(),
            Pointee::Foreign => return Err(Error::ForeignMemory { address }),
            Pointee::Pinned { mapping, allocation } => {
                let fits = |start: usize| allocation.contains(&start) && bytes <= allocation.end - start;
                match fits(mapping.address) || fits(mapping.device) {
                    true => Self::new(Memory::Registered, mapping, backend.context()),
                    false => Self::pageable(mapping.address),
                }
            }
        })
    }

    /// Refuses memory whose contents a child does not inherit through `fork`.
    pub fn check_process(&self) -> Result<()> {
        if matches!(self.memory, Memory::Device | Memory::Pinned) { self.process.check() } else { Ok(()) }
    }

    /// Whether the kernels of `context` can reach it.
    #[inline]
    pub fn is_mapped_in(&self, context: ContextId) -> bool {
        self.context == Some(context) && !self.process.is_inherited()
    }

    /// Whether no other context can use it.
    pub fn needs_its_context(&self) -> bool {
        self.memory == Memory::Device || self.compressed.is_some()
    }

    /// The same memory as another context sees it: pinned for one is ordinary host memory for the rest.
    pub fn seen_from(self, context: ContextId) -> Result<Self> {
        self.check_process()?;
        match self {
            _ if self.is_mapped_in(context) => Ok(self),
            _ if self.needs_its_context() => Err(Error::ForeignMemory { address: self.address }),
            _ => Ok(Self { file: self.file, ..Self::pageable(self.address) }),
        }
    }

    /// One end of a copy, `offset` bytes in.
    pub fn side(self, offset: usize) -> Side {
        Side {
            file: self.file,
            compressed: self.compressed,
            ..Side::new(self.memory, self.address + offset, self.shift)
        }
    }
}
