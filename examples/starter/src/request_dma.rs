//! A kernel that has the host start a DMA transfer for it.

use cuferry_gpu::{Deadline, DmaPort, Group, View, ViewMut, kernel};

/// The parameters of [`request_dma`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Where the bytes go.
    pub dst: ViewMut<u8, 1>,
    /// Where they come from.
    pub src: View<u8, 1>,
    /// Its first element becomes 1 if the bytes have arrived, and 0 after a failure or a timeout.
    pub done: ViewMut<u32, 1>,
    /// From `Ferry::serve_dma`.
    pub port: DmaPort,
    /// The longest wait, in nanoseconds.
    pub patience: u64,
}

kernel! {
    /// The first thread asks for a copy of as many bytes as both views have, and waits for it.
    ///
    /// # Safety
    /// The views are contiguous and apart, and the host serves the port. After a timeout the copy may still
    /// happen, so nothing else uses `dst` or writes `src` until `serve_dma` has returned.
    pub unsafe fn request_dma(params: Params) {
        let Params { dst, src, done, port, patience } = params;
        if Group::grid().rank() != 0 {
            return;
        }
        let (len, by) = (src.len().min(dst.len()), Deadline::after(patience));
        // SAFETY: both ranges lie inside their views, which no thread touches, and the port is served.
        unsafe {
            let ticket = port.request(dst.as_mut_ptr(), src.as_ptr(), len, by);
            // A real kernel would compute here, while the copy engine works.
            done.set([0], ticket.and_then(|ticket| port.wait(ticket, by)).is_ok().into());
        }
    }
}
