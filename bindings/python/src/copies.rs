//! Copies, and asking what one would do.

use crate::errors::OrRaise;
use crate::import::helpers;
use crate::process::{Kept, drop_released, ferry};
use crate::view::{View, factors};
use cuferry::dlpack::Call;
use cuferry::{Ferry, Goal, Options};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use smallvec::SmallVec;

type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// The keyword arguments that all three calls have.
struct Keywords<'a, 'py> {
    factors: [Optional<'a, 'py>; 2],
    stream: Optional<'a, 'py>,
    route: &'a str,
    goal: &'a str,
    skip_negative: bool,
    non_blocking: bool,
}

impl Keywords<'_, '_> {
    fn options(&self) -> PyResult<Options> {
        let goal = match self.goal {
            "balanced" => Goal::Balanced,
            "latency" => Goal::Latency,
            "quiet" => Goal::Quiet,
            other => {
                return Err(PyValueError::new_err(format!(
                    "`{other}` is not one of balanced, latency, quiet"
                )));
            }
        };
        Ok(Options { route: self.route.parse().map_err(PyValueError::new_err)?, goal, ..Options::default() })
    }

    /// Gives `work`, which runs without the GIL, the device for some copies and how to make them.
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        copies: &[[View; 2]],
        work: impl FnOnce(&Ferry, &Call) -> cuferry::Result<T> + Send,
    ) -> PyResult<T> {
        drop_released(py);
        if let Some(number) = copies.iter().position(|[_, dst]| dst.is_read_only) {
            let which = if copies.len() > 1 { format!(" of copy {number}") } else { String::new() };
            return Err(PyValueError::new_err(format!(
                "the destination{which} is read-only, as every JAX array is"
            )));
        }
        let [scale, shift] =
            self.factors.map(|values| values.map(|values| factors(values).map(Box::new)).transpose());
        let factors = [scale?, shift?];
        // A destination's stream comes first, since the work that follows is likely to be there.
        let views = copies
            .iter()
            .flat_map(|[src, dst]| [dst, src])
            .chain(factors.iter().flatten().map(|view| &**view));
        let (mut gpu, mut streams, mut last) = (None, SmallVec::<[usize; 2]>::new(), None);
        let mut streams_last = self.stream.is_none();
        for view in views {
            for own in view.tensor.devices() {
                let first = *gpu.get_or_insert(own);
                if own != first {
                    return Err(PyValueError::new_err(format!(
                        "one array is on GPU {first} and another on GPU {own}"
                    )));
                }
            }
            for library in view.libraries.iter().filter(|_| self.stream.is_none()) {
                if last.replace(std::ptr::from_ref(*library)) != Some(std::ptr::from_ref(*library)) {
                    let stream = library.current_stream(py, gpu.unwrap_or(0))?;
                    streams_last &= stream == 0 || library.is_torch();
                    streams.extend((!streams.contains(&stream)).then_some(stream));
                }
            }
        }
        if let Some(stream) = self.stream {
            let (handle, its_gpu): (Option<usize>, u32) =
                helpers(py)?.call_method1("stream_handle", (stream,))?.extract()?;
            streams.extend(handle);
            gpu = gpu.or(handle.map(|_| its_gpu));
        }
        let call = Call {
            streams: &streams,
            streams_last,
            non_blocking: self.non_blocking,
            options: self.options()?,
            skips_negative: self.skip_negative,
            factors: factors.each_ref().map(|view| view.as_ref().map(|view| &view.tensor)),
        };
        let ferry = ferry(py, gpu)?;
        py.detach(|| work(ferry, &call)).or_raise()
    }

    fn copy(&self, py: Python<'_>, copies: &[[View; 2]]) -> PyResult<()> {
        self.run(py, copies, |ferry, call| {
            let tensors =
                SmallVec::<[_; 1]>::from_iter(copies.iter().map(|[src, dst]| [&src.tensor, &dst.tensor]));
            let holds = copies.as_flattened().iter().flat_map(|view| &view.holds).cloned();
            // SAFETY: the views keep the arrays for the call, and their holds after it. No destination is read-only,
            // and the streams are their libraries' current ones or the caller's. PyTorch never destroys its own.
            unsafe { ferry.copy_tensors(&tensors, call, || Kept(holds.collect())) }
        })
    }
}

