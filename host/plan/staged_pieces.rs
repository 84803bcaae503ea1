//! Stages a batch's pageable pieces together, so that all threads pack them while the link is busy.

use super::cost;
use super::dma::DmaShape;
use super::lessons::Means;
use super::planner::Planner;
use super::staging::Staging;
use crate::base::terms::{Memory, Route};
use crate::layout::request::Request;
use crate::layout::side::{End, Side};
use crate::layout::transfer::Transfer;

/// Pieces that cross the link in one direction, and share the ring's slots.
pub struct StagedPieces {
    pub transfers: Vec<Transfer>,
    pub staging: Staging,
}

/// A piece in the order in which it would be staged with others, and the driver's calls for its device side. The
/// threads do all its rearranging and converting, so that those are few and long. But a file is read in
/// its own order.
fn as_staged(Request { transfer, .. }: &Request, host: End, planner: &Planner) -> Option<(Transfer, usize)> {
    let is_pageable = transfer.host_end() == Some(host) && transfer.touches(Memory::Pageable);
    let mut transfer = (is_pageable && !transfer.has_unchecked_picks()).then(|| transfer.clone())?;
    transfer.convert_at(host);
    transfer.simplify(if transfer.reads_a_file() { host } else { host.other() });
    let link = transfer.leg(host.other(), Side::temporary(Memory::Pinned));
    (link.axes.is_empty() || link.run_bytes() >= planner.profile.tuning.long_run_bytes)
        .then(|| (transfer, link.runs()))
}

impl StagedPieces {
    /// The pieces that are staged together, for each direction in which that pays; and the others.
    pub fn split<'a>(pieces: &'a [Request], planner: &Planner) -> (Vec<Self>, Vec<&'a Request>) {
        let &Planner { profile, options, in_stream, frugal, .. } = planner;
        let may_stage = matches!(options.route, Route::Auto | Route::Staged)
            && !(in_stream || frugal || options.capturable);
        let (mut staged, mut is_taken) = (Vec::new(), vec![false; pieces.len()]);
        for host in End::BOTH.into_iter().filter(|_| may_stage) {
            let (mut numbers, mut transfers, mut calls, mut by_driver_us) = (Vec::new(), Vec::new(), 0, 0.0);
            for (number, piece) in pieces.iter().enumerate() {
                let Some((transfer, runs)) = as_staged(piece, host, planner) else { continue };
                let shape = DmaShape::fit(&piece.transfer, profile).ok().filter(|_| !piece.partly_registered);
                by_driver_us +=
                    shape.map_or(f64::INFINITY, |shape| cost::by_dma(&piece.transfer, &shape, profile));
                calls += runs;
                numbers.push(number);
                transfers.push(transfer);
            }
            let Some(staging) =
                (transfers.len() > 1).then(|| Staging::together(&transfers, calls, host, profile))
            else {
                continue;
            };
            let score = staging.price(profile) * options.goal.handicap(Means::StagedByDma, &profile.tuning);
            if options.route == Route::Staged || score < by_driver_us {
                numbers.into_iter().for_each(|number| is_taken[number] = true);
                staged.push(Self { transfers, staging });
            }
        }
        (
            staged,
            pieces
                .iter()
                .zip(is_taken)
                .filter_map(|(piece, is_taken)| (!is_taken).then_some(piece))
                .collect(),
        )
    }
}
