//! Other libraries' contexts, streams and arrays.

#[cfg(feature = "cuda")]
use cuda::*;

crate::on_the_gpu!(
    cust_buffers_and_streams,
    a_context_of_the_callers,
    a_batch_on_the_default_stream,
    a_captured_batch_replays_with_new_bytes,
    a_context_wait_outlasts_the_resident_kernel,
);

/// Without the feature the tests above are ignored, and fail if they are forced to run.
#[cfg(not(feature = "cuda"))]
macro_rules! absent {
    ($($name:ident),*) => {$(fn $name(_: &cuferry::Ferry) { unreachable!("this build has no CUDA") })*};
}

#[cfg(not(feature = "cuda"))]
absent!(
    cust_buffers_and_streams,
    a_context_of_the_callers,
    a_batch_on_the_default_stream,
    a_captured_batch_replays_with_new_bytes,
    a_context_wait_outlasts_the_resident_kernel
);

#[cfg(feature = "cuda")]
mod cuda {
    use crate::common::pattern;
    use cuferry::{Config, Error, Ferry, Memory, Options, Result, Route};
    use cust::memory::{CopyDestination, DeviceBuffer, LockedBuffer};
    use cust::stream::{Stream, StreamFlags};
    use cust::sys;
    use std::ptr::null_mut;

    #[track_caller]
    fn ok(status: sys::CUresult) {
        assert_eq!(status, sys::CUresult::CUDA_SUCCESS);
    }

    pub fn cust_buffers_and_streams(ferry: &Ferry) -> Result<()> {
        let (_context, stream) =
            (cust::quick_init().unwrap(), Stream::new(StreamFlags::DEFAULT, None).unwrap());
        let (mut theirs, locked) =
            (DeviceBuffer::from_slice(&[1u32, 2, 3, 4]).unwrap(), LockedBuffer::new(&9u32, 2).unwrap());
        assert_eq!(ferry.to_vec(ferry.view_cust(&theirs)?.flip(0)?)?, [4, 3, 2, 1]);
        // SAFETY: the buffer outlives the view, and nothing writes it.
        let nines = unsafe { ferry.view_raw(locked.as_ptr(), 2) }?;
        assert_eq!(nines.memory(), Memory::Registered);
        let first = theirs.as_device_ptr().as_raw();
        ferry.scope_on_cust(&stream, |queue| {
            queue.copy_with(nines, ferry.view_cust_mut(&mut theirs)?.step(0, 2)?, Route::Kernel)?;
            // SAFETY: the word is the buffer's, and the stream orders this after the copy.
            queue.with_raw_stream(|raw| ok(unsafe { sys::cuMemsetD32Async(first, 7, 1, raw.cast()) }))
        })?;
        let mut found = [0; 4];
        theirs.copy_to(&mut found).unwrap();
        assert_eq!(found, [7, 2, 9, 4]);
        // SAFETY: as above.
        assert_eq!(unsafe { ferry.view_raw(found.as_ptr(), 4) }?.memory(), Memory::Pageable);
        Ok(())
    }

    pub fn a_context_of_the_callers(primary: &Ferry) -> Result<()> {
        let (mut context, mut current) = (null_mut(), null_mut());
        // SAFETY: the context outlives everything that is made in it.
        unsafe {
            ok(sys::cuCtxCreate_v2(&mut context, 0, 0));
            {
                let (ferry, theirs) =
                    (Config::default().current_context()?, DeviceBuffer::from_slice(&[5u8, 6]).unwrap());
                assert_eq!(ferry.to_vec(ferry.view_cust(&theirs)?.flip(0)?)?, [6, 5]);
                assert!(matches!(primary.view_cust(&theirs), Err(Error::ForeignMemory { .. })));
                assert_eq!(primary.to_vec(&primary.device_from(&[1u8][..])?)?, [1]);
                ok(sys::cuCtxGetCurrent(&mut current));
            }
            ok(sys::cuCtxDestroy_v2(context));
        }
        assert_eq!(current, context);
        Ok(())
    }

