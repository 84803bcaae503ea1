//! Other libraries' contexts, streams and arrays.

crate::on_the_gpu!(
    with "cust" in with_cust:
    cust_buffers_and_streams,
    a_view_of_a_cust_buffer_follows_custs_own_work,
    custs_launch_works_between_our_copies,
    views_are_arguments_of_custs_launch,
    a_context_of_the_callers,
    handles_take_little_of_the_cards_memory_and_frees_return_it,
    a_thread_without_a_context_is_left_without,
    a_captured_batch_replays_with_new_bytes,
    a_context_wait_outlasts_the_resident_kernel,
);
crate::on_the_gpu!(with "cudarc" in with_cudarc: cudarc_slices_and_streams, a_view_of_a_cudarc_slice_follows_other_streams);

#[cfg(feature = "cust")]
mod with_cust {
    use crate::common::pattern;
    use cuferry::{Config, Error, Ferry, Memory, Options, Result, Route};
    use cuferry_starter::scramble;
    use cust::launch;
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
        assert!(matches!(Ferry::cpu().view_cust(&theirs), Err(Error::ForeignMemory { .. })));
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

    pub fn handles_take_little_of_the_cards_memory_and_frees_return_it(ferry: &Ferry) -> Result<()> {
        let (_context, free) = (cust::quick_init().unwrap(), || cust::memory::mem_get_info().unwrap().0);
        let src = std::sync::Arc::new(ferry.device_from(&pattern(64))?);
        let dsts = (0..20_000).map(|_| ferry.pinned::<u8>(&[64])).collect::<Result<Vec<_>>>()?;
        let before = free();
        let start = |dst| ferry.start((src.clone(), dst), |queue, (src, dst)| queue.copy(&**src, dst));
        let handles: Vec<_> = dsts.into_iter().map(start).collect();
        let during = free();
        println!("20,000 handles took {} MiB", before.saturating_sub(during) >> 20);
        assert!(before < during + (100 << 20));
        drop((handles, ferry.device::<u8>(&[1 << 30])?));
        crate::common::eventually(|| free() + (100 << 20) > before);
        Ok(())
    }

