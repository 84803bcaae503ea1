//! One version of the compiled kernels, and the faults that show in its text.

use crate::Result;
use std::path::PathBuf;

/// The functions that the driver provides.
const PROVIDED: [&str; 5] = ["vprintf", "malloc", "free", "__assertfail", "__assertfail_internal"];

/// The ends of declarations of local memory that hold one number. `libm` keeps one for its rare paths.
const HARMLESS: [&str; 2] = ["[4];", "[8];"];

pub struct Ptx {
    /// The oldest compute capability that runs it.
    pub sm: u32,
    pub text: String,
    /// The source files that it was made from, where those are known.
    pub inputs: Vec<PathBuf>,
}

impl Ptx {
    /// Takes the compute capability from the text itself, and drops its comments.
    pub fn new(text: &str, inputs: Vec<PathBuf>) -> Result<Self> {
        let code = text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with("//"));
        let target = code.clone().find_map(|line| line.strip_prefix(".target sm_"));
        let sm = target.and_then(|target| target.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let sm = sm.ok_or("the PTX names no target")?;
        Ok(Self { sm, text: code.flat_map(|line| [line, "\n"]).collect(), inputs })
    }

    /// Refuses PTX that the driver would not load, or that has nothing to launch.
    pub fn check(&self) -> Result<()> {
        if !self.text.contains(".entry ") {
            return Err(
                "there is no kernel; declare one with `kernel!`, or with Rust-CUDA's `#[kernel]`".into()
            );
        }
        let declared = self.text.lines().filter_map(|line| line.strip_prefix(".extern .func"));
        match declared.map(name_in).find(|name| !PROVIDED.contains(name)) {
            Some(name) => Err(format!("the kernels call `{name}`, which does not exist on the device")),
            None => Ok(()),
        }
    }

    /// A line for each kernel that has local memory of its own, and one if any other function has.
    pub fn warnings(&self) -> Vec<String> {
        let (mut user, mut warnings) = (String::new(), Vec::new());
        for line in self.text.lines() {
            if let Some((_, header)) = line.split_once(".entry") {
                user = format!("the kernel `{}`", name_in(header));
            } else if line.contains(".func") {
                user = "a function that the kernels call".into();
            } else if line.trim_start().starts_with(".local")
                && !HARMLESS.iter().any(|size| line.ends_with(size))
            {
                warnings.push(format!(
                    "{user} uses local memory, which is slow. Arrays that are indexed at run time need it, \
                     and so do `sin`, `cos` and `tan`, but only for huge arguments"
                ));
            }
        }
        warnings
    }
}

/// The name in the rest of a declaration, which may start with a result in parentheses.
fn name_in(declaration: &str) -> &str {
    let rest = declaration.trim();
    let rest = if rest.starts_with('(') { rest.split_once(')').map_or(rest, |(_, rest)| rest) } else { rest };
    rest.trim().split(['(', ' ', ';']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ptx(body: &str) -> Ptx {
        Ptx::new(&format!("// a comment\n.version 8.6\n.target sm_75, debug\n{body}"), Vec::new()).unwrap()
    }

    #[test]
    fn the_label_comes_from_the_text() {
        assert_eq!((ptx("").sm, &ptx("\n\n").text[..]), (75, ".version 8.6\n.target sm_75, debug\n"));
    }

    #[test]
    fn a_missing_function_or_kernel_is_an_error() {
        let calling =
            |name| ptx(&format!(".extern .func (.param .b32 r) {name}\n(\n);\n.visible .entry k(\n)"));
        assert_eq!(calling("vprintf").check(), Ok(()));
        assert!(calling("fmodf").check().unwrap_err().contains("`fmodf`"));
        assert!(ptx("").check().unwrap_err().contains("no kernel"));
    }

    #[test]
    fn local_memory_is_a_warning_that_names_its_kernel() {
        let warnings =
            ptx(".entry lean()\n{\n.local .b8 depot[8];\n}\n.entry fat(\n)\n{\n\t.local .b8 depot[28];\n}")
                .warnings();
        assert!(matches!(&warnings[..], [only] if only.starts_with("the kernel `fat` uses local memory")));
    }
}
