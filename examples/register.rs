//! How do I register an array that I already have, and is a copy kernel on it slower than memcpy?
//!
//! `Ferry::register` pins a slice where it lies, for the length of a closure. The copy engine and kernels
//! can then both reach it, over the same link. Pinning takes time, so it pays only for repeated copies.

mod common;

use common::Table;
use cuferry::{Result, Route};

const MIB: usize = 32;

fn main() -> Result<()> {
    let ferry =
        common::open("How do I register my own array, and is a copy kernel on it slower than memcpy?")?;
    let mut mine: Vec<u32> = common::numbers((MIB << 20) / size_of::<u32>());
    let (mut device, expected) = (ferry.device::<u32>(&[mine.len()])?, mine.clone());

    let mut table = Table::new(&format!("Upload a Vec of {MIB} MiB"));
    for (method, route) in
        [("as it is, the driver's memcpy", Route::Dma), ("as it is, staged", Route::Staged)]
    {
        table.row(method, || ferry.copy_with(&mine, &mut device, route).map(drop))?;
        common::check(&ferry, &mut device, &expected)?;
    }

    table.row("registered anew for each copy", || {
        ferry.register(&mut mine, |view| ferry.copy(view, &mut device))
    })?;
    common::check(&ferry, &mut device, &expected)?;

    ferry.register(&mut mine, |registered| {
        for (method, route) in [
            ("registered once, the driver's memcpy", Route::Dma),
            ("registered once, a copy kernel", Route::Kernel),
        ] {
            table.row(method, || ferry.copy_with(registered.view(), &mut device, route).map(drop))?;
            common::check(&ferry, &mut device, &expected)?;
        }
        Ok(())
    })?;

    let refusal = ferry.copy_with(&mine, &mut device, Route::Kernel).expect_err("the Vec is pageable again");
    println!("\nAfter the closure, {refusal}.");
    Ok(())
}
