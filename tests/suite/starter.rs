//! The starter crate's kernels, loaded and launched as a user's own would be.

use cuferry::{Buffer, Error, Ferry, Grid, Kernel, Memory, Ptx, Queue, Result, Ring, View, ViewMut};
use cuferry_starter::copy_bytes::{self, Scope};
use cuferry_starter::scramble::{self, scrambled};
use cuferry_starter::{copy_strided, diffuse, echo, lookup, ping_pong, request_dma, thread_memcpy};
use std::time::Duration;

crate::on_each_backend!(
    every_version_of_the_ptx_runs,
    a_kernel_uses_strided_views_of_any_mapped_memory,
    writes_past_a_view_are_dropped,
    reads_past_a_view_find_nothing,
    a_kernel_reads_its_lease_while_another_is_written,
    pageable_arguments_are_refused,
    arguments_of_the_wrong_rank_or_alignment_are_refused,
    copies_at_every_scope_move_exactly_their_bytes,
    per_thread_memcpy_moves_exactly_its_bytes,
    requested_dma_moves_exactly_its_bytes,
    a_strided_copy_in_a_kernel_places_every_element,
    a_strided_copy_in_a_kernel_refuses_unequal_shapes,
    the_stencil_spreads_heat_to_six_neighbours,
    messages_come_back_whole_and_in_order,
    a_kernel_that_hears_nothing_leaves,
    no_payload_is_stale_after_its_flag,
    a_stale_payload_is_counted,
);

/// Long enough for another test's kernels to end.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_NANOS: u64 = PATIENCE.as_nanos() as u64;
const MAPPED: [Memory; 3] = [Memory::Device, Memory::Pinned, Memory::Registered];
const DIRECTIONS: [[Memory; 2]; 3] =
    [[Memory::Pinned, Memory::Device], [Memory::Device, Memory::Pinned], [Memory::Device, Memory::Device]];
/// Each block ends in a short warp.
const GRID: Grid = Grid::new(3, 80);

fn versions() -> [Ptx<'static>; 2] {
    cuferry_starter::PTX.map(|(sm, text)| Ptx { sm, text })
}

fn kernel<P: Copy + Send + Sync + 'static>(ferry: &Ferry, name: &str, on_cpu: unsafe fn(P)) -> Kernel<P> {
    ferry.load(&versions()).unwrap().kernel(name, on_cpu).unwrap()
}

fn numbers(ferry: &Ferry, memory: Memory, shape: &[usize]) -> Result<Buffer<u32>> {
    let values: Vec<u32> = (1..=shape.iter().product::<usize>() as u32).collect();
    ferry.buffer_from(memory, &values)?.reshape(shape)
}

/// Scrambles `src` into `dst`, whose elements are distinct, for two rounds.
fn run_scramble(
    ferry: &Ferry,
    kernel: &Kernel<scramble::Params>,
    src: View<'_, u32>,
    dst: ViewMut<'_, u32>,
) -> Result<()> {
    ferry.scope(|queue| {
        let params = scramble::Params { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, rounds: 2 };
        // SAFETY: the views are this queue's, and a `ViewMut` overlaps no other view.
        unsafe { queue.launch(kernel, GRID, params) }
    })
}

fn every_version_of_the_ptx_runs(ferry: &Ferry) -> Result<()> {
    for ptx in versions().into_iter().filter(|ptx| !ferry.info().is_gpu || ptx.sm <= ferry.info().sm) {
        let kernel = ferry.load(&[ptx])?.kernel("scramble", scramble::scramble)?;
        let (src, mut dst) = (numbers(ferry, Memory::Device, &[1])?, ferry.pinned(&[1])?);
        run_scramble(ferry, &kernel, src.view(), dst.view_mut())?;
        assert_eq!(dst.as_slice()?, [scrambled(1, 2)], "sm_{}", ptx.sm);
    }
    Ok(())
}

fn a_kernel_uses_strided_views_of_any_mapped_memory(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "scramble", scramble::scramble);
    let expected: Vec<u32> = (1..=1000).rev().flat_map(|value| [scrambled(value, 2), 0]).collect();
    for (from, to) in MAPPED.into_iter().flat_map(|from| MAPPED.map(|to| (from, to))) {
        let (src, mut dst) = (numbers(ferry, from, &[1000])?, ferry.buffer(to, &[2000])?);
        run_scramble(ferry, &kernel, src.view().flip(0)?, dst.view_mut().step(0, 2)?)?;
        assert_eq!(ferry.to_vec(&dst)?, expected, "{from} to {to}");
    }
    Ok(())
}

