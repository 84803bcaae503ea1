//! Seeded random copies with stacks, indices on any axis, conversions and files, by every route and in every kind of
//! call, against a model that visits each element.

use crate::common::{reopen, unless_refused};
use cuferry::gpu::with_bits;
use cuferry::{Buffer, Config, Converted, Dtype, Ferry, Indices, Layout, Memory, Profile, Result, Route};
use cuferry::{Grant, Queue, SourceFile, Stack, View};
use fastrand::Rng;
use std::collections::BTreeSet;

crate::on_each_backend!(small_ones, large_ones, with_every_threshold_low);

/// An index list, and where it lies.
#[derive(Debug)]
struct List {
    indices: Vec<i64>,
    memory: Memory,
    /// Entries from one index to the next.
    step: isize,
}

impl List {
    fn place(&self, ferry: &Ferry) -> Result<Buffer<i32>> {
        let mut spread = Vec::from_iter(
            self.indices.iter().flat_map(|&index| vec![index as i32; self.step.unsigned_abs()]),
        );
        if self.step < 0 {
            spread.reverse();
        }
        ferry.buffer_from(self.memory, &spread)
    }

    fn given<'a>(&self, placed: &'a Buffer<i32>) -> Result<Indices<'a>> {
        let view = if self.step < 0 { placed.view().flip(0)? } else { placed.view() };
        Ok(view.step(0, self.step.unsigned_abs())?.into())
    }
}

/// One side of a copy.
#[derive(Debug)]
struct Side {
    dtype: Dtype,
    /// `None` for a file.
    memory: Option<Memory>,
    /// The shape before any picking. A stack's arrays count as its axis 0.
    table: Vec<usize>,
    is_stack: bool,
    /// That of each array.
    layout: Layout,
    /// The axis that is picked along, with one list or two.
    picked: Option<(usize, Vec<List>)>,
    skips: bool,
}

impl Side {
    fn random(rng: &mut Rng, shape: &[usize], dtype: Dtype, is_source: bool) -> Self {
        let (mut table, skips) = (shape.to_vec(), rng.u8(..3) == 0);
        let picked = rng.bool().then(|| {
            let (axis, is_pair) = (rng.usize(..shape.len()), rng.u8(..3) == 0);
            let places = if is_pair { rng.usize(1..5) } else { 1 };
            let pages = (shape[axis] + rng.usize(..shape[axis] / 3 + 3)).div_ceil(places);
            table.splice(axis..=axis, [pages, places].into_iter().take(1 + usize::from(is_pair)));
            let mut rows = Vec::from_iter(
                (0..pages * places).map(|row| if is_source { rng.usize(..pages * places) } else { row }),
            );
            rng.shuffle(&mut rows);
            let memory = [Memory::Pageable, Memory::Pageable, Memory::Pinned, Memory::Device][rng.usize(..4)];
            let list = |which: usize| {
                let index = |&row: &usize| {
                    if skips && rng.u8(..5) == 0 { -1 } else { [row / places, row % places][which] as i64 }
                };
                List {
                    indices: rows[..shape[axis]].iter().map(index).collect(),
                    memory,
                    step: [1, 1, 1, 2, -1, -3][rng.usize(..6)],
                }
            };
            (axis, (0..=usize::from(is_pair)).map(list).collect())
        });
        let is_stack = table[0] <= 40 && rng.u8(..3) == 0;
        let own = &table[usize::from(is_stack)..];
        let mut order = Vec::from_iter(0..own.len());
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut order);
        }
        let padded =
            Vec::from_iter(order.iter().map(|&axis| own[axis] + rng.usize(..4) / 3 * rng.usize(1..4)));
        let back =
            Vec::from_iter((0..own.len()).map(|axis| order.iter().position(|&other| other == axis).unwrap()));
        let mut layout = Layout::dense(&padded, dtype.size()).unwrap().permute(&back).unwrap();
        for (axis, &extent) in own.iter().enumerate() {
            layout = layout.slice(axis, layout.shape()[axis] - extent..).unwrap();
            layout = if rng.u8(..8) == 0 { layout.flip(axis).unwrap() } else { layout };
        }
        let memory = if rng.bool() { Memory::Device } else { Memory::ALL[rng.usize(..4)] };
        Self {
            dtype,
            memory: (!is_source || rng.u8(..8) > 0).then_some(memory),
            table,
            is_stack,
            layout,
            picked,
            skips,
        }
    }

    fn contents(&self, rng: &mut Rng) -> Vec<Vec<u8>> {
        let array = |_| Vec::from_iter((0..self.layout.reach().end + 8).map(|_| rng.u8(..)));
        (0..if self.is_stack { self.table[0] } else { 1 }).map(array).collect()
    }

    /// The array and the byte at which an element of the copy lies, unless it is left out.
    fn locate(&self, index: &[usize]) -> Option<(usize, usize)> {
        let mut index = index.to_vec();
        if let Some((axis, lists)) = &self.picked {
            let rows = lists.iter().map(|list| usize::try_from(list.indices[index[*axis]]).ok());
            index.splice(*axis..=*axis, rows.collect::<Option<Vec<_>>>()?);
        }
        let array = if self.is_stack { index.remove(0) } else { 0 };
        let moved: isize =
            index.iter().zip(self.layout.strides()).map(|(&at, stride)| at as isize * stride).sum();
        Some((array, self.layout.offset().wrapping_add_signed(moved)))
    }

    fn lists(&self, ferry: &Ferry) -> Result<Vec<Buffer<i32>>> {
        self.picked.iter().flat_map(|picked| &picked.1).map(|list| list.place(ferry)).collect()
    }
}

