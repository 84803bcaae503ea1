//! A kernel that stays running and answers messages, so that a request needs no launch.

use cuferry_gpu::{Deadline, Group, Ring, kernel};

/// The parameters of [`echo`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// From the host.
    pub requests: Ring,
    /// To the host.
    pub replies: Ring,
    /// The first word of the last message.
    pub last: u64,
    /// The longest wait for one message and room for its reply, in nanoseconds.
    pub patience: u64,
}

kernel! {
    /// The first warp sends each message back. It leaves after the last one, or when a wait times out.
    ///
    /// # Safety
    /// A block has at least 32 threads. The two rings are distinct, and no earlier kernel has used them.
    pub unsafe fn echo(params: Params) {
        let Params { requests, replies, last, patience } = params;
        if Group::warp().index() != 0 {
            return;
        }
        // Nothing travels outside the messages, so the rings need no fences.
        let (requests, mut replies) = (requests.unordered(), replies.unordered());
        for number in 0.. {
            let deadline = Deadline::after(patience);
            let Ok(message) = requests.receive_as_warp(number, deadline) else { return };
            if replies.send_as_warp(number, message, deadline).is_err() || message[0] == last {
                return;
            }
        }
    }
}