    pub fn views_are_arguments_of_custs_launch(ferry: &Ferry) -> Result<()> {
        let (_context, stream) =
            (cust::quick_init().unwrap(), Stream::new(StreamFlags::DEFAULT, None).unwrap());
        let module = cust::module::Module::from_ptx(cuferry_starter::PTX[0].1, &[]).unwrap();
        let table = ferry.pinned_from(&[1.0f32, 2.0, 3.0, 4.0])?.reshape(&[2, 2])?;
        let (bags, mut sums) =
            (ferry.device_from(&[0u32, 0, 1])?.reshape(&[1, 3])?, ferry.pinned::<f32>(&[1, 2])?);
        let (from, numbers) = (table.view().flip(1)?.as_cust_arg::<2>()?, bags.view().as_cust_arg::<2>()?);
        let to = sums.view_mut().as_cust_arg::<2>()?;
        // SAFETY: the launch has the shared memory, and the buffers outlive the wait.
        unsafe { launch!(module.embedding_bag<<<1, 32, 24, stream>>>(to, from, numbers)) }.unwrap();
        stream.synchronize().unwrap();
        assert_eq!(sums.as_slice()?, [8.0, 5.0]);
        let mut found = [0u32; 2];
        // SAFETY: the view has two elements.
        let rest = unsafe {
            cust::memory::DeviceSlice::from_raw_parts(bags.view().slice(1, 1..)?.as_device_ptr()?, 2)
        };
        rest.copy_to(&mut found).unwrap();
        assert_eq!(found, [0, 1]);
        assert!(table.view().flip(1)?.as_device_ptr().is_err());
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
                let stream = Stream::new(StreamFlags::DEFAULT, None).unwrap();
                assert!(matches!(primary.scope_on_cust(&stream, |_| Ok(())), Err(Error::Stream { .. })));
                ferry.scope_on_cust(&stream, |_| Ok(()))?;
                assert_eq!(primary.to_vec(&primary.device_from(&[1u8][..])?)?, [1]);
                ok(sys::cuCtxGetCurrent(&mut current));
            }
            ok(sys::cuCtxDestroy_v2(context));
        }
        assert_eq!(current, context);
        Ok(())
    }

    pub fn a_view_of_a_cust_buffer_follows_custs_own_work(ferry: &Ferry) -> Result<()> {
        const LEN: usize = 4 << 30;
        let (_context, mut last) = (cust::quick_init().unwrap(), ferry.pinned::<u8>(&[64])?);
        let mut theirs = DeviceBuffer::<u8>::zeroed(LEN).unwrap();
        for value in 1..=20 {
            theirs.set_8(value).unwrap();
            ferry.copy(ferry.view_cust(&theirs)?.slice(0, LEN - 64..)?, &mut last)?;
            assert_eq!(last.as_slice()?, [value; 64]);
            theirs.set_8(0).unwrap();
            ferry.copy(&last, ferry.view_cust_mut(&mut theirs)?.slice(0, LEN - 64..)?)?;
            assert_eq!(theirs.index(LEN - 64..).as_host_vec().unwrap(), [value; 64]);
        }
        Ok(())
    }

    pub fn custs_launch_works_between_our_copies(ferry: &Ferry) -> Result<()> {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct Params(scramble::Params);
        // SAFETY: the parameters hold only numbers, and addresses that the device can use.
        unsafe impl cust::memory::DeviceCopy for Params {}

        let (_context, stream) =
            (cust::quick_init().unwrap(), Stream::new(StreamFlags::DEFAULT, None).unwrap());
        let module = cust::module::Module::from_ptx(cuferry_starter::PTX[0].1, &[]).unwrap();
        let kernel = module.get_function("scramble").unwrap();
        let buffers =
            (Vec::from_iter(0..1000u32), ferry.device::<u32>(&[1000])?, ferry.pinned::<u32>(&[1000])?);
        let pending = ferry.start_on_cust(&stream, buffers, |queue, (input, device, output)| {
            let device = queue.lend(device.view_mut());
            queue.copy(&*input, device)?;
            let params = scramble::Params {
                dst: queue.arg_mut(output.view_mut())?,
                src: queue.arg(device)?,
                rounds: 3,
            };
            queue.with_raw_stream(|_| {
                // SAFETY: the views are apart, and the queue's event comes after the kernel in the stream.
                unsafe { launch!(kernel<<<4, 256, 0, stream>>>(Params(params))) }.unwrap()
            })
        });
        let (input, _, output) = pending.wait()?;
        assert!(
            output.as_slice()?.iter().copied().eq(input.iter().map(|&value| scramble::scrambled(value, 3)))
        );
        Ok(())
    }

    pub fn a_thread_without_a_context_is_left_without(_: &Ferry) -> Result<()> {
        let on_a_new_thread = || {
            let (ferry, mut current) = (Ferry::cuda(0)?, null_mut());
            assert_eq!(ferry.to_vec(&ferry.device_from(&[1u8, 2])?)?, [1, 2]);
            // SAFETY: the call only writes `current`.
            ok(unsafe { sys::cuCtxGetCurrent(&mut current) });
            assert!(current.is_null());
            Ok(())
        };
        std::thread::spawn(on_a_new_thread).join().unwrap()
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
mod with_cudarc {
    pub fn a_view_of_a_cudarc_slice_follows_other_streams(ferry: &cuferry::Ferry) -> cuferry::Result<()> {
        const LEN: usize = 2 << 30;
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
        let (mut theirs, mut last) = (own.alloc_zeros::<u8>(LEN).unwrap(), ferry.pinned::<u8>(&[64])?);
        for _ in 0..10 {
            ferry.copy(&[7; 64], ferry.view_cudarc_mut(&mut theirs)?.slice(0, LEN - 64..)?)?;
            other.memset_zeros(&mut theirs).unwrap();
            ferry.copy(ferry.view_cudarc(&theirs)?.slice(0, LEN - 64..)?, &mut last)?;
            assert_eq!(last.as_slice()?, [0; 64]);
        }
        Ok(())
    }

    pub fn cudarc_slices_and_streams(ferry: &cuferry::Ferry) -> cuferry::Result<()> {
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
    let pinned = ferry.pinned::<u16>(&[35])?;
    let array = ndarray::ArrayView::from_shape((5, 7), pinned.as_slice()?).unwrap();
    assert_eq!(
        cuferry::View::try_from(array.slice(ndarray::s![..;-2, 1..4]))?.memory(),
        cuferry::Memory::Pinned
    );
    Ok(())
}
