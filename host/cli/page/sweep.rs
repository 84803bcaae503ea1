//! One series of cases along a size or a run length, and which route leads where.

use super::units::{number, size};
use cuferry::Route;
use cuferry::harness::{Report, Row};
use std::collections::BTreeMap;

/// A route takes the lead when it is this many times as fast as the leader. Less is noise.
pub const CLEAR_LEAD: f64 = 1.05;
/// From this size, a copy's fixed cost is a few percent of its time over the link.
const LARGE: usize = 16 << 20;

/// The timed rows of a series, by their place in it.
pub struct Sweep<'a>(BTreeMap<usize, &'a Row>);

/// A stretch over which one route is the fastest, or close to it.
pub struct Advantage {
    /// The leader.
    pub route: Route,
    /// The first place.
    pub from: usize,
    /// The last place.
    pub to: usize,
    /// The most times as fast as DMA that it gets, and where.
    best: Option<(f64, usize)>,
}

fn fastest(row: &Row) -> Option<(Route, f64)> {
    let winner = row.winner()?;
    winner.route.parse().ok().zip(winner.median_us)
}

impl<'a> Sweep<'a> {
    /// The rows of `series` that have a place, a size and a time.
    pub fn new(report: &'a Report, series: &str) -> Self {
        let place = |row: &'a Row| {
            let point = row.point.as_ref().filter(|point| point.series == series && point.x > 0)?;
            let timed = Route::ALL.iter().any(|route| row.micros(route.name()).is_some());
            (timed && row.bytes > 0).then_some((point.x, row))
        };
        Self(report.cases.iter().filter_map(place).collect())
    }

    /// The part up to `x`.
    pub fn up_to(&self, x: usize) -> Self {
        Self(self.0.range(..=x).map(|(&x, &row)| (x, row)).collect())
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `row` is one of its rows.
    pub fn holds(&self, row: &Row) -> bool {
        let held = row.point.as_ref().and_then(|point| self.0.get(&point.x));
        held.is_some_and(|&held| std::ptr::eq(held, row))
    }

    /// Each timed route's points, with `y` applied to a row and its time.
    pub fn curves(&self, y: fn(&Row, f64) -> f64) -> Vec<(Route, Vec<(f64, f64)>)> {
        let curve = |route: Route| {
            let point = |(&x, &row): (&usize, &&Row)| Some((x as f64, y(row, row.micros(route.name())?)));
            (route, self.0.iter().filter_map(point).collect::<Vec<_>>())
        };
        Route::ALL.into_iter().map(curve).filter(|(_, points)| !points.is_empty()).collect()
    }

    /// The best rate of any large copy, in GB/s.
    pub fn limit(&self) -> Option<f64> {
        let rates = |(_, &row): (_, &&'a Row)| row.routes.iter().filter_map(|o| Some(row.rate(o.median_us?)));
        self.0.range(LARGE..).flat_map(rates).reduce(f64::max)
    }

    /// The leaders in order. A crossover lies between each and the next.
    pub fn leads(&self) -> Vec<Advantage> {
        let mut leads = Vec::<Advantage>::new();
        for (&x, row) in &self.0 {
            let Some((route, least)) = fastest(row) else { continue };
            let close =
                |lead: &mut Advantage| row.micros(lead.route.name()).is_some_and(|t| t < least * CLEAR_LEAD);
            let mut lead = leads.pop_if(close).unwrap_or(Advantage { route, from: x, to: x, best: None });
            let gain = row.baseline().zip(row.micros(lead.route.name())).map(|(dma, own)| (dma / own, x));
            lead.best = lead.best.into_iter().chain(gain).max_by(|a, b| a.0.total_cmp(&b.0));
            leads.push(Advantage { to: x, ..lead });
        }
        leads
    }
}

/// Who leads where, and where the lead changes.
pub fn in_words(leads: &[Advantage]) -> String {
    let sentence = |(place, lead): (usize, &Advantage)| {
        let (route, [from, to]) = (lead.route, [lead.from, lead.to].map(|x| size(x as f64)));
        let span = if from == to { format!("at {from}") } else { format!("from {from} to {to}") };
        let gain = lead.best.filter(|best| best.0 >= CLEAR_LEAD).map_or(String::new(), |(gain, x)| {
            let place = if from == to { String::new() } else { format!(" at {}", size(x as f64)) };
            format!(" ({} times as fast as dma{place})", number(gain))
        });
        match leads[..place].last() {
            None if leads.len() == 1 => format!("No crossover: {route} leads {span}{gain}."),
            None => format!("At first {route} leads, {span}{gain}."),
            Some(last) => {
                format!("Crossover {place}: {route} takes over from {} and leads {span}{gain}.", last.route)
            }
        }
    };
    leads.iter().enumerate().map(sentence).collect::<Vec<_>>().join(" ")
}
