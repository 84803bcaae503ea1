//! Says what `auto` would do, and why.

use super::leg::Plan;
use super::lessons::Slowdowns;
use super::options::Options;
use super::planner::Planner;
use super::profile::Profile;
use crate::base::error::{Error, Result};
use crate::base::terms::{Memory, Refusal, Route};
use crate::layout::array::Layout;
use crate::layout::conversion::{Conversion, Scaling};
use crate::layout::picks::{List, Pick};
use crate::layout::request::Request;
use crate::layout::side::{End, Side};
use crate::layout::transfer::Transfer;
use cuferry_gpu::convert::Dtype;
use cuferry_gpu::picks::{Address, IndexType};
use std::fmt;

/// A plan with more legs repeats these, part by part.
const MOST_LEGS_SHOWN: usize = 4;

/// One end of a copy that exists only on paper.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    /// The kind of memory.
    pub memory: Memory,
    /// Where the elements are in it.
    pub layout: Layout,
    /// How many rows of axis 0 an index list picks, if one does.
    pub picked: Option<usize>,
    /// Whether that is an [`IndexList`](crate::IndexList), whose rows a kernel visits in order.
    pub sorted: bool,
    /// Whether it is instead in device memory, so that nothing is known of it until the copy runs.
    pub unchecked: bool,
    /// The elements' type. If both ends have one, and they differ, the copy converts.
    pub dtype: Option<Dtype>,
}

impl Outline {
    /// A whole view.
    pub fn new(memory: Memory, layout: Layout) -> Self {
        Self { memory, layout, picked: None, sorted: false, unchecked: false, dtype: None }
    }
}

/// One route's prediction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The route.
    pub route: Route,
    /// Microseconds from the call until the data is visible, or why the route cannot apply.
    pub micros: Result<f64, Refusal>,
}

/// How a copy simplifies, what each route is predicted to take, and which is chosen.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The simplified copy, in words.
    pub copy: String,
    /// Bytes to move.
    pub bytes: usize,
    /// Every route but `Auto`; none if there is nothing to move.
    pub estimates: Vec<Estimate>,
    /// What `Auto` has learnt from copies like this one: the routes that have lately been slower than
    /// predicted, and how many times as long they took. It is empty while all is as predicted.
    pub learnt: Vec<(Route, f64)>,
    /// The route that a copy with the same options takes.
    pub choice: Route,
    /// The first legs of that route's plan, in words.
    pub legs: Vec<String>,
    /// Why it is chosen, in words.
    pub reason: String,
}

impl Explanation {
    /// `seen` are the slowdowns that have been learnt. The planner has them too, but for a route on trial.
    pub(crate) fn new(request: Option<&Request>, planner: &Planner, seen: Slowdowns) -> Result<Self> {
        let options = &planner.options;
        let Some(request) = request else {
            let (copy, reason) = ("0 bytes".into(), "there is nothing to move".into());
            return Ok(Self {
                copy,
                bytes: 0,
                estimates: Vec::new(),
                learnt: Vec::new(),
                choice: options.route,
                legs: Vec::new(),
                reason,
            });
        };
        let plan = planner.choose(request)?;
        let (choice, expected) = (plan.route, |plan: &Plan| plan.micros * planner.slowdowns.of(plan.means()));
        let (micros, mut estimates, mut learnt, mut rivals) =
            (expected(&plan), Vec::new(), Vec::new(), Vec::new());
        for &route in &Route::ALL[1..] {
            let mut other = Plan::EMPTY;
            let made = planner.by_route(&mut other, request, route);
            estimates.push(Estimate { route, micros: made.map(|()| other.micros) });
            let slowdown = seen.of(other.means());
            learnt.extend((made.is_ok() && slowdown > 1.0).then_some((route, slowdown)));
            let is_rival = made.is_ok() && ![choice, Route::Resident].contains(&route);
            rivals.extend(is_rival.then(|| (route, expected(&other))));
        }
        let mut legs: Vec<_> = plan.legs.iter().take(MOST_LEGS_SHOWN).map(ToString::to_string).collect();
        legs.splice(
            ..0,
            plan.sort.iter().map(|sort| format!("{} indices sorted on the device", sort.pick.list.len)),
        );
        legs.extend(
            (MOST_LEGS_SHOWN < plan.legs.len())
                .then(|| format!("{} more", plan.legs.len() - MOST_LEGS_SHOWN)),
        );
        let reason: String = match rivals.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
            _ if options.route != Route::Auto => "it was asked for".into(),
            _ if seen.of(plan.means()) > planner.slowdowns.of(plan.means()) => {
                "it is due for another trial".into()
            }
            None => "no other route applies".into(),
            Some((route, time)) if time >= micros => {
                format!("it is predicted to be {:.2} times as fast as `{route}`", time / micros)
            }
            Some((route, time)) => format!(
                "it disturbs other work less, and `{route}` would be only {:.2} times as fast",
                micros / time
            ),
        };
        let overlap = if request.overlaps { ", through a temporary because the sides overlap" } else { "" };
        let asleep = if planner.unhelped { ", while the helper threads are asleep" } else { "" };
        let reason = reason + asleep;
        Ok(Self {
            copy: format!("{}{overlap}", request.transfer),
            bytes: request.transfer.bytes(),
            estimates,
            learnt,
            choice,
            legs,
            reason,
        })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.copy)?;
        for Estimate { route, micros } in &self.estimates {
            let mark = if *route == self.choice { '*' } else { ' ' };
            match micros {
                Ok(micros) => writeln!(
                    f,
                    "{mark} {route:<9}{micros:>11.1} us{:>9.2} GB/s",
                    self.bytes as f64 / micros / 1e3
                )?,
                Err(reason) => writeln!(f, "{mark} {route:<9}  does not apply: {reason}")?,
            }
        }
        for (route, slowdown) in &self.learnt {
            writeln!(f, "learnt: `{route}` has lately taken {slowdown:.2} times as long as predicted")?;
        }
        self.legs.iter().try_for_each(|leg| writeln!(f, "leg: {leg}"))?;
        write!(f, "choice: `{}`, because {}", self.choice, self.reason)
    }
}

