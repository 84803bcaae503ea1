//! Says what `auto` would do, and why.

use super::{Options, Problem, Profile, Refusal, Route};
use crate::layout::{End, Pick, Side, Transfer};
use crate::{Error, Layout, Memory, Result};
use cuferry_gpu::picks::IndexType;
use std::fmt;

/// One end of a copy that exists only on paper.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    /// The kind of memory.
    pub memory: Memory,
    /// Where the elements are in it.
    pub layout: Layout,
    /// How many rows of axis 0 a checked index list picks, if one does.
    pub picked: Option<usize>,
    /// Whether that is an [`IndexList`](crate::IndexList), whose rows a kernel visits in order.
    pub sorted: bool,
}

impl Outline {
    /// A whole view.
    pub fn new(memory: Memory, layout: Layout) -> Self {
        Self { memory, layout, picked: None, sorted: false }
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
    /// The route that a copy with the same options takes.
    pub choice: Route,
    /// Why, in words.
    pub reason: String,
}

impl Explanation {
    pub(crate) fn new(problem: Option<&Problem>, profile: &Profile, options: &Options) -> Result<Self> {
        let Some(problem) = problem else {
            let (copy, reason) = ("0 bytes".into(), "there is nothing to move".into());
            return Ok(Self { copy, bytes: 0, estimates: Vec::new(), choice: options.route, reason });
        };
        let (choice, micros) = problem.choose(profile, options)?;
        let estimates: Vec<_> = Route::ALL[1..]
            .iter()
            .map(|&route| Estimate { route, micros: problem.predict(route, profile, options) })
            .collect();
        let rivals = estimates.iter().filter(|rival| ![choice, Route::Resident].contains(&rival.route));
        let rival = rivals
            .filter_map(|rival| Some((rival.route, rival.micros.ok()?)))
            .min_by(|a, b| a.1.total_cmp(&b.1));
        let reason = match rival {
            _ if options.route != Route::Auto => "it was asked for".into(),
            None => "no other route applies".into(),
            Some((route, time)) if time >= micros => {
                format!("it is predicted to be {:.2} times as fast as `{route}`", time / micros)
            }
            Some((route, time)) => format!(
                "it disturbs other work less, and `{route}` would be only {:.2} times as fast",
                micros / time
            ),
        };
        let overlap = if problem.overlaps { ", through a temporary because the sides overlap" } else { "" };
        Ok(Self {
            copy: format!("{}{overlap}", problem.transfer),
            bytes: problem.transfer.bytes(),
            estimates,
            choice,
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
    pub fn explain(
        &self,
        src: Outline,
        dst: Outline,
        in_place: bool,
        options: impl Into<Options>,
    ) -> Result<Explanation> {
        let elem = src.layout.elem();
        Error::limit("the destination's element size", dst.layout.elem(), elem, elem)?;
        let side = |end: End| -> Result<_> {
            let Outline { memory, layout, picked, sorted } = [src, dst][end];
            let rows = picked.map(|_| layout.extent(0)).transpose()?;
            let pick = rows.map(|rows| Pick {
                host: 0,
                device: 0,
                kind: IndexType::U32,
                rows,
                first: 0,
                checked: true,
                stored: true,
                sorted: sorted.then_some([0; 2]),
                distinct: false,
            });
            Ok(Side { pick, ..Side::new(memory, layout.offset(), 0) })
        };
        let transfer = Transfer::new(
            [side(End::Src)?, side(End::Dst)?],
            [&src.layout, &dst.layout],
            [src.picked, dst.picked],
        )?;
        Explanation::new(
            transfer.map(|transfer| Problem::new(transfer, in_place)).as_ref(),
            self,
            &options.into(),
        )
    }
}
