//! The three forms of a kernel's name.

use crate::kinds::KernelKind;
use crate::names::{Name, printable};
use crate::signature::function_name;
use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use std::fmt;
use std::hash::BuildHasher;

pub const MAX_KERNEL_NAME_BYTES: usize = 32 << 10;
/// CUTLASS nests templates deeper than the crate's default allows.
const MAX_NESTING: u32 = 512;

#[derive(Debug)]
pub struct KernelName {
    /// As the vendor gave it.
    pub symbol: String,
    /// The whole signature.
    pub demangled: String,
    /// Without namespaces, template arguments, parameters and return type.
    pub function: Name,
    pub kind: KernelKind,
    /// A hash of the signature.
    pub fingerprint: u64,
}

impl KernelName {
    pub fn new(raw: &[u8]) -> Self {
        let symbol =
            printable(if raw.is_empty() { b"(unnamed)" } else { raw }, MAX_KERNEL_NAME_BYTES);
        let demangled = demangle(&symbol).unwrap_or_else(|| symbol.clone());
        let function = Name::new(function_name(&demangled));
        let fingerprint = rustc_hash::FxBuildHasher.hash_one(&demangled);
        Self { kind: KernelKind::of(&demangled), symbol, demangled, function, fingerprint }
    }

    pub fn bytes(&self) -> usize {
        self.symbol.len() + self.demangled.len() + self.function.text().len()
    }
}

/// Stops the demangler at the limit: back-references can make its output grow exponentially.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_KERNEL_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix the crate reads a C name such as `f` as a type.
    symbol.strip_prefix("_Z")?;
    let parsed =
        Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING))
            .ok()?;
    let mut text = Bounded(String::new());
    let result =
        parsed.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(MAX_NESTING));
    (result.is_ok() || text.0.len() > MAX_KERNEL_NAME_BYTES)
        .then(|| printable(text.0.as_bytes(), MAX_KERNEL_NAME_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_in_three_forms() {
        let name = KernelName::new(b"_ZN2at6native4fillIfEEvPT_i");
        assert_eq!(name.demangled, "void at::native::fill<float>(float*, int)");
        assert_eq!(name.function.text(), "fill");
        for (raw, function) in [
            ("f", "f"),
            ("_Znot_mangled_after_all", "_Znot_mangled_after_all"),
            ("triton_poi_fused_0.1", "triton_poi_fused_0.1"),
            ("ncclKernel_AllReduce(ncclDevComm*, unsigned long)", "ncclKernel_AllReduce"),
            ("void at::(anonymous namespace)::k<4, a::{lambda(int)#1}>(int, b::c)", "k"),
            ("void (anonymous namespace)::softmax<float>(float*)", "softmax"),
            ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P<int>)", "kernel"),
            ("cutlass::Kernel2<cutlass_80_tensorop>", "Kernel2"),
            ("", "(unnamed)"),
        ] {
            assert_eq!(KernelName::new(raw.as_bytes()).function.text(), function);
        }
    }

    #[test]
    fn a_name_that_demangles_to_gigabytes_is_cut() {
        let mut symbol = String::from("_Z1f1AIiiE");
        for n in "0123456789ABCDEFGHIJKLMNOPQRSTUV".chars() {
            symbol += &format!("S_IS{n}_S{n}_E");
        }
        let name = KernelName::new(symbol.as_bytes());
        assert!(name.demangled.starts_with("f(A<int, int>, ") && name.demangled.ends_with('…'));
        assert_eq!(name.function.text(), "f");
    }

    #[test]
    fn any_bytes_give_a_name() {
        let mut random = fastrand::Rng::with_seed(2);
        let pieces: Vec<_> =
            "_Z N E I S_ T_ 2at v i P ( ) < > :: é \n \u{0} L1".split(' ').collect();
        for _ in 0..5000 {
            let raw: String =
                (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let name = KernelName::new(raw.as_bytes());
            assert!(
                !name.function.text().is_empty() && name.demangled.contains(name.function.text())
            );
        }
    }
}
