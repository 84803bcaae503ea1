//! The arrays of a stack, without their type and lifetime.

use super::place::Place;
use super::untyped::{Loan, UntypedView};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::layout::conflicts::{Arrays, Claim, find_conflict};
use crate::layout::overlap::{self, Runs};
use crate::layout::picks::List;

/// The most arrays in a stack.
pub const MOST_ARRAYS: usize = 1 << 24;

/// Arrays that differ only in where they start.
pub struct Members {
    /// The layout of each, from its lowest byte.
    layout: Layout,
    /// The place of each one's lowest byte, and its loan.
    each: Vec<(Place, Loan)>,
    /// The same addresses, counted in `unit`s from the lowest.
    starts: Vec<i64>,
    highest_start: usize,
    /// The largest power of two that divides the distances between them.
    pub unit: usize,
    /// The loans of those that are shared views, each with an address for an error to name.
    pub loans: Vec<(Loan, usize)>,
    /// Two that share a byte, if there are such among shared views. No others can be written.
    pub overlap: Option<[usize; 2]>,
    /// What all of them count as, at the lowest address.
    place: Place,
}

/// Refuses array number `array` unless it is laid out like the first.
pub fn check_layouts_alike([expected, found]: [&Layout; 2], array: usize) -> Result<()> {
    if expected.shape() != found.shape() {
        return Err(Error::StackShape {
            array,
            expected: expected.shape().to_vec(),
            found: found.shape().to_vec(),
        });
    }
    if !found.is_empty() && expected.axes().zip(found.axes()).any(|(a, b)| a != b && a.0 > 1) {
        let [expected, found] = [expected, found].map(|layout| layout.strides().to_vec());
        return Err(Error::StackStrides { array, expected, found });
    }
    Ok(())
}

/// The same, and unless it is where the first is.
fn check_alike(first: &UntypedView, view: &UntypedView, array: usize) -> Result<()> {
    check_layouts_alike([&first.layout, &view.layout], array)?;
    let [expected, found] = [first.place, view.place];
    let is_foreign = found.needs_its_context() && found.context != expected.context;
    if expected.memory.is_host() != found.memory.is_host()
        || (expected.file, expected.compressed) != (found.file, found.compressed)
    {
        return Err(Error::StackMemory { array, expected: expected.name(), found: found.name() });
    }
    if is_foreign { Err(Error::ForeignMemory { address: view.address() }) } else { found.check_process() }
}

/// What several places count as together. Host memory that is not all mapped alike counts as pageable.
fn common_place(places: impl Iterator<Item = Place>) -> Place {
    let join = |all: Place, next: Place| {
        let address = all.address.min(next.address);
        match (all.shift, all.context) == (next.shift, next.context) {
            true if next.memory == Memory::Pinned => next.at(address),
            true => all.at(address),
            false => Place::pageable(address),
        }
    };
    places.reduce(join).expect("a stack has an array")
}

impl Members {
    pub fn new(mut views: impl Iterator<Item = UntypedView>) -> Result<Self> {
        let count = |found| Error::limit("the number of arrays in a stack", found, 1, MOST_ARRAYS);
        let Some(first) = views.next() else { return Err(count(0).expect_err("there are none")) };
        let mut each = Vec::with_capacity(1 + views.size_hint().0.min(MOST_ARRAYS));
        for (array, view) in [first].into_iter().chain(views).enumerate() {
            count(array + 1).and_then(|()| check_alike(&first, &view, array))?;
            each.push((view.place.at(view.place.address + view.layout.reach().start), view.loan));
        }
        let place = common_place(each.iter().map(|member| member.0));
        let distances = each.iter().map(|member| member.0.address - place.address);
        // Allocations are aligned to no more than this.
        let shift = distances.clone().fold(1 << 21, |bits, distance| bits | distance).trailing_zeros();
        let starts = Vec::from_iter(distances.map(|distance| (distance >> shift) as i64));
        let shared = each.iter().filter(|member| member.1 != Loan::Borrowed);
        let mut loans = Vec::from_iter(shared.map(|(place, loan)| (*loan, place.address)));
        loans.dedup_by_key(|loan| loan.0);
        let (layout, highest_start) =
            (first.layout.rebased(), starts.iter().copied().max().unwrap_or(0) as usize);
        let mut members =
            Self { layout, each, starts, highest_start, unit: 1 << shift, loans, overlap: None, place };
        members.overlap =
            (!members.loans.is_empty() && !layout.is_empty()).then(|| members.find_overlap()).flatten();
        Ok(members)
    }

    fn find_overlap(&self) -> Option<[usize; 2]> {
        struct Alike<'a>(&'a Members, Vec<(usize, isize)>);
        impl Arrays for Alike<'_> {
            fn axes(&self, _: u32) -> &[(usize, isize)] {
                &self.1
            }

            fn conflict(&self, a: u32, b: u32) -> bool {
                let Self(Members { each, layout, .. }, axes) = self;
                let runs = |array: u32| Runs {
                    base: each[array as usize].0.address,
                    run: layout.elem(),
                    axes: axes.iter().copied(),
                };
                a != b && overlap::between(runs(a), runs(b))
            }
        }
        let (bytes, starts) = (self.layout.reach().end, self.each.iter().map(|member| member.0.address));
        let claims = starts.zip(0..).map(|(start, array)| Claim::new(start..start + bytes, true, array));
        let [a, b] = find_conflict(claims, &Alike(self, self.layout.rising_axes().collect()))?;
        Some([a.min(b) as usize, a.max(b) as usize])
    }

    /// Refuses pinned arrays in a child process, also where the stack counts as pageable.
    pub fn check_process(&self) -> Result<()> {
        let mut unmapped = self.each.iter().take_while(|_| self.place.memory == Memory::Pageable);
        unmapped.try_for_each(|member| member.0.check_process())
    }

    pub fn len(&self) -> usize {
        self.each.len()
    }

    /// The view of one of them.
    pub fn get(&self, array: usize) -> UntypedView {
        let (place, loan) = self.each[array];
        UntypedView { place, layout: self.layout, loan }
    }

    pub fn views(&self) -> impl Iterator<Item = UntypedView> {
        (0..self.len()).map(|array| self.get(array))
    }

    /// The lowest one's view, repeated for each along a new `axis`.
    pub fn repeated(&self, axis: usize) -> Result<UntypedView> {
        let loan = self.loans.first().map_or(Loan::Borrowed, |loan| loan.0);
        Ok(UntypedView { place: self.place, layout: self.layout.replace_axes(axis, 0, self.len())?, loan })
    }

    /// The list of their starts, and a bound on its entries.
    pub fn starts(&self) -> (List, usize) {
        (List::of_table(&self.starts), self.highest_start + 1)
    }
}
