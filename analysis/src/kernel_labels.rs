//! Short names that tell kernels apart.
//!
//! A function's name is not enough. CUTLASS launches everything through `Kernel` or `device_kernel`,
//! and PyTorch has a few wrappers for hundreds of operators. What they run is a template argument.

use gputrail_model::names::printable;
use gputrail_model::signature::{function_name, qualified_name};

/// Functions whose name says nothing, of CUTLASS, Composable Kernel, cuBLAS and rocPRIM.
const NAMELESS: [&str; 9] = [
    "Kernel",
    "Kernel2",
    "kernel",
    "device_kernel",
    "kernel_entry",
    "kentry",
    "globalKernel",
    "trampoline_kernel",
    "_kernel_agent",
];
/// In the names of PyTorch's wrappers.
const WRAPPER_WORDS: [&str; 3] = ["elementwise_kernel", "elementwise_grid", "multi_tensor_apply"];
/// In the names of the adapters that lie between a wrapper and what it runs.
const ADAPTER_WORDS: [&str; 13] = [
    "gpu_kernel_",
    "gpu_index_kernel",
    "kernel_launcher",
    "UnaryFunctor",
    "BinaryFunctor",
    "UnaryOp",
    "BinaryOp",
    "ReduceOp",
    "func_wrapper",
    "Metadata",
    "enable_",
    "_config",
    "Params",
];
const PLAIN_TYPES: [&str; 19] = [
    "void", "bool", "char", "signed", "unsigned", "short", "int", "long", "float", "double",
    "const", "true", "false", "Half", "BFloat16", "complex", "__half", "operator", "apply",
];
/// How many words may be added to tell kernels apart, and how long each may be.
const MAX_DIFFERENCES: usize = 4;
const MAX_WORD_BYTES: usize = 48;
/// Kernels that agree in this many words are told apart by a number.
const MAX_WORDS: usize = 1024;

pub fn label(signature: &str) -> String {
    if let Some(function) = function_in_symbol(signature) {
        return function.to_owned();
    }
    let function = function_name(signature);
    let is_nameless = NAMELESS.contains(&function);
    let is_wrapper =
        is_nameless || function == "reduce_kernel" || holds_any(function, &WRAPPER_WORDS);
    if !is_wrapper {
        return function.to_owned();
    }
    // The function's name is a part of the signature, and its template arguments follow it.
    let end = function.as_ptr() as usize - signature.as_ptr() as usize + function.len();
    let namespace = qualified_name(signature).rsplit("::").nth(1).filter(|name| !name.is_empty());
    match (wrapped(&signature[end..]), namespace) {
        (Some(inner), _) => format!("{function}<{inner}>"),
        (None, Some(namespace)) if is_nameless => format!("{namespace}::{function}"),
        (None, _) => function.to_owned(),
    }
}

fn holds_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The first template argument, at any depth, that is no number, plain type or adapter.
fn wrapped(arguments: &str) -> Option<&str> {
    let mut rest = arguments.strip_prefix('<')?;
    let mut template_depth = 1u32;
    // Parameters and lambdas name types that every operator has.
    let mut parameter_depth = 0u32;
    while template_depth > 0 {
        let after_word = rest.trim_start_matches(is_in_word);
        let word = &rest[..rest.len() - after_word.len()];
        let is_name = word.starts_with(|first: char| !first.is_ascii_digit())
            && parameter_depth == 0
            && !after_word.starts_with("::");
        if is_name && !PLAIN_TYPES.contains(&word) && !holds_any(word, &ADAPTER_WORDS) {
            // cuBLAS has only its parameters' types here.
            return Some(word).filter(|word| !word.starts_with("cublas"));
        }
        let mut letters = after_word.chars();
        match letters.next()? {
            '(' | '{' => parameter_depth += 1,
            ')' | '}' => parameter_depth = parameter_depth.saturating_sub(1),
            '<' => template_depth += 1,
            '>' => template_depth -= 1,
            _ => {}
        }
        rest = letters.as_str();
    }
    None
}

/// The function in a symbol that could not be demangled, as some of ROCm's cannot. Its name is the
/// last of those that open the symbol, each after its length.
fn function_in_symbol(symbol: &str) -> Option<&str> {
    let mut rest = symbol.strip_prefix("_Z")?.trim_start_matches(['N', 'L']);
    let mut function = None;
    loop {
        let after_length = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let length =
            rest[..rest.len() - after_length.len()].parse().ok().filter(|&length| length > 0);
        match length.and_then(|length| after_length.split_at_checked(length)) {
            Some((name, after)) => {
                function = Some(name);
                rest = after;
            }
            None => return function,
        }
    }
}