/// Evaluates an expression with a side as a source or destination, given the bytes of its arrays.
macro_rules! with_operand {
    ($side:expr, $bytes:expr, $lists:expr, $ty:ty, $operand:ident => $body:expr) => {{
        let Side { layout, is_stack, picked, skips, .. } = $side;
        let views =
            $bytes.iter().map(|all| all.as_strided::<$ty>(layout.offset(), layout.shape(), layout.strides()));
        let views = views.collect::<Result<Vec<_>>>()?;
        let (stack, view) = (Stack::new(views.iter().copied())?, views[0]);
        match picked {
            Some((axis, lists)) => {
                let (first, second) =
                    (lists[0].given(&$lists[0])?, lists.get(1).map(|list| list.given(&$lists[1])));
                let rows = match (is_stack, second.transpose()?) {
                    (true, Some(second)) => stack.pick_pairs(*axis, first, second),
                    (true, None) => stack.pick(*axis, first),
                    (false, Some(second)) => view.pick_pairs(*axis, first, second),
                    (false, None) => view.pick(*axis, first),
                };
                let $operand = if *skips { rows.skip_negative() } else { rows };
                $body
            }
            None if *is_stack => {
                let $operand = stack;
                $body
            }
            None => {
                let $operand = view;
                $body
            }
        }
    }};
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Blocking,
    Queue,
    /// With a second piece, so that the two can be joined.
    Batch,
    Prepared,
    OnTheCallersStream,
}

#[derive(Debug)]
struct Trial {
    shape: Vec<usize>,
    sides: [Side; 2],
    /// The shape and values of the scales and of the shifts.
    factors: Option<[(Vec<usize>, Vec<f32>); 2]>,
}

impl Trial {
    fn random(rng: &mut Rng, elements: usize) -> Self {
        let rank = rng.usize(1..=4);
        let typical = (elements as f64).powf(1.0 / rank as f64) as usize;
        let shape = Vec::from_iter((0..rank).map(|_| match rng.u8(..6) {
            0 => rng.usize(1..5),
            1 => (typical + 1).next_multiple_of(16),
            _ => rng.usize(typical / 2 + 1..=2 * typical),
        }));
        let from = Dtype::ALL[rng.usize(..10)];
        let to = if rng.bool() { from } else { Dtype::ALL[rng.usize(..6)] };
        let factors = (to.is_real() && rng.u8(..3) == 0).then(|| {
            [0; 2].map(|_| {
                let own = Vec::from_iter(
                    shape[rng.usize(..=rank)..].iter().map(|&extent| if rng.bool() { extent } else { 1 }),
                );
                (own.clone(), (0..own.iter().product()).map(|_| 4.0 * rng.f32() - 2.0).collect())
            })
        });
        Self {
            sides: [Side::random(rng, &shape, from, true), Side::random(rng, &shape, to, false)],
            shape,
            factors,
        }
    }

