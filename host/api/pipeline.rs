//! Streams a host array through the device in chunks, with upload, compute and download overlapped.

use super::queue::Queue;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::exec::event::Event;
use crate::layout::array::Layout;
use crate::memory::pool::Block;
use crate::memory::view::{Shared, View, ViewMut};
use bytemuck::Pod;
use std::ops::Range;
use std::sync::Arc;

/// Chunks on the device at once: one for each stage.
const DEPTH: usize = 3;

/// How [`Queue::pipeline`] cuts its arrays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pipeline {
    /// The axis to cut. Input and output have the same extent along it.
    pub axis: usize,
    /// Steps of that axis in a chunk. By default a 32nd of them, from 1 MiB to 128 MiB.
    pub chunk: Option<std::num::NonZeroUsize>,
}

impl From<usize> for Pipeline {
    /// Cuts this axis into chunks of the default size.
    fn from(axis: usize) -> Self {
        Self { axis, chunk: None }
    }
}

/// One chunk on the device. Its views are row-major, and valid only during the call that gets them.
#[derive(Debug)]
pub struct Chunk<'a, T, U> {
    /// The chunk's part of the cut axis.
    pub range: Range<usize>,
    /// That part of the input.
    pub input: Shared<'a, T>,
    /// Where that part of the output is to be written. It starts with unspecified contents.
    pub output: Shared<'a, U>,
}

/// The dense layout of `steps` steps of an array's axis.
fn dense(whole: &Layout, axis: usize, steps: usize) -> Result<Layout> {
    Layout::dense(whole.slice(axis, ..steps)?.shape(), whole.elem())
}

/// Device memory for one chunk, and the events after which each half may be written again.
struct ChunkMemory {
    blocks: Arc<[Block; 2]>,
    computed: Option<Event>,
    downloaded: Option<Event>,
}

impl<'a> Queue<'a> {
    /// Memory for `count` chunks. Three queues use it, so it stays until the scope has ended, and serves
    /// this queue's later pipelines too.
    fn chunk_memory(&self, count: usize, sizes: [usize; 2]) -> Result<Vec<ChunkMemory>> {
        let allocate = |[input, output]: [usize; 2]| -> Result<_> {
            let block = |bytes| self.ferry().resources().zeroed(Memory::Device, bytes);
            Ok(Arc::new([block(input)?, block(output)?]))
        };
        let memory = |_| {
            let spare = self.chunks.borrow_mut().pop();
            let blocks = match spare {
                Some(spare) if spare[0].bytes >= sizes[0] && spare[1].bytes >= sizes[1] => spare,
                // What is outgrown stays too, so sizes double, and their sum stays near the largest.
                Some(small) => {
                    allocate([0, 1].map(|half| sizes[half].max(small[half].bytes).next_power_of_two()))
                        .or_else(|_| allocate(sizes))?
                }
                None => allocate(sizes)?,
            };
            self.keep(blocks.clone());
            Ok(ChunkMemory { blocks, computed: None, downloaded: None })
        };
        (0..count).map(memory).collect()
    }

