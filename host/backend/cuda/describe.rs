//! Asks the driver and the system what a device is.

use super::context::Context;
use super::driver::unusable;
use super::types::DeviceAttribute::*;
use crate::backend::info::DeviceInfo;
use crate::base::error::Result;
use std::ffi::CStr;
use std::path::Path;

const OLDEST_CARD: u32 = 70;

/// Describes the context's device, and refuses one that cuferry cannot use.
pub fn describe(context @ &Context { driver, device, .. }: &Context) -> Result<DeviceInfo> {
    let ask = |attribute| context.attribute(attribute);
    let (mut name, mut memory) = ([0; 256], 0);
    // SAFETY: the calls only write their first argument, and the name keeps its last zero.
    unsafe {
        driver.device_name(name.as_mut_ptr(), name.len() as i32 - 1, device)?;
        driver.device_memory(&mut memory, device)?;
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    let sm = ask(CapabilityMajor) * 10 + ask(CapabilityMinor);
    if sm < OLDEST_CARD {
        return Err(unusable(format!("{name} is sm_{sm}, and cuferry needs sm_{OLDEST_CARD} or later")));
    }
    if ask(UnifiedAddressing) == 0 || ask(CanMapHostMemory) == 0 {
        return Err(unusable(format!("{name} cannot map host memory into one address space")));
    }
    let pci = format!("{:04x}:{:02x}:{:02x}.0", ask(PciDomain), ask(PciBus), ask(PciDevice));
    let folder = Path::new("/sys/bus/pci/devices").join(&pci);
    let (integrated, coherent) = (ask(Integrated) != 0, ask(UsesHostPageTables) != 0);
    // Memory moves a bus width on both edges of its clock.
    let memory_rate = 2.0 * f64::from(ask(MemoryKilohertz)) * f64::from(ask(MemoryBusBits) / 8) / 1e6;
    Ok(DeviceInfo {
        name,
        is_gpu: true,
        sm,
        multiprocessors: ask(Multiprocessors),
        memory,
        shared_memory: ask(MostSharedMemory),
        copy_engines: ask(CopyEngines),
        max_pitch: ask(MaxPitch) as usize,
        driver: driver.version,
        can_register: ask(CanRegister) != 0,
        can_register_read_only: ask(CanRegisterReadOnly) != 0,
        batch_copies: driver.copy_batch.is_some(),
        pci: Some(pci),
        // The file holds -1 where the system names no node.
        numa_node: first_number(&folder.join("numa_node")),
        link_gb_per_s: link_rate(&folder).filter(|_| !integrated && !coherent),
        memory_gb_per_s: (memory_rate > 0.0).then_some(memory_rate),
        integrated,
        coherent,
    })
}

fn first_number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    std::fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}

/// The rate of a PCI device's link: its lanes, at the speed of the slower of the link's two ends.
///
/// The current speed would not do, because an idle card lowers it.
fn link_rate(device: &Path) -> Option<f64> {
    let device = device.canonicalize().ok()?;
    let speed = |end: &Path| first_number::<f64>(&end.join("max_link_speed"));
    let gigatransfers = device.parent().and_then(speed).into_iter().fold(speed(&device)?, f64::min);
    let lanes: f64 = first_number(&device.join("current_link_width"))?;
    // The first two generations send ten bits for a byte, and later ones 130 for sixteen.
    let bits_for_a_byte = if gigatransfers < 8.0 { 10.0 } else { 130.0 / 16.0 };
    Some(gigatransfers * lanes / bits_for_a_byte).filter(|rate| *rate > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_as_fast_as_its_slower_end() {
        let slot = tempfile::tempdir().unwrap();
        let card = slot.path().join("card");
        std::fs::create_dir(&card).unwrap();
        assert_eq!(link_rate(&card), None);
        std::fs::write(card.join("max_link_speed"), "32.0 GT/s PCIe\n").unwrap();
        std::fs::write(card.join("current_link_width"), "16\n").unwrap();
        assert_eq!(link_rate(&card).map(f64::round), Some(63.0));
        for (speed, rate) in [("8.0 GT/s PCIe\n", 16.0), ("5.0 GT/s PCIe\n", 8.0), ("Unknown\n", 63.0)] {
            std::fs::write(slot.path().join("max_link_speed"), speed).unwrap();
            assert_eq!(link_rate(&card).map(f64::round), Some(rate), "{speed}");
        }
    }
}