fn writes_past_a_view_are_dropped(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "scramble", scramble::scramble);
    let (src, mut dst) = (numbers(ferry, Memory::Pinned, &[500])?, ferry.device(&[6])?);
    run_scramble(ferry, &kernel, src.view(), dst.view_mut().slice(0, 1..3)?)?;
    assert_eq!(ferry.to_vec(&dst)?, [0, scrambled(1, 2), scrambled(2, 2), 0, 0, 0]);
    Ok(())
}

fn reads_past_a_view_find_nothing(ferry: &Ferry) -> Result<()> {
    const NONE: u32 = lookup::MISSING;
    let kernel = kernel(ferry, "lookup", lookup::lookup);
    // The allocation goes on past the view on both axes, so an unchecked read would find numbers.
    let (whole, mut dst) = (numbers(ferry, Memory::Pinned, &[4, 4])?, ferry.device(&[5, 3])?);
    let (table, rows) =
        (whole.view().slice(0, ..3)?.slice(1, ..2)?, ferry.device_from(&[2, 3, u32::MAX, 0][..])?);
    ferry.scope(|queue| {
        let dst = queue.arg_mut(dst.view_mut())?;
        let params = lookup::Params { dst, table: queue.arg(table)?, rows: queue.arg(rows.view())? };
        // SAFETY: the views are this queue's, and are of three buffers.
        unsafe { queue.launch(&kernel, Grid::new(5, 32), params) }
    })?;
    assert_eq!(ferry.to_vec(&dst)?, [[9, 10, NONE], [NONE; 3], [NONE; 3], [1, 2, NONE], [0; 3]].concat());
    Ok(())
}

fn a_kernel_reads_its_lease_while_another_is_written(ferry: &Ferry) -> Result<()> {
    let pool = cuferry::BlockPool::new(ferry.device_from(&[0u32, 1, 10, 11, 20, 21])?.reshape(&[3, 2])?)?;
    let (mut ours, mut theirs) = (pool.lease(&[2u32, 0])?, pool.lease(&[1u32])?);
    let (rows, mut dst) = (ferry.device_from(ours.blocks())?, ferry.pinned::<u32>(&[2, 2])?);
    let (kernel, sevens) =
        (kernel(ferry, "lookup", lookup::lookup), ferry.pinned_from(&[7, 7])?.reshape(&[1, 2])?);
    ferry.scope(|queue| {
        let table = *queue.pool_args(&mut ours)?[0];
        let params =
            lookup::Params { dst: queue.arg_mut(dst.view_mut())?, table, rows: queue.arg(rows.view())? };
        // SAFETY: the kernel reads only the rows that the lease has.
        unsafe { queue.launch(&kernel, Grid::new(2, 32), params) }?;
        ferry.copy(&sevens, &mut theirs)
    })?;
    assert_eq!((dst.as_slice()?, &*ferry.to_vec(&theirs)?), (&[20, 21, 0, 1][..], &[7, 7][..]));
    Ok(())
}

fn pageable_arguments_are_refused(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "scramble", scramble::scramble);
    for memory in [[Memory::Pageable, Memory::Pinned], [Memory::Pinned, Memory::Pageable]] {
        let (src, mut dst) = (numbers(ferry, memory[0], &[8])?, ferry.buffer(memory[1], &[8])?);
        let error = run_scramble(ferry, &kernel, src.view(), dst.view_mut()).unwrap_err();
        assert!(matches!(error, Error::WrongMemory { found: Memory::Pageable, .. }), "{error}");
        assert_eq!(dst.as_slice()?, [0; 8]);
    }
    Ok(())
}

