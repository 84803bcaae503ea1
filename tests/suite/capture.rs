//! Working beside a graph capture, which forbids most waits and frees in the whole process.

use crate::common::{Gate, MIB, pattern};
use cuferry::{Config, Fault, Memory, Result, Route, Simulation};

crate::on_the_gpu!(
    with "cudarc" in with_cudarc:
    everything_works_while_another_thread_captures,
    a_capturing_stream_is_refused_and_its_capture_survives,
    a_capture_that_begins_inside_a_scope_gets_none_of_its_copies,
);
crate::tests!(a_refused_wait_is_not_the_end_of_the_work);

fn a_refused_wait_is_not_the_end_of_the_work() -> Result<()> {
    let simulation = Simulation::default();
    let (ferry, bytes) = (Config::default().simulate(simulation.clone()), pattern(16 * MIB));
    let (src, gate) = (ferry.device_from(&bytes)?, Gate::new(&ferry)?);
    for (memory, route) in [(Memory::Pinned, Route::Dma), (Memory::Pageable, Route::Staged)] {
        let mut dst = ferry.buffer::<u8>(memory, &[bytes.len()])?;
        simulation.fail(Fault::Wait, 0, 5);
        ferry.copy_with(&src, &mut dst, route)?;
        assert!(dst.as_slice()? == bytes, "{route}");
    }
    ferry.scope(|queue| {
        gate.close(queue)?;
        let end = queue.record()?;
        simulation.fail(Fault::Wait, 0, 9);
        assert!(!queue.is_done() && !end.is_reached());
        gate.release();
        Ok(())
    })
}

#[cfg(feature = "cudarc")]
mod with_cudarc {
    use super::*;
    use cudarc::driver::sys::CUgraphInstantiate_flags as Flags;
    use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL;
    use cudarc::driver::{CudaContext, CudaStream, DevicePtr, result};
    use cuferry::{Error, Ferry};
    use std::sync::Arc;

    /// Calls `meanwhile` in mid-capture, and checks that the graph still does its work.
    fn capturing<R>(stream: &Arc<CudaStream>, meanwhile: impl FnOnce() -> R) -> R {
        let slice = stream.alloc_zeros::<u8>(64).unwrap();
        let (address, _) = slice.device_ptr(stream);
        stream.synchronize().unwrap();
        stream.begin_capture(GLOBAL).unwrap();
        // SAFETY: the slice outlives the graph.
        unsafe { result::memset_d8_async(address, 9, 64, stream.cu_stream()) }.unwrap();
        let result = meanwhile();
        stream
            .end_capture(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
            .expect("the capture has survived")
            .unwrap()
            .launch()
            .unwrap();
        assert_eq!(stream.clone_dtoh(&slice).unwrap(), [9; 64]);
        result
    }

    fn new_stream() -> Arc<CudaStream> {
        CudaContext::new(0).unwrap().new_stream().unwrap()
    }

    pub fn everything_works_while_another_thread_captures(ferry: &Ferry) -> Result<()> {
        let (bytes, theirs) = (pattern(256 * MIB), new_stream().clone_htod(&[3u8; 4]).unwrap());
        let everything = || {
            let ferry = crate::common::reopen(ferry, Config::default());
            let src = ferry.device_from(&bytes)?;
            for memory in Memory::ALL {
                let mut dst = ferry.buffer::<u8>(memory, &[bytes.len()])?;
                ferry.copy(&src, &mut dst)?;
                assert!(dst.as_slice().ok().is_none_or(|found| found.last() == bytes.last()), "{memory}");
                assert!(ferry.to_vec(&dst)? == bytes, "{memory}");
            }
            let mut small = ferry.pinned::<u8>(&[64])?;
            for route in [Route::Kernel, Route::Resident] {
                ferry.copy_with(src.view().slice(0, ..64)?, &mut small, route)?;
            }
            ferry.copy_with(src.view().slice(0, ..64)?, &mut [0; 64], Route::Dma)?;
            assert_eq!(ferry.to_vec(ferry.view_cudarc(&theirs)?)?, [3; 4]);
            drop(futures_lite::future::block_on(ferry.start_copy(src, ferry.pinned(&[bytes.len()])?))?);
            ferry.trim();
            Ok(())
        };
        capturing(&new_stream(), || std::thread::scope(|threads| threads.spawn(everything).join().unwrap()))
    }

    pub fn a_capturing_stream_is_refused_and_its_capture_survives(ferry: &Ferry) {
        let stream = new_stream();
        let (slice, raw) = (stream.alloc_zeros::<u8>(4).unwrap(), stream.cu_stream().cast());
        let results = capturing(&stream, || {
            [
                ferry.scope_on_cudarc(&stream, |_| Ok(())),
                ferry.view_cudarc(&slice).map(drop),
                // SAFETY: the stream outlives the call.
                unsafe { ferry.scope_on_raw(raw, |_| Ok(())) },
                // SAFETY: as above.
                unsafe { ferry.start_on_raw(raw, (), |_, ()| Ok(())) }.wait().map_err(Error::from),
            ]
        });
        assert!(results.iter().all(|result| matches!(result, Err(Error::Stream { .. }))), "{results:?}");
    }

    pub fn a_capture_that_begins_inside_a_scope_gets_none_of_its_copies(ferry: &Ferry) -> Result<()> {
        let (stream, src, mut dst) = (new_stream(), ferry.device_from(&[1u8, 2])?, ferry.pinned::<u8>(&[2])?);
        ferry.scope_on_cudarc(&stream, |queue| {
            capturing(&stream, || queue.copy(&src, &mut dst).and(queue.wait()))
        })?;
        assert_eq!(dst.as_slice()?, [1, 2]);
        Ok(())
    }
}
