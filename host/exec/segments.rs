//! Cuts staged transfers into the segments that each fill one slot of the ring.

use crate::layout::chunks::Chunks;
use crate::layout::transfer::Transfer;
use std::borrow::Cow;

/// Part of a transfer, and where it starts in its slot.
pub type Piece = (Transfer, usize);

pub enum Segments<'a> {
    /// Those of one transfer, which are worked out as they are needed.
    Cut(Chunks<'a>),
    /// Those of many, which share slots.
    Packed(Vec<Vec<Piece>>),
}

impl<'a> Segments<'a> {
    /// Segments of at most `most` bytes.
    pub fn new(transfers: &'a [Transfer], most: usize) -> Self {
        if let [transfer] = transfers {
            return Self::Cut(Chunks::new(transfer, most));
        }
        let (mut segments, mut filled) = (Vec::<Vec<Piece>>::new(), most);
        for transfer in transfers {
            for piece in Chunks::new(transfer, most).iter() {
                if filled + piece.bytes() > most {
                    segments.push(Vec::new());
                    filled = 0;
                }
                let start = filled;
                filled += piece.bytes();
                segments.last_mut().expect("the first piece has made one").push((piece, start));
            }
        }
        Self::Packed(segments)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Cut(chunks) => chunks.len(),
            Self::Packed(segments) => segments.len(),
        }
    }

    /// A segment's pieces, which lie end to end in its slot. There is at least one.
    pub fn get(&self, number: usize) -> Cow<'_, [Piece]> {
        match self {
            Self::Cut(chunks) => vec![(chunks.get(number), 0)].into(),
            Self::Packed(segments) => segments[number][..].into(),
        }
    }
}