fn arguments_of_the_wrong_rank_or_alignment_are_refused(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "scramble", scramble::scramble);
    let (src, mut dst) = (numbers(ferry, Memory::Device, &[2, 4])?, ferry.device(&[8])?);
    let error = run_scramble(ferry, &kernel, src.view(), dst.view_mut()).unwrap_err();
    assert!(matches!(error, Error::Rank { expected: 1, found: 2, .. }), "{error}");
    let error =
        run_scramble(ferry, &kernel, src.view().as_strided(1, &[4], &[4])?, dst.view_mut()).unwrap_err();
    assert!(matches!(error, Error::Misaligned { align: 4, .. }), "{error}");
    Ok(())
}

/// Has `copy` move ranges of several lengths and alignments each way, and checks the whole destination. It
/// gets contiguous views of two buffers, and the source is the longer.
fn check_byte_copies(
    ferry: &Ferry,
    mut copy: impl FnMut(View<'_, u8>, ViewMut<'_, u8>) -> Result<()>,
) -> Result<()> {
    const BYTES: usize = 70_100;
    let bytes: Vec<u8> = (1..=BYTES as u32).map(|i| scrambled(i, 2) as u8).collect();
    for [from, to] in DIRECTIONS {
        let src = ferry.buffer_from(from, &bytes)?;
        for (src_at, dst_at, len) in [(0, 0, 0), (5, 2, 1), (3, 9, 33), (0, 0, 4096), (13, 6, 70_001)] {
            let mut expected = vec![0xA5; BYTES];
            let mut dst = ferry.buffer_from(to, &expected)?;
            expected[dst_at..][..len].copy_from_slice(&bytes[src_at..][..len]);
            copy(src.view().slice(0, src_at..)?, dst.view_mut().slice(0, dst_at..dst_at + len)?)?;
            assert!(ferry.to_vec(&dst)? == expected, "{len} bytes, {from} + {src_at} to {to} + {dst_at}");
        }
    }
    Ok(())
}

fn copies_at_every_scope_move_exactly_their_bytes(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "copy_bytes", copy_bytes::copy_bytes);
    for scope in [Scope::Thread, Scope::Warp, Scope::Block, Scope::Grid] {
        for grid in [GRID, Grid::new(2, 512)] {
            check_byte_copies(ferry, |src, dst| {
                ferry.scope(|queue| {
                    let params = copy_bytes::Params { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, scope };
                    // SAFETY: the views are this queue's, contiguous and apart.
                    unsafe { queue.launch(&kernel, grid, params) }
                })
            })?;
        }
    }
    Ok(())
}

fn per_thread_memcpy_moves_exactly_its_bytes(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "thread_memcpy", thread_memcpy::thread_memcpy);
    check_byte_copies(ferry, |src, dst| {
        ferry.scope(|queue| {
            let params = thread_memcpy::Params { dst: queue.arg_mut(dst)?, src: queue.arg(src)? };
            // SAFETY: the views are this queue's, contiguous and apart.
            unsafe { queue.launch(&kernel, Grid::new(2, 16), params) }
        })
    })
}

fn requested_dma_moves_exactly_its_bytes(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "request_dma", request_dma::request_dma);
    check_byte_copies(ferry, |src, dst| {
        let mut done = ferry.pinned::<u32>(&[1])?;
        ferry.serve_dma(|port| {
            ferry.scope(|queue| {
                let (dst, src, done) =
                    (queue.arg_mut(dst)?, queue.arg(src)?, queue.arg_mut(done.view_mut())?);
                let params = request_dma::Params { dst, src, done, port, patience: PATIENCE_NANOS };
                // SAFETY: the views are this queue's, contiguous, apart, and borrowed throughout.
                unsafe { queue.launch(&kernel, GRID, params) }
            })
        })?;
        assert_eq!(done.as_slice()?, [1]);
        Ok(())
    })
}

/// Copies `src` to `dst`, whose elements are distinct, in a kernel. Returns what that reported.
fn run_strided(
    ferry: &Ferry,
    kernel: &Kernel<copy_strided::Params>,
    src: View<'_, u32>,
    dst: ViewMut<'_, u32>,
) -> Result<u32> {
    let mut done = ferry.pinned_from(&[u32::MAX][..])?;
    ferry.scope(|queue| {
        let (dst, src, done) = (queue.arg_mut(dst)?, queue.arg(src)?, queue.arg_mut(done.view_mut())?);
        // SAFETY: the views are this queue's, and a `ViewMut` overlaps no other view.
        unsafe { queue.launch(kernel, GRID, copy_strided::Params { dst, src, done }) }
    })?;
    Ok(done.as_slice()?[0])
}

