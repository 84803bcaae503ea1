//! Copies between described arrays, in the order of the caller's streams.

use super::operands::Operands;
use super::tensor::{Home, Tensor};
use super::types::{are_same, data_type_named};
use crate::api::batch::Batch;
use crate::api::choice::or_frugally;
use crate::api::ferry::Ferry;
use crate::backend::stream::{RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::terms::{Memory, Refusal};
use crate::exec::departures::Departure;
use crate::exec::label::Label;
use crate::memory::given::Operand;
use crate::memory::registration::{Registration, Tenure};
use crate::memory::scales::Values;
use crate::plan::explain::Explanation;
use crate::plan::leg::Plan;
use crate::plan::options::Options;
use crate::plan::planner::Planner;
use crate::route::builder::{Builder, Scratch};
use crate::route::lower::lower;
use crate::route::program::{Instruction, Program};
use smallvec::SmallVec;
use std::sync::Arc;

/// How to make some copies.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    /// The `CUstream`s whose earlier work comes before the copies, and whose later work after them.
    pub streams: &'a [usize],
    /// The streams outlive the copies too, as PyTorch's do. Small copies that do not wait then cost half as much.
    pub streams_last: bool,
    /// The call returns once the copies are on the first stream. It still waits for those that need CPU threads.
    pub non_blocking: bool,
    /// The route and goal.
    pub options: Options,
    /// A negative index leaves its position out, and is no error.
    pub skips_negative: bool,
    /// The scale and the shift, of any type that converts to `f32`. They are read during the call, which first
    /// waits for the streams unless they are in pageable memory.
    pub factors: [Option<&'a Tensor>; 2],
}

/// An array's memory stays pinned until this is dropped, which may wait for running kernels.
pub struct Registered {
    _registration: Registration,
}

type Streams = SmallVec<[Arc<dyn Stream>; 2]>;

impl Ferry {
    /// # Safety
    /// The arrays are alive and nothing conflicts with them. If any is on the device, the streams' work has ended.
    unsafe fn operands(&self, call: &Call, is_caught_up: bool) -> Operands<'_> {
        let plain = Operands::plain(self, is_caught_up, call.skips_negative);
        let read = |tensor: &Tensor| {
            let mut values = self.buffer::<f32>(Memory::Pageable, &tensor.shape())?;
            let (view, dtype) =
                (values.view_mut().raw, data_type_named("float32").expect("it is a known type"));
            let room = Tensor::at(view.place.address, view.layout, Home::Host, dtype);
            // SAFETY: the caller keeps the array, and the room is ours.
            unsafe {
                self.copy_operands(plain.pair([tensor, &room])?.each_ref(), Options::default())
                    .and_then(|_| Values::read(&view))
            }
        };
        Operands { factors: call.factors.map(|tensor| tensor.map(read)), ..plain }
    }

    /// # Safety
    /// As [`copy_tensors`](Self::copy_tensors).
    unsafe fn batch_of(&self, copies: &[[&Tensor; 2]], operands: &Operands) -> Result<Batch<'static>> {
        let mut batch = self.batch();
        for (number, &copy) in copies.iter().enumerate() {
            // SAFETY: the caller keeps the arrays until the copies have ended.
            let pushed = unsafe { operands.pair(copy).and_then(|pair| batch.push_operands(pair.each_ref())) };
            pushed.map_err(|error| error.within(format_args!("copy {number}")))?;
        }
        Ok(batch)
    }

    /// The device's steps for some copies, or `None` if there is nothing to move.
    ///
    /// # Safety
    /// As [`copy_tensors`](Self::copy_tensors).
    unsafe fn program(
        &self,
        copies: &[[&Tensor; 2]],
        operands: &Operands,
        options: Options,
    ) -> Result<Option<(Program, Label)>> {
        let planner = Planner {
            in_stream: true,
            queued: true,
            ..Planner::new(self.profile(), Options { capturable: true, ..options })
        };
        let build = |steps: &mut dyn FnMut(&mut Builder) -> Result<Label>| {
            let mut scratch = Scratch::default();
            let mut builder = self.resources().builder(&mut scratch);
            steps(&mut builder).map(|label| Some((builder.program, label)))
        };
        // SAFETY: the caller keeps the arrays until the copies have ended.
        unsafe {
            let &[copy] = copies else {
                let batch = self.batch_of(copies, operands)?;
                return or_frugally(&planner, |planner| {
                    build(&mut |builder| {
                        batch
                            .plan(self, planner)
                            .and_then(|(plan, label)| batch.lower(builder, plan).map(|()| label))
                    })
                });
            };
            let pair: [Operand; 2] = operands.pair(copy)?;
            let Some(request) = &self.describe(pair.each_ref())? else { return Ok(None) };
            or_frugally(&planner, |planner| {
                let mut plan = Plan::EMPTY;
                self.plan_now(&mut plan, planner, request)?;
                build(&mut |builder| {
                    lower(builder, request, &mut plan, true)
                        .map(|()| Label::copy(&request.transfer, plan.route))
                })
            })
        }
    }

    /// Leaves a program on the first stream, in order with the others too, and has it kept until it has ended.
    ///
    /// # Safety
    /// It has only device steps, and with `kept` it keeps all that they name.
    unsafe fn send_off(
        &self,
        streams: &[Arc<dyn Stream>],
        is_capturing: bool,
        streams_last: bool,
        (program, label): (Program, Label),
        kept: Box<dyn Send>,
    ) -> Result<()> {
        let (stream, others) = streams.split_first().expect("there is a stream");
        let steps = &program.steps;
        if is_capturing {
            // The graph gets the departure first, so that it never has steps without their memory.
            let ops = Vec::from_iter(steps.iter().filter_map(Instruction::op).cloned());
            stream.give_to_graph(Box::new(Departure::new(program, label, kept)))?;
            // SAFETY: the graph keeps what the steps name.
            return ops
                .iter()
                .try_for_each(|op| unsafe { stream.submit(op) })
                .map_err(|error| error.within(label));
        }
        stream.check_context()?;
        others.iter().try_for_each(|other| stream.follow(&other.record()?))?;
        let mut lane = self.resources().lanes.on(stream.clone());
        // SAFETY: the departure is kept until the steps have ended, even if one is refused.
        let submitted =
            steps.iter().filter_map(Instruction::op).try_for_each(|op| unsafe { lane.submit(op) });
        self.engine().departures.keep(stream, streams_last, Departure::new(program, label, kept));
        submitted
            .and_then(|()| others.iter().try_for_each(|other| other.follow(&stream.record()?)))
            .map_err(|error| error.within(label))
    }

    /// # Safety
    /// As [`copy_tensors`](Self::copy_tensors).
    unsafe fn copy_and_wait(&self, copies: &[[&Tensor; 2]], call: &Call, streams: &Streams) -> Result<()> {
        streams.iter().try_for_each(|stream| stream.check_context().and_then(|()| stream.wait()))?;
        // SAFETY: the caller keeps the arrays, whose earlier work has ended, and the copies end before this returns.
        unsafe {
            let operands = self.operands(call, true);
            match *copies {
                [copy] => self.copy_operands(operands.pair(copy)?.each_ref(), call.options),
                _ => self.copy_batch(&self.batch_of(copies, &operands)?, call.options),
            }
            .map(drop)
        }
    }

    /// # Safety
    /// As [`copy_tensors`](Self::copy_tensors).
    unsafe fn copy_in_order(
        &self,
        copies: &[[&Tensor; 2]],
        call: &Call,
        keep: &mut dyn FnMut() -> Box<dyn Send>,
    ) -> Result<()> {
        // SAFETY: the caller keeps the streams for the call.
        let borrow = |&handle| unsafe { self.resources().backend.borrow_stream(RawStream(handle)) };
        let streams: Streams = call.streams.iter().map(borrow).collect::<Result<_>>()?;
        // The default stream only counts as capturing because another one does, so that one comes first.
        let capturing =
            (0..streams.len()).filter(|&at| streams[at].is_capturing()).max_by_key(|&at| call.streams[at]);
        let plain = Operands::plain(self, false, call.skips_negative);
        let small = match *copies {
            [copy @ [src, dst]]
                if are_same(src.dtype, dst.dtype) && call.factors.iter().all(Option::is_none) =>
            {
                self.small_copy([&src.layout, &dst.layout], |end| plain.plain_place(copy[end]), &call.options)
            }
            _ => None,
        };
        if let (Some((program, label)), [stream], None, false) =
            (&small, &streams[..], capturing, call.non_blocking)
        {
            // On the caller's stream, one wait serves for its earlier work and for the copy.
            stream.check_context()?;
            // SAFETY: the caller keeps the arrays until the wait has ended.
            let submitted = program
                .steps
                .iter()
                .filter_map(Instruction::op)
                .try_for_each(|op| unsafe { stream.submit(op) });
            return submitted.and(stream.wait()).map_err(|error| error.within(*label));
        }
        // Earlier work on the streams may still be writing those that are not in pageable memory.
        let factors_are_ready = call.factors.iter().flatten().all(|factors| plain.is_pageable(factors));
        if (call.non_blocking || capturing.is_some()) && !streams.is_empty() && factors_are_ready {
            // SAFETY: the caller keeps the arrays until `keep`'s result is dropped.
            let planned = || unsafe { self.program(copies, &self.operands(call, false), call.options) };
            match if small.is_some() { Ok(small) } else { planned() } {
                Ok(None) => return Ok(()),
                Ok(Some(work)) => {
                    // A graph cannot wait for another stream's work, nor that for the graph's.
                    let streams = capturing.map_or(&streams[..], |at| &streams[at..=at]);
                    // SAFETY: the program has only device steps, and `keep`'s result keeps what they name.
                    return unsafe {
                        self.send_off(streams, capturing.is_some(), call.streams_last, work, keep())
                    };
                }
                // The route that was asked for, or every route, needs CPU threads.
                Err(Error::Route { reason: Refusal::NotCapturable, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        // SAFETY: the caller's promise is the same.
        capturing
            .map_or_else(|| unsafe { self.copy_and_wait(copies, call, &streams) }, |_| Err(Error::NeedsHost))
    }

    /// Makes independent copies, each from its first array to its second, converting where their types differ.
    ///
    /// If a stream is capturing a graph, the copies go into that graph, and the call does not wait. Whenever it does
    /// not wait, it calls `keep`, and drops the result on another thread once the copies have ended, or the graph
    /// is gone. [`wait_for_tensors`](Self::wait_for_tensors) then reports their failure.
    ///
    /// # Errors
    /// As [`copy_batch`](Self::copy_batch); [`Error::DataType`] for a conversion that does not exist; and
    /// [`Error::NeedsHost`] for a copy that a graph cannot hold.
    ///
    /// # Safety
    /// The streams outlive the call, and with [`Call::streams_last`] any result of `keep`. The arrays' memory lives, pinned if it is now, until the call has returned and
    /// any result of `keep` is dropped. The destinations are writable, and nothing conflicts with the copies.
    pub unsafe fn copy_tensors<K: Send + 'static>(
        &self,
        copies: &[[&Tensor; 2]],
        call: &Call,
        keep: impl FnOnce() -> K,
    ) -> Result<()> {
        let (mut keep, mut result) = (Some(keep), Ok(()));
        self.resources().process.check()?;
        let mut keep = || Box::new(keep.take().map(|keep| keep())) as _;
        // SAFETY: the caller's promise is the same.
        let mut copy = || result = unsafe { self.copy_in_order(copies, call, &mut keep) };
        self.resources().backend.stay(&mut copy);
        result
    }

    /// Drops `kept` on another thread once the work that is now on some `CUstream`s has ended. If one is capturing a
    /// graph, that is once the graph is gone too.
    ///
    /// # Safety
    /// The streams outlive the call.
    pub unsafe fn drop_after(&self, streams: &[usize], kept: impl Send + Sync + 'static) {
        let kept = Arc::new(kept);
        let streams = if self.resources().process.is_inherited() { &[] } else { streams };
        for &handle in streams {
            let (work, kept) = ((Program::default(), Label::LAUNCH), Box::new(kept.clone()));
            // SAFETY: the caller keeps the stream for the call, and the program has no steps.
            let _ = unsafe {
                let stream = self.resources().backend.borrow_stream(RawStream(handle));
                stream.and_then(|stream| {
                    self.send_off(std::slice::from_ref(&stream), stream.is_capturing(), false, work, kept)
                })
            };
        }
    }

    /// Waits for the copies that [`copy_tensors`](Self::copy_tensors) did not wait for, and drops what they kept.
    ///
    /// # Errors
    /// The first failure since the last such wait, such as a bad index in device memory; or as
    /// [`wait_for_copies`](Self::wait_for_copies).
    pub fn wait_for_tensors(&self) -> Result<()> {
        self.wait_for_copies().and_then(|()| self.engine().departures.take_failure())
    }

    /// The same, but leaves their failure to be reported later.
    ///
    /// # Errors
    /// [`Error::Stream`] if a stream that such a copy is on has begun to capture a graph; or in a forked child.
    pub fn wait_for_copies(&self) -> Result<()> {
        self.resources().process.check().and_then(|()| self.engine().departures.wait())
    }

    /// Says how a blocking [`copy_tensors`](Self::copy_tensors) would make one copy.
    ///
    /// # Errors
    /// The refusals of that.
    ///
    /// # Safety
    /// The arrays are alive for the call.
    pub unsafe fn explain_tensors(&self, copy: [&Tensor; 2], call: &Call) -> Result<Explanation> {
        self.resources().process.check()?;
        // SAFETY: the caller keeps the arrays.
        unsafe { self.explain_operands(self.operands(call, true).pair(copy)?.each_ref(), call.options) }
    }

    /// Pins the memory of a plain host array, from its lowest byte to its highest.
    ///
    /// # Errors
    /// As [`register_vec`](Self::register_vec); or [`Error::Tensor`] for any other kind of array.
    ///
    /// # Safety
    /// The memory outlives the result, and no copy uses it when that is dropped.
    pub unsafe fn register_tensor(&self, tensor: &Tensor) -> Result<Registered> {
        self.resources().process.check()?;
        if !matches!(tensor.home, Home::Host) || tensor.stack_axis.is_some() || tensor.picking.is_some() {
            return Err(Error::Tensor {
                cause: "only a plain array in host memory can be registered".into(),
            });
        }
        let (reach, backend) = (tensor.layout.reach(), &self.resources().backend);
        // SAFETY: the caller keeps the memory, which others may use meanwhile.
        let registration = unsafe {
            Registration::new(backend, tensor.starts[0] + reach.start, reach.len(), Tenure::SharedReadOnly)
        };
        registration.map(|_registration| Registered { _registration })
    }
}