    pub fn a_batch_on_the_default_stream(ferry: &Ferry) -> Result<()> {
        let src = ferry.pinned_from(&pattern(8192))?.reshape(&[2, 4096])?;
        for route in [Route::Dma, Route::Kernel] {
            let mut dst = ferry.device::<u8>(&[2, 4096])?;
            // SAFETY: null is the default stream.
            unsafe {
                ferry.scope_on_raw(null_mut(), |queue| {
                    let (mut batch, dst) = (ferry.batch(), queue.lend(dst.view_mut()));
                    (0..2).try_for_each(|row| batch.push(src.view().index(0, row)?, dst.index(0, row)?))?;
                    queue.copy_batch(batch, route)
                })
            }?;
            assert!(ferry.to_vec(&dst)? == pattern(8192), "{route}");
        }
        Ok(())
    }

    pub fn a_captured_batch_replays_with_new_bytes(ferry: &Ferry) -> Result<()> {
        let (_context, stream) =
            (cust::quick_init().unwrap(), Stream::new(StreamFlags::DEFAULT, None).unwrap());
        for route in [Route::Dma, Route::Kernel] {
            let (mut src, mut dst) = (ferry.pinned::<u8>(&[16, 4096])?, ferry.device::<u8>(&[16, 4096])?);
            let (mut batch, shared) = (ferry.batch(), dst.view_mut().shared());
            (0..16).try_for_each(|row| batch.push(src.view().index(0, row)?, shared.index(0, row)?))?;
            let prepared =
                ferry.prepare(&batch, Options { route, capturable: true, ..Options::default() })?;
            drop(batch);
            let (mut graph, mut runnable) = (null_mut(), null_mut());
            // SAFETY: the buffers and the transfer outlive the graph, and each replay is awaited.
            unsafe {
                ok(sys::cuStreamBeginCapture_v2(
                    stream.as_inner(),
                    sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
                ));
                prepared.enqueue_raw(stream.as_inner().cast())?;
                ok(sys::cuStreamEndCapture(stream.as_inner(), &mut graph));
                ok(sys::cuGraphInstantiateWithFlags(&mut runnable, graph, 0));
                for start in [0, 1] {
                    src.as_mut_slice()?.copy_from_slice(&pattern(start + 65536)[start..]);
                    ok(sys::cuGraphLaunch(runnable, stream.as_inner()));
                    stream.synchronize().unwrap();
                    assert!(ferry.to_vec(&dst)? == src.as_slice()?, "{route}");
                }
                ok(sys::cuGraphExecDestroy(runnable));
                ok(sys::cuGraphDestroy(graph));
            }
        }
        Ok(())
    }

    pub fn a_context_wait_outlasts_the_resident_kernel(ferry: &Ferry) -> Result<()> {
        let (_context, mut device) = (cust::quick_init().unwrap(), ferry.device::<u8>(&[2])?);
        ferry.copy_with(&[1u8, 2][..], &mut device, Route::Resident)?;
        cust::context::CurrentContext::synchronize().unwrap();
        assert_eq!(ferry.to_vec(&device)?, [1, 2]);
        Ok(())
    }
}

#[cfg(feature = "cudarc")]
crate::on_the_gpu!(cudarc_slices_and_streams);

#[cfg(feature = "cudarc")]
fn cudarc_slices_and_streams(ferry: &cuferry::Ferry) -> cuferry::Result<()> {
    let stream = cudarc::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
    let (theirs, mut transposed) =
        (stream.clone_htod(&[1u32, 2, 3, 4]).unwrap(), stream.alloc_zeros::<u32>(4).unwrap());
    let src = ferry.view_cudarc(&theirs)?.reshape(&[2, 2])?.permute(&[1, 0])?;
    ferry.scope_on_cudarc(&stream, |queue| {
        queue.copy(src, ferry.view_cudarc_mut(&mut transposed)?.reshape(&[2, 2])?)
    })?;
    assert_eq!(stream.clone_dtoh(&transposed).unwrap(), [1, 3, 2, 4]);
    Ok(())
}

#[cfg(feature = "ndarray")]
crate::on_each_backend!(ndarray_views_keep_their_strides);

#[cfg(feature = "ndarray")]
fn ndarray_views_keep_their_strides(ferry: &cuferry::Ferry) -> cuferry::Result<()> {
    let (array, mut back) = (
        ndarray::Array::from_shape_fn((5, 7), |(i, j)| (10 * i + j) as u16),
        ndarray::Array2::<u16>::zeros((3, 3)),
    );
    let part = array.slice(ndarray::s![..;-2, 1..4]);
    let device = ferry.device_from(cuferry::View::try_from(part)?)?;
    ferry.copy(&device, cuferry::ViewMut::try_from(back.view_mut().reversed_axes())?)?;
    assert_eq!(back.t(), part);
    Ok(())
}
