//! The header is current, and bad arguments give a status and a message.

use cuferry::dlpack::ffi::{DLDataType, DLDevice, DLDeviceType, DLTensor};
use cuferry_c::copies::*;
use cuferry_c::device::*;
use cuferry_c::status::{Status::*, cuferry_last_error};
use std::ffi::CStr;
use std::ptr::{null, null_mut};

#[test]
fn the_header_is_what_the_source_generates() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let header =
        cbindgen::Builder::new().with_src(folder.join("src/lib.rs")).with_config(config).generate().unwrap();
    assert!(
        !header.write_to_file(folder.join("include/cuferry.h")),
        "the header was stale, and has been rewritten"
    );
}

fn array<T>(data: &mut [T], dtype: DLDataType, len: &mut i64) -> DLTensor {
    DLTensor {
        data: data.as_mut_ptr().cast(),
        device: DLDevice::CPU,
        ndim: 1,
        dtype,
        shape: len,
        ..Default::default()
    }
}

#[test]
fn calls_work_and_bad_ones_say_why() {
    let (mut table, mut out, mut rows, mut lens) = ([1u8, 2, 3], [0f32; 2], [2i32, -1], [3, 2, -4]);
    let [three, two, negative] = &mut lens;
    let (src, dst) =
        (array(&mut table, DLDataType::of::<u8>(), three), array(&mut out, DLDataType::of::<f32>(), two));
    let list = array(&mut rows, DLDataType::of::<i32>(), two);
    // SAFETY: every pointer is null or to something above, and the device is closed last.
    unsafe {
        let (mut device, mut memory, mut text) = (null_mut(), null_mut(), [1; 9]);
        assert_eq!(cuferry_open(CPU_BACK_END, &mut device), CUFERRY_OK);
        let picking = Options { src_rows: &list, ..std::mem::zeroed() };
        let elsewhere = DLDevice { device_type: DLDeviceType::ROCM, device_id: 0 };
        let copy = |src: DLTensor, options| cuferry_copy(device, &src, &dst, options);
        let refusals: [(&dyn Fn() -> _, &str); 11] = [
            (&|| cuferry_copy(null(), &src, &dst, null()), "`device` is null"),
            (&|| cuferry_copy(device, &src, null(), null()), "`dst` is null"),
            (&|| copy(src, null()), "shape [3] but"),
            (&|| copy(src, &picking), "index -1 at position 1"),
            (&|| copy(DLTensor { data: null_mut(), ..src }, null()), "3 elements cannot lie at 0x0"),
            (
                &|| copy(DLTensor { shape: std::ptr::from_ref(negative).cast_mut(), ..src }, null()),
                "extent -4",
            ),
            (&|| copy(DLTensor { ndim: 99, ..src }, null()), "99 axes"),
            (&|| copy(DLTensor { device: elsewhere, ..src }, null()), "type 10"),
            (&|| copy(list, null()), "no conversion from int32 to float32"),
            (
                &|| copy(dst, &Options { route: c"teleport".as_ptr(), ..std::mem::zeroed() }),
                "`teleport` is not",
            ),
            (&|| cuferry_free(device, src.data), "has not allocated"),
        ];
        for (call, expected) in refusals {
            let (status, message) = (call(), CStr::from_ptr(cuferry_last_error()).to_string_lossy());
            assert!(status == CUFERRY_INVALID && message.contains(expected), "{message}");
        }
        assert_eq!(dst.data.cast::<[f32; 2]>().read(), [0.0; 2]);
        assert_eq!(cuferry_alloc(device, PINNED_MEMORY, 1 << 60, &mut memory), CUFERRY_OUT_OF_MEMORY);

        let skipping = Options { skip_negative: 1, non_blocking: 1, ..picking };
        assert_eq!(
            [cuferry_register(device, &src), cuferry_copy(device, &src, &dst, &skipping)],
            [CUFERRY_OK; 2]
        );
        assert_eq!(cuferry_explain(device, &src, &dst, &skipping, text.as_mut_ptr(), 8), CUFERRY_OK);
        assert_eq!((CStr::from_ptr(text.as_ptr()), text[8]), (c"2 bytes", 1));
        assert_eq!([cuferry_unregister(device, &src), cuferry_close(device)], [CUFERRY_OK; 2]);
    }
    assert_eq!(out, [3.0, 0.0]);
}