fn a_strided_copy_in_a_kernel_places_every_element(ferry: &Ferry) -> Result<()> {
    const N: usize = 21;
    type Derive = fn(View<'_, u32>) -> Result<View<'_, u32>>;
    type Position = fn([usize; 3]) -> [usize; 3];
    // Each view of a cube, and where in the cube its elements are.
    let cases: [(Derive, Position); 4] = [
        (|cube| Ok(cube), |point| point),
        (|cube| cube.slice(1, 2..9)?.slice(2, 1..20), |[z, y, x]| [z, y + 2, x + 1]),
        (|cube| cube.permute(&[2, 0, 1]), |[x, z, y]| [z, y, x]),
        (|cube| cube.flip(0)?.step(2, 4), |[z, y, x]| [N - 1 - z, y, 4 * x]),
    ];
    let kernel = kernel(ferry, "copy_strided", copy_strided::copy_strided);
    for ([from, to], (derive, position)) in
        DIRECTIONS.into_iter().flat_map(|way| cases.map(|case| (way, case)))
    {
        let cube = numbers(ferry, from, &[N; 3])?;
        let src = derive(cube.view())?;
        let (depth, height, width) = (src.shape()[0], src.shape()[1], src.shape()[2]);
        for padding in [0, 3] {
            let pitch = width + padding;
            let mut dst = ferry.buffer(to, &[depth, height, pitch])?;
            assert_eq!(run_strided(ferry, &kernel, src, dst.view_mut().slice(2, ..width)?)?, 1);
            let expected = (0..depth * height * pitch).map(|i| {
                let [z, y, x] = position([i / pitch / height, i / pitch % height, i % pitch]);
                if i % pitch < width { ((z * N + y) * N + x + 1) as u32 } else { 0 }
            });
            assert!(expected.eq(ferry.to_vec(&dst)?), "{src:?} to {dst:?}");
        }
    }
    Ok(())
}

fn a_strided_copy_in_a_kernel_refuses_unequal_shapes(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "copy_strided", copy_strided::copy_strided);
    let (src, mut dst) = (numbers(ferry, Memory::Device, &[2, 3, 4])?, ferry.pinned(&[2, 4, 3])?);
    assert_eq!(run_strided(ferry, &kernel, src.view(), dst.view_mut())?, 0);
    assert_eq!(dst.as_slice()?, [0; 24]);
    Ok(())
}

fn the_stencil_spreads_heat_to_six_neighbours(ferry: &Ferry) -> Result<()> {
    let kernel = kernel(ferry, "diffuse", diffuse::diffuse);
    let mut cells = vec![0.0f32; 5 * 6 * 7];
    cells[(2 * 6 + 3) * 7 + 4] = 8.0;
    let (src, mut dst) = (ferry.device_from(&cells)?.reshape(&[5, 6, 7])?, ferry.device(&[3, 4, 5])?);
    ferry.scope(|queue| {
        let (dst, src) = (queue.arg_mut(dst.view_mut())?, queue.arg(src.view())?);
        // SAFETY: the views are this queue's, and are two whole buffers.
        unsafe { queue.launch(&kernel, Grid::new(2, 7), diffuse::Params { dst, src, rate: 0.125 }) }
    })?;
    let distance = |i: usize| (i / 20).abs_diff(1) + (i / 5 % 4).abs_diff(2) + (i % 5).abs_diff(3);
    let expected: Vec<f32> = (0..60).map(|i| 2usize.saturating_sub(distance(i)) as f32).collect();
    assert_eq!(ferry.to_vec(&dst)?, expected);
    Ok(())
}