    fn expected(&self, src: &[Vec<u8>], mut dst: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let ([from, to], mut index) = (self.sides.each_ref().map(|side| side.dtype), self.shape.clone());
        for number in 0..self.shape.iter().product() {
            index.iter_mut().zip(&self.shape).rev().fold(number, |rest: usize, (at, extent)| {
                *at = rest % extent;
                rest / extent
            });
            let factor = |(shape, values): &(Vec<usize>, Vec<f32>)| {
                let own = index[index.len() - shape.len()..].iter().zip(shape);
                values[own.fold(0, |number, (at, extent)| number * extent + at % extent)]
            };
            let Some(((a, read), (b, written))) =
                self.sides[0].locate(&index).zip(self.sides[1].locate(&index))
            else {
                continue;
            };
            let mut bits = [0; 8];
            bits[..from.size()].copy_from_slice(&src[a][read..][..from.size()]);
            let bits = from.convert_bits(
                u64::from_le_bytes(bits),
                to,
                self.factors.as_ref().map(|both| both.each_ref().map(factor)),
            );
            dst[b][written..][..to.size()].copy_from_slice(&bits.to_le_bytes()[..to.size()]);
        }
        dst
    }

    fn source<'a, U: bytemuck::Pod>(
        &self,
        bytes: &[View<'a, u8>],
        lists: &'a [Buffer<i32>],
    ) -> Result<Converted<'a, U>> {
        let [from, to] = self.sides.each_ref().map(|side| side.dtype);
        let plain = with_bits!(from.size(), T => with_operand!(&self.sides[0], bytes, lists, T, src => Converted::between(src, from, to)));
        let Some([scale, shift]) = &self.factors else { return Ok(plain) };
        Ok(plain
            .scale(View::from(&scale.1[..]).reshape(&scale.0)?)
            .shift(View::from(&shift.1[..]).reshape(&shift.0)?))
    }

    fn queued<'a, U: bytemuck::Pod>(
        &self,
        queue: &Queue<'a>,
        memory: &'a mut Memories,
        route: Route,
    ) -> Result<Route> {
        let Memories { src, dst: [dst, _], lists } = memory;
        let (src, dst) = (
            self.source::<U>(&src.views()?, &lists[0])?,
            Vec::from_iter(dst.iter_mut().map(|all| queue.lend(all.view_mut()))),
        );
        with_operand!(&self.sides[1], dst, lists[1], U, dst => queue.copy_with(src, dst, route))
    }

    /// Copies to the first of two equal destinations, or in a batch to both.
    fn copy<U: bytemuck::Pod>(
        &self,
        ferry: &Ferry,
        mut memory: Memories,
        route: Route,
        call: Call,
    ) -> (Memories, Result<Route>) {
        let mut taken = route;
        if let Call::OnTheCallersStream = call {
            // SAFETY: the default stream is always there, and nothing is capturing.
            let pending = unsafe {
                ferry.start_on_raw(std::ptr::null_mut(), memory, |queue, memory| {
                    self.queued::<U>(queue, memory, route).map(|route| taken = route)
                })
            };
            return pending
                .wait()
                .map_or_else(|failure| (*failure.buffers, Err(failure.error)), |memory| (memory, Ok(taken)));
        }
        let result = match call {
            Call::Queue => ferry.scope(|queue| self.queued::<U>(queue, &mut memory, route)),
            _ => self.blocking::<U>(ferry, &mut memory, route, call),
        };
        (memory, result)
    }

    fn blocking<U: bytemuck::Pod>(
        &self,
        ferry: &Ferry,
        memory: &mut Memories,
        route: Route,
        call: Call,
    ) -> Result<Route> {
        let Memories { src, dst, lists } = memory;
        let (src, dst) = (
            src.views()?,
            dst.each_mut().map(|arrays| Vec::from_iter(arrays.iter_mut().map(|all| all.view_mut().shared()))),
        );
        let source = || self.source::<U>(&src, &lists[0]);
        if let Call::Blocking = call {
            let explained = with_operand!(&self.sides[1], dst[0], lists[1], U, dst => ferry.explain(source()?, dst, route))?;
            assert!(explained.to_string().contains("leg: "));
            return with_operand!(&self.sides[1], dst[0], lists[1], U, dst => ferry.copy_with(source()?, dst, route));
        }
        let mut batch = ferry.batch();
        for arrays in &dst {
            with_operand!(&self.sides[1], arrays, lists[1], U, dst => batch.push(source()?, dst))?;
        }
        let Call::Prepared = call else { return ferry.copy_batch(&batch, route) };
        let mut prepared = ferry.prepare(&batch, route)?;
        drop(batch);
        let read = src.iter().map(|&view| Grant::from(view)).chain(lists.iter().flatten().map(Grant::from));
        prepared
            .run(Vec::from_iter(read.chain(dst.iter().flatten().map(|&view| view.into()))))
            .map(|()| prepared.route())
    }

    /// Gives the routes that ran.
    fn check(&self, ferry: &Ferry, rng: &mut Rng) -> Result<Vec<Route>> {
        let [src, before] = self.sides.each_ref().map(|side| side.contents(rng));
        let (expected, mut ran) = (self.expected(&src, before.clone()), Vec::new());
        let place = |arrays: &[Vec<u8>], memory| {
            arrays.iter().map(|all| ferry.buffer_from(memory, all)).collect::<Result<Vec<_>>>()
        };
        let src = match self.sides[0].memory {
            Some(memory) => Sources::Buffers(place(&src, memory)?),
            None => {
                let saved = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&saved, [&[0][..], &src.concat()].concat()).unwrap();
                Sources::File(SourceFile::open(&saved)?, [src.len(), src[0].len()])
            }
        };
        let (written, lists) =
            (self.sides[1].memory.unwrap(), [self.sides[0].lists(ferry)?, self.sides[1].lists(ferry)?]);
        let mut memory = Memories { src, dst: [place(&before, written)?, place(&before, written)?], lists };
        for route in Route::ALL {
            let call = [Call::Blocking, Call::Queue, Call::Batch, Call::Prepared, Call::OnTheCallersStream]
                [rng.usize(..5)];
            let result;
            (memory, result) =
                with_bits!(self.sides[1].dtype.size(), U => self.copy::<U>(ferry, memory, route, call));
            let Some(result) = unless_refused(result) else { continue };
            assert_eq!(result, Ok(()), "`{route}`, {call:?}: {self:?}");
            ran.push(route);
            for arrays in &mut memory.dst[..if let Call::Batch | Call::Prepared = call { 2 } else { 1 }] {
                for ((found, expected), before) in arrays.iter_mut().zip(&expected).zip(&before) {
                    assert!(ferry.to_vec(&*found)? == *expected, "`{route}`, {call:?}: {self:?}");
                    ferry.copy(before, found)?;
                }
            }
        }
        assert_eq!(ran.first(), Some(&Route::Auto), "{self:?}");
        Ok(ran)
    }
}