/// The names and numbers in a signature. The numbers of lambdas are left
/// out, since the types beside them say more.
fn words(signature: &str) -> Vec<&str> {
    let mut words = Vec::new();
    if signature.starts_with("_Z") {
        // A literal argument of a template is `L`, its type, its value and `E`.
        words.extend(
            signature.split_inclusive('E').map(|part| &part[part.rfind('L').unwrap_or(0)..]),
        );
    } else {
        let pieces = signature.split(|letter| !is_in_word(letter) && !"#:-".contains(letter));
        let names = pieces.filter(|piece| !piece.is_empty() && !piece.starts_with('#'));
        words.extend(names.map(|name| name.trim_matches(':')));
    }
    words.truncate(MAX_WORDS);
    words
}

/// For each of several signatures, a few of its words that together no other has.
pub fn differences(signatures: &[&str]) -> Vec<String> {
    let words: Vec<_> = signatures.iter().map(|signature| words(signature)).collect();
    let mut differences = vec![Vec::new(); signatures.len()];
    // Each group is alike in what its members have been given so far.
    let mut groups = vec![(0..signatures.len()).collect::<Vec<_>>()];
    while let Some(group) = groups.pop() {
        let first = &words[group[0]];
        let differs =
            |&at: &usize| group.iter().any(|&other| words[other].get(at) != first.get(at));
        let place = (0..=first.len()).find(differs);
        let Some(place) = place.filter(|_| differences[group[0]].len() < MAX_DIFFERENCES) else {
            for (number, &member) in (1..).zip(&group) {
                differences[member].push(format!("#{number}"));
            }
            continue;
        };
        let whole = |member: usize| words[member].get(place).copied().unwrap_or("-");
        let unqualified = |member: usize| whole(member).rsplit("::").next().unwrap_or_default();
        let needs_namespace =
            group.iter().all(|&other| unqualified(other) == unqualified(group[0]));
        let mut by_word = std::collections::BTreeMap::<String, Vec<usize>>::new();
        for &member in &group {
            let word = if needs_namespace { whole(member) } else { unqualified(member) };
            by_word.entry(printable(word.as_bytes(), MAX_WORD_BYTES)).or_default().push(member);
        }
        for (word, members) in by_word {
            for &member in &members {
                differences[member].push(word.clone());
            }
            if members.len() > 1 {
                groups.push(members);
            }
        }
    }
    differences.into_iter().map(|words| words.join(", ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_shows_what_it_wraps() {
        for (signature, expected) in [
            (
                "void cutlass::Kernel<tensorop_gemm_128>(tensorop_gemm_128::Params)",
                "Kernel<tensorop_gemm_128>",
            ),
            (
                "void cutlass::device_kernel<flash::enable_sm90<flash::Fwd<8> > >(int)",
                "device_kernel<Fwd>",
            ),
            (
                "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<at::BinaryFunctor<float, c10::Half, in::MulFunctor<float> > >(at::Base&)::{lambda(int)#1}>(int)",
                "elementwise_kernel<MulFunctor>",
            ),
            (
                "void at::vectorized_elementwise_kernel<4, at::(anonymous namespace)::silu(at::Base&)::{lambda()#1}>(int)",
                "vectorized_elementwise_kernel<silu>",
            ),
            (
                "std::enable_if<true, void>::type gemvx::kernel<int, cublasGemv<float> >(int)",
                "gemvx::kernel",
            ),
            ("void vllm::rms_norm_kernel<c10::BFloat16, Policy>(long)", "rms_norm_kernel"),
            ("_ZN5aiter7rmsnormIDF16bLi256EEEvPT0_", "rmsnorm"),
            ("triton_poi_fused_0", "triton_poi_fused_0"),
        ] {
            assert_eq!(label(signature), expected);
        }
    }

    #[test]
    fn namesakes_get_the_words_in_which_they_differ() {
        let signatures = [
            "void a::f<c10::Half, 8>(int)",
            "void a::f<float, 4>(int)",
            "void a::f<float, 8>(int)",
        ];
        assert_eq!(differences(&signatures), ["Half", "float, 4", "float, 8"]);
        assert_eq!(differences(&["a::f(int)", "b::f(int)"]), ["a::f", "b::f"]);
        assert_eq!(differences(&["f<{lambda()#1}>()", "f<{lambda()#2}>()"]), ["#1", "#2"]);
    }

    #[test]
    fn any_signatures_are_told_apart() {
        let pieces: Vec<_> = "_Z 3 kernel a :: < > ( ) { } , é # E L".split(' ').collect();
        let mut random = fastrand::Rng::with_seed(3);
        let mut made_up =
            || (0..random.usize(1..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let signatures: std::collections::BTreeSet<String> = (0..3000).map(|_| made_up()).collect();
        let signatures: Vec<&str> = signatures.iter().map(String::as_str).collect();
        assert!(signatures.iter().all(|signature| !label(signature).is_empty()));
        let distinct: std::collections::BTreeSet<_> =
            differences(&signatures).into_iter().collect();
        assert_eq!(distinct.len(), signatures.len());
    }
}