/// Runs `talk` with the request and reply rings of an `echo` kernel, whose last message starts with 0.
fn with_echo(
    ferry: &Ferry,
    patience: u64,
    talk: impl FnOnce(&Queue<'_>, &mut Ring, &mut Ring) -> Result<()>,
) -> Result<()> {
    let kernel = kernel(ferry, "echo", echo::echo);
    let (mut requests, mut replies) = (ferry.ring(4)?, ferry.ring(4)?);
    ferry.scope(|queue| {
        // SAFETY: the two rings are new, and only this launch gets them.
        unsafe {
            let (requests, replies) = (requests.arg(queue)?, replies.arg(queue)?);
            queue.launch(&kernel, Grid::new(2, 64), echo::Params { requests, replies, last: 0, patience })?;
        }
        talk(queue, &mut requests, &mut replies)
    })
}

fn messages_come_back_whole_and_in_order(ferry: &Ferry) -> Result<()> {
    // Every byte varies, and only message 0 starts with 0.
    let message =
        |number: u64| std::array::from_fn(|i| (7 * number + i as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    with_echo(ferry, PATIENCE_NANOS, |_, requests, replies| {
        // Each burst fills the ring, and there are more laps than a slot's lap number can count.
        for burst in (0..300).rev() {
            let numbers = (4 * burst..4 * burst + 4).rev();
            numbers.clone().try_for_each(|number| requests.send(message(number), PATIENCE))?;
            for number in numbers {
                assert_eq!(replies.receive(PATIENCE)?, message(number));
            }
        }
        Ok(())
    })
}

fn a_kernel_that_hears_nothing_leaves(ferry: &Ferry) -> Result<()> {
    with_echo(ferry, 1_000_000, |queue, requests, replies| {
        queue.wait()?;
        requests.send([1; 7], PATIENCE)?;
        assert!(matches!(replies.receive(Duration::ZERO), Err(Error::TimedOut { .. })));
        Ok(())
    })
}

/// Words in each payload of the ping-pong: several cache lines, and more than one for some threads.
const PAYLOAD: usize = 80;

/// Plays the host's side, sending `word(round)`. Returns the stale words that the kernel and the host saw.
fn play(ferry: &Ferry, rounds: u64, word: impl Fn(u64) -> u64) -> Result<[u64; 2]> {
    const THREADS: u32 = 64;
    let kernel = kernel(ferry, "ping_pong", ping_pong::ping_pong);
    let (mut inbox, mut outbox) = (ferry.pinned::<u64>(&[PAYLOAD])?, ferry.pinned::<u64>(&[PAYLOAD])?);
    let (ping, pong, mut stale) = (ferry.flag()?, ferry.flag()?, ferry.pinned::<u64>(&[THREADS as usize])?);
    let on_host = ferry.scope(|queue| {
        let (inbox, outbox) = (queue.lend(inbox.view_mut()), queue.lend(outbox.view_mut()));
        // SAFETY: the views are three whole buffers, only this launch gets the flags, the grid is one block,
        // and the loop below keeps to the turns.
        unsafe {
            let params = ping_pong::Params {
                inbox: queue.arg(inbox)?,
                outbox: queue.arg_mut(outbox)?,
                stale: queue.arg_mut(stale.view_mut())?,
                ping: ping.arg(queue)?,
                pong: pong.arg(queue)?,
                rounds,
                patience: PATIENCE_NANOS,
            };
            queue.launch(&kernel, Grid::new(1, THREADS), params)?;
        }
        let (sent, received) =
            (inbox.as_ptr().cast_mut().cast::<[u64; PAYLOAD]>(), outbox.as_ptr().cast::<[u64; PAYLOAD]>());
        (1..=rounds).try_fold(0, |count, round| {
            // SAFETY: the buffer is lent for writing, and the kernel reads it only once `ping` is raised.
            unsafe { sent.write([word(round); PAYLOAD]) };
            ping.raise(round);
            pong.wait(round, PATIENCE)?;
            // SAFETY: the kernel wrote it before it raised `pong`, and now waits for the next round.
            let payload = unsafe { received.read() };
            Ok(count + payload.iter().filter(|&&found| found != round).count() as u64)
        })
    })?;
    Ok([stale.as_slice()?.iter().sum(), on_host])
}

fn no_payload_is_stale_after_its_flag(ferry: &Ferry) {
    let rounds = if ferry.info().is_gpu { 1_000_000 } else { 500 };
    assert_eq!(play(ferry, rounds, |round| round), Ok([0, 0]));
}

fn a_stale_payload_is_counted(ferry: &Ferry) {
    assert_eq!(play(ferry, 10, |round| if round == 7 { 6 } else { round }), Ok([PAYLOAD as u64, 0]));
}
