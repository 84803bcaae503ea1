//! cust's own copies, as the host-issued baseline, beside cuferry's on the very same buffers:
//! `cargo bench --features cust --bench against_cust`.

use criterion::{Criterion, Throughput};
use cuferry::{Ferry, View, ViewMut};
use cust::memory::{CopyDestination, DeviceBuffer, LockedBuffer};
use std::error::Error;
use std::time::Duration;

/// Times an upload and a download by each library. `host` holds the bytes that both must keep.
fn compare(
    criterion: &mut Criterion,
    ferry: &Ferry,
    kind: &str,
    host: &mut [u8],
) -> Result<(), Box<dyn Error>> {
    let (expected, len) = (host.to_vec(), host.len());
    let mut device = DeviceBuffer::<u8>::zeroed(len)?;
    let mut group = criterion.benchmark_group(format!("{kind}-{len}"));
    group.throughput(Throughput::BytesDecimal(len as u64));
    group.bench_function("h2d/cust", |bencher| {
        // An upload of pageable memory may return before it has landed.
        bencher.iter(|| {
            device
                .copy_from(host)
                .and_then(|()| cust::context::CurrentContext::synchronize())
                .expect("cust uploads")
        });
    });
    device.set_8(0)?;
    // SAFETY: `host` outlives the view, and is only read meanwhile.
    let (src, mut dst): (View<u8>, ViewMut<u8>) =
        (unsafe { ferry.view_raw(host.as_ptr(), len) }?, ferry.view_cust_mut(&mut device)?);
    ferry.copy(src, dst.view_mut())?;
    group.bench_function("h2d/cuferry", |bencher| {
        bencher.iter(|| ferry.copy(src, dst.view_mut()).expect("cuferry uploads"))
    });
    group
        .bench_function("d2h/cust", |bencher| bencher.iter(|| device.copy_to(host).expect("cust downloads")));
    host.fill(0);
    // SAFETY: `host` outlives the view, and nothing else uses it meanwhile.
    let (src, mut dst) = (ferry.view_cust(&device)?, unsafe { ferry.view_raw_mut(host.as_mut_ptr(), len) }?);
    ferry.copy(src, dst.view_mut())?;
    group.bench_function("d2h/cuferry", |bencher| {
        bencher.iter(|| ferry.copy(src, dst.view_mut()).expect("cuferry downloads"))
    });
    group.finish();
    assert!(host == expected, "the bytes did not come back");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(250))
        .nresamples(10_000)
        .configure_from_args();
    let (ferry, _context) = (Ferry::cuda(0)?, cust::quick_init()?);
    for len in [64, 1 << 20, 64 << 20] {
        let mut pageable: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        compare(&mut criterion, &ferry, "pinned", &mut LockedBuffer::from_slice(&pageable)?)?;
        compare(&mut criterion, &ferry, "pageable", &mut pageable)?;
    }
    criterion.final_summary();
    Ok(())
}