    /// Sends `input` through the device chunk by chunk, into `output`, and returns once all is queued.
    ///
    /// `compute` is called once for each chunk, and queues the kernels that turn its input into its output.
    /// They run in order on this queue, while other chunks cross the link. Only three chunks are on the
    /// device at once, so the arrays may be larger than its memory. A panic in `compute` becomes an error.
    ///
    /// ```
    /// # use cuferry::{View, ViewMut};
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (input, mut output) = ((0..1 << 20).collect::<Vec<u32>>(), vec![0u32; 1 << 20]);
    /// ferry.scope(|queue| {
    ///     let (input, output) = (View::from(&input[..]), ViewMut::from(&mut output[..]));
    ///     queue.pipeline(input, output, 0, |chunk| queue.copy(chunk.input, chunk.output))
    /// })?;
    /// assert_eq!(output, input);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the arrays' extents along the axis differ, or there is no memory for the chunks; or the failure of
    /// a chunk, which it names.
    pub fn pipeline<T: Pod, U: Pod>(
        &self,
        input: View<'a, T>,
        output: ViewMut<'a, U>,
        cut: impl Into<Pipeline>,
        mut compute: impl FnMut(Chunk<'a, T, U>) -> Result<()>,
    ) -> Result<()> {
        const {
            assert!(align_of::<T>() <= 256 && align_of::<U>() <= 256, "pooled memory is aligned to 256 bytes")
        };
        let (Pipeline { axis, chunk }, layouts) = (cut.into(), [*input.layout(), *output.layout()]);
        let extent = layouts[0].extent(axis)?;
        if layouts[1].extent(axis)? != extent {
            return Err(Error::ShapeMismatch { src: input.shape().to_vec(), dst: output.shape().to_vec() });
        }
        if extent == 0 {
            return Ok(());
        }
        let bytes = layouts[0].bytes().max(layouts[1].bytes());
        let tuning = &self.ferry().profile().tuning;
        let wanted = (bytes / tuning.pipeline_chunks)
            .clamp(tuning.smallest_chunk, tuning.largest_chunk)
            .min(self.ferry().resources().pools.device.room() / (4 * DEPTH));
        let steps =
            chunk.map_or(wanted.checked_div(bytes / extent).unwrap_or(extent), usize::from).clamp(1, extent);
        let sizes = [dense(&layouts[0], axis, steps)?.bytes(), dense(&layouts[1], axis, steps)?.bytes()];
        let mut slots = self.chunk_memory(extent.div_ceil(steps).min(DEPTH), sizes)?;
        let [up, down] = match self.helpers.get() {
            Some(helpers) => &**helpers,
            None => {
                let helpers = Box::new([self.sibling()?, self.sibling()?]);
                &**self.helpers.get_or_init(|| helpers)
            }
        };

        up.wait_for(&self.record()?)?;

        let mut rest = Some(output);
        let mut queue_chunk = |slot: &mut ChunkMemory, range: Range<usize>| {
            let (part, later) =
                rest.take().expect("each chunk leaves the rest").split_at(axis, range.len())?;
            rest = Some(later);
            let (places, shapes) = (
                slot.blocks.each_ref().map(Block::place),
                [dense(&layouts[0], axis, range.len())?, dense(&layouts[1], axis, range.len())?],
            );
            // SAFETY: the blocks are initialised and outlive the work, and events order each use after the
            // last.
            let (arrived, result) = unsafe {
                (
                    up.lend(ViewMut::from_parts(places[0], shapes[0])),
                    self.lend(ViewMut::from_parts(places[1], shapes[1])),
                )
            };
            slot.computed.iter().try_for_each(|event| up.wait_for(event))?;
            up.copy(input.slice(axis, range.clone())?, arrived)?;
            up.hand_over(arrived, self)?;
            slot.downloaded.iter().try_for_each(|event| self.wait_for(event))?;
            let computed = Error::catch(
                || "the closure".into(),
                || compute(Chunk { range, input: arrived, output: result }),
            );
            // The closure may have handed a loan to another queue, whose work no event here would cover.
            let kept = self
                .accept(arrived.raw.loan, arrived.raw.address())
                .and_then(|()| self.hand_over(result, down));
            let queued = computed.and(kept).and_then(|()| down.copy(result, part));
            [arrived.raw.loan, result.raw.loan]
                .into_iter()
                .for_each(|loan| self.scope.set_holder(loan, None));
            queued?;
            (slot.computed, slot.downloaded) = (Some(self.record()?), Some(down.record()?));
            Ok(())
        };
        let mut last = 0;
        (0..extent).step_by(steps).enumerate().try_for_each(|(number, start)| {
            let range = start..extent.min(start + steps);
            last = number % DEPTH;
            queue_chunk(&mut slots[last], range.clone())
                .map_err(|error: Error| error.within(format!("chunk {number} ({range:?}) of the pipeline")))
        })?;
        slots[last].downloaded.iter().try_for_each(|event| self.wait_for(event))?;
        self.chunks.borrow_mut().extend(slots.into_iter().map(|slot| slot.blocks));
        Ok(())
    }
}