enum Sources {
    Buffers(Vec<Buffer<u8>>),
    /// So many arrays of so many bytes, which start at an odd offset.
    File(SourceFile, [usize; 2]),
}

impl Sources {
    fn views(&self) -> Result<Vec<View<'_, u8>>> {
        match self {
            Self::Buffers(arrays) => Ok(arrays.iter().map(Buffer::view).collect()),
            Self::File(file, shape) => {
                (0..shape[0]).map(|array| file.view(1, shape)?.index(0, array)).collect()
            }
        }
    }
}

struct Memories {
    src: Sources,
    dst: [Vec<Buffer<u8>>; 2],
    lists: [Vec<Buffer<i32>>; 2],
}

/// Gives the names of the routes that ran.
fn sweep(ferry: &Ferry, seed: u64, count: usize, elements: usize) -> Result<BTreeSet<&'static str>> {
    let (mut rng, mut ran) = (Rng::with_seed(seed), BTreeSet::new());
    for _ in 0..count {
        ran.extend(Trial::random(&mut rng, elements).check(ferry, &mut rng)?.into_iter().map(Route::name));
    }
    Ok(ran)
}

fn small_ones(ferry: &Ferry) -> Result<()> {
    sweep(ferry, 11, 700, 300).map(|ran| assert_eq!(ran.len(), Route::ALL.len()))
}

fn large_ones(ferry: &Ferry) -> Result<()> {
    let ferry = reopen(ferry, Config { threads: 5, ..Config::default() });
    sweep(&ferry, 12, 30, 150_000).map(|ran| assert!(ran.contains("staged")))
}

/// Small copies then sort their indices, move their lists to the device, and take many segments and threads.
fn with_every_threshold_low(ferry: &Ferry) -> Result<()> {
    let mut profile = Profile::default();
    for (name, value) in [
        ("fewest_sorted_rows", 1.0),
        ("translation_reach", 1.0),
        ("kernel_translation_accesses", 1e4),
        ("sort_us", 0.0),
        ("sort_buckets", 512.0),
        ("most_mapped_indices", 0.0),
        ("smallest_segment", 16384.0),
        ("smallest_part", 1024.0),
        ("long_run_bytes", 64.0),
        ("file_gap_bytes", 16.0),
        ("streaming_bytes", 1.0),
        ("quads_in_flight", 1.0),
        ("waking_us", 0.0),
    ] {
        profile.tuning.set(name, value)?;
    }
    profile.cpu.wake_us = 1e-3;
    let ferry = reopen(ferry, Config { threads: 3, profile: Some(profile), ..Config::default() });
    sweep(&ferry, 13, 200, 6000).map(|ran| assert!(ran.contains("pack")))
}
