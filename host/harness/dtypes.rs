//! The names of element types.

use crate::Dtype;

/// A type that copies can convert, by its short name or by NumPy's or PyTorch's.
///
/// # Errors
/// A message, if the name is no such type.
pub fn dtype_named(name: &str) -> Result<Dtype, String> {
    let lowered = name.trim().to_ascii_lowercase();
    let short = lowered.replace("float8_", "").replace("float", "f").replace("uint", "u").replace("int", "i");
    let found = Dtype::ALL
        .into_iter()
        .find(|dtype| dtype.name() == short || (*dtype, &*short) == (Dtype::E4M3, "e4m3fn"));
    found.ok_or_else(|| format!("`{name}` is not one of {}", Dtype::ALL.map(Dtype::name).join(", ")))
}

/// The bytes in an element of a type such as `f32`, `bf16`, `uint8` or `complex64`.
///
/// # Errors
/// A message, if the name is no such type.
pub fn dtype_size(name: &str) -> Result<usize, String> {
    const FAMILIES: [&str; 10] = ["u", "i", "f", "bf", "c", "uint", "int", "float", "bfloat", "complex"];
    if let Ok(dtype) = dtype_named(name) {
        return Ok(dtype.size());
    }
    let name = name.trim().to_ascii_lowercase();
    let (family, bits) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    match bits.parse::<usize>() {
        Ok(bits @ 8..=1024) if FAMILIES.contains(&family) && bits % 8 == 0 => Ok(bits / 8),
        _ => Err(format!("`{name}` is not a type with its size in bits, such as u8, bf16, f32 or complex64")),
    }
}