/// Copies `src` to `dst`, which has the same shape, and converts if their dtypes differ. They may overlap.
///
/// Each is an array with DLPack, a view, or a list of arrays, which counts as their stack. The copy is ordered on
/// the current stream of its device array's library, or on `stream`. With `non_blocking` it returns once the copy
/// is on that stream, and keeps the arrays alive until it has ended; it still waits for pageable memory.
///
/// `scale` and `shift` broadcast against `dst`. With `skip_negative`, a negative entry of an index array leaves its
/// position out. `route` is auto, dma, kernel, pack, staged, resident or cpu; `goal` is balanced, latency or quiet.
#[pyfunction]
#[pyo3(signature = (src, dst, non_blocking=false, scale=None, shift=None, stream=None, *, route="auto", goal="balanced", skip_negative=false))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn copy<'py>(
    src: &Bound<'py, PyAny>,
    dst: &Bound<'py, PyAny>,
    non_blocking: bool,
    scale: Optional<'_, 'py>,
    shift: Optional<'_, 'py>,
    stream: Optional<'_, 'py>,
    route: &str,
    goal: &str,
    skip_negative: bool,
) -> PyResult<()> {
    let keywords = Keywords { factors: [scale, shift], stream, route, goal, skip_negative, non_blocking };
    keywords.copy(src.py(), &[[View::new(src)?, View::new(dst)?]])
}

/// Makes independent copies, each a pair of a source and a destination, as one batch. The keywords are `copy`'s.
#[pyfunction]
#[pyo3(signature = (pairs, non_blocking=false, scale=None, shift=None, stream=None, *, route="auto", goal="balanced", skip_negative=false))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn copy_many<'py>(
    pairs: &Bound<'py, PyAny>,
    non_blocking: bool,
    scale: Optional<'_, 'py>,
    shift: Optional<'_, 'py>,
    stream: Optional<'_, 'py>,
    route: &str,
    goal: &str,
    skip_negative: bool,
) -> PyResult<()> {
    let mut copies = Vec::with_capacity(pairs.len().unwrap_or(0).min(1 << 16));
    for pair in pairs.try_iter()? {
        let [src, dst]: [Bound<'_, PyAny>; 2] = pair?.extract()?;
        copies.push([View::new(&src)?, View::new(&dst)?]);
    }
    Keywords { factors: [scale, shift], stream, route, goal, skip_negative, non_blocking }
        .copy(pairs.py(), &copies)
}

/// Says how `copy` would move `src` to `dst`, and what each route is predicted to take. It copies nothing.
#[pyfunction]
#[pyo3(signature = (src, dst, scale=None, shift=None, *, route="auto", goal="balanced", skip_negative=false))]
pub fn explain<'py>(
    src: &Bound<'py, PyAny>,
    dst: &Bound<'py, PyAny>,
    scale: Optional<'_, 'py>,
    shift: Optional<'_, 'py>,
    route: &str,
    goal: &str,
    skip_negative: bool,
) -> PyResult<String> {
    let keywords =
        Keywords { factors: [scale, shift], stream: None, route, goal, skip_negative, non_blocking: false };
    let copies = [[View::new(src)?, View::new(dst)?]];
    let tensors = copies[0].each_ref().map(|view| &view.tensor);
    keywords.run(src.py(), &copies, |ferry, call| {
        // SAFETY: the views keep the arrays for the call.
        Ok(unsafe { ferry.explain_tensors(tensors, call) }?.to_string())
    })
}
