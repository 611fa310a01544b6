//! `sys/` against the vendors' real headers and libraries.

mod amd;
mod nvidia;

use crate::support::{ROOT, text};
use regex::Regex;
use std::io::Write;
use std::process::{Command, Stdio};

/// What a generated module states. The compiler has checked its sizes and offsets against its types.
struct Claims {
    sizes: Vec<(String, u64)>,
    /// The type, the field and its offset.
    offsets: Vec<(String, String, u64)>,
    constants: Vec<(String, u64)>,
    /// The name and the number of parameters.
    functions: Vec<(String, usize)>,
}

fn claims(module: &str) -> Claims {
    let source = std::fs::read_to_string(format!("{ROOT}/sys/src/generated/{module}.rs")).unwrap();
    let find = |pattern: &str| -> Vec<Vec<String>> {
        let groups = |found: regex::Captures| {
            found.iter().skip(1).map(|group| group.unwrap().as_str().to_owned()).collect()
        };
        Regex::new(pattern).unwrap().captures_iter(&source).map(groups).collect()
    };
    let number = |text: &str| text.parse().unwrap();
    let unmangled = |field: &str| field.trim_end_matches('_').to_owned();
    // bindgen makes up the names of anonymous members.
    let is_named = |found: &Vec<String>| {
        found.iter().all(|name| {
            !name.contains("bindgen")
                && !name.contains("_v2_payload")
                && !name.starts_with("skipped")
        })
    };
    let found = |pattern| find(pattern).into_iter().filter(is_named);
    let claims = Claims {
        sizes: found(r#""Size of (\w+)"[^;]*?- (\d+)usize"#)
            .map(|found| (found[0].clone(), number(&found[1])))
            .collect(),
        offsets: found(r#""Offset of field: (\w+)::(\w+)"[^;]*?- (\d+)usize"#)
            .map(|found| (found[0].clone(), unmangled(&found[1]), number(&found[2])))
            .collect(),
        constants: found(r"pub const (\w+):\s*\w+ =\s*(\d+);")
            .map(|found| (found[0].clone(), number(&found[1])))
            .collect(),
        functions: found(r#"pub (\w+): Result<\s*unsafe extern "C" fn\(([^)]*)\)"#)
            .map(|found| (found[0].clone(), found[1].matches(": ").count()))
            .collect(),
    };
    assert_eq!(claims.constants.len(), source.matches("pub const ").count());
    assert_eq!(claims.functions.len(), source.matches(": Result<").count());
    claims
}

/// Has the C++ compiler confirm each condition.
fn confirm(options: &[String], headers: &[&str], conditions: &[String]) {
    let mut source: String =
        headers.iter().chain(&["cstddef"]).map(|header| format!("#include <{header}>\n")).collect();
    source += "template <class R, class... A> constexpr size_t arity(R (*)(A...)) { return sizeof...(A); }\n";
    source.extend(
        conditions
            .iter()
            .map(|condition| format!("static_assert({condition}, \"{condition}\");\n")),
    );
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"])
        .args(options)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
}