impl Profile {
    /// Explains a copy with no device and no memory. With `in_place`, both ends are in one allocation.
    ///
    /// ```
    /// use cuferry::{Layout, Memory, Outline, Profile, Route};
    ///
    /// let face = Layout::dense(&[512, 512, 512], 4)?.index(2, 1)?;
    /// let src = Outline::new(Memory::Device, face);
    /// let dst = Outline::new(Memory::Pinned, Layout::dense(&[512, 512], 4)?);
    /// assert_eq!(Profile::default().explain(src, dst, false, Route::Auto)?.choice, Route::Kernel);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// The refusals of [`Ferry::copy_with`](crate::Ferry::copy_with) that need no memory to find.
    pub fn explain(
        &self,
        src: Outline,
        dst: Outline,
        in_place: bool,
        options: impl Into<Options>,
    ) -> Result<Explanation> {
        let (outlines, mut picks) = ([src, dst], Vec::new());
        let mut layout = |end: End| -> Result<_> {
            let Outline { layout, picked: Some(len), sorted, unchecked, .. } = outlines[end] else {
                return Ok(outlines[end].layout);
            };
            // No plan on paper is lowered, so any address will do.
            let list =
                List { host: Some(Address::MIN), checked: !unchecked, ..List::nowhere(IndexType::U32, len) };
            let pick = Pick::new(list, end, 0, (layout.extent(0)?, layout.strides()[0]));
            picks.push(Pick { sorted: (sorted && !unchecked).then_some([Address::MIN; 2]), ..pick });
            layout.replace_axes(0, 1, len)
        };
        let layouts = [layout(End::Src)?, layout(End::Dst)?];
        let conversion = src.dtype.zip(dst.dtype).filter(|(from, to)| from != to);
        let sizes = conversion.map_or([src.layout.elem(); 2], |(from, to)| [from.size(), to.size()]);
        Error::limit("the source's element size", src.layout.elem(), sizes[0], sizes[0])?;
        Error::limit("the destination's element size", dst.layout.elem(), sizes[1], sizes[1])?;
        let conversion =
            conversion.map(|types| Conversion::new(types.into(), Scaling::None).map(Box::new)).transpose()?;
        let sides = outlines.map(|outline| Side::new(outline.memory, outline.layout.offset(), 0));
        let transfer = Transfer::between(sides, layouts.each_ref())?.map(|plain| Transfer {
            picks,
            conversion,
            ..plain
        });
        let request = transfer.map(|transfer| Request::new(transfer, &dst.layout, in_place)).transpose()?;
        Explanation::new(request.as_ref(), &Planner::new(self, options.into()), Slowdowns::NONE)
    }
}
