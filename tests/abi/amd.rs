use super::{claims, confirm};
use crate::support::{ROOT, oracles};
use gputrail_sys::dispatch_tables::*;
use gputrail_sys::hip_arguments::{self, Arguments, CONFIG_STREAM_OFFSET, Stream};
use regex::Regex;
use serde_json::Value;

/// Of these we declare only a leading part.
fn is_prefix(record: &str) -> bool {
    record.ends_with("_data_t") && !record.contains("api_data") && !record.contains("user_data")
        || record.contains("agent_v0")
        || record.contains("dispatch_info")
}

/// Each member that we read, as `call.member`, and its offset.
fn members(arguments: &Arguments) -> impl Iterator<Item = (String, u64)> {
    let stream = match arguments.stream {
        Some(Stream::Argument { offset, .. }) => Some(offset),
        Some(Stream::InConfig) | None => None,
    };
    let named = [("stream", stream), ("height", arguments.height), ("kind", arguments.kind)];
    let all = named
        .into_iter()
        .filter_map(|(member, offset)| Some((member, offset?)))
        .chain(arguments.count);
    all.map(|(member, offset)| (format!("{}.{member}", arguments.call), offset as u64))
}

#[test]
fn every_field_is_where_it_was_measured() {
    let Some(path) = oracles::data("facts/rocprofiler-abi.json") else { return };
    let abi: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let offset = |record: &str, field: &str| {
        abi["records"][record]["fields"].as_array()?.iter().find(|found| found["name"] == field)?["offset"].as_u64()
    };
    let claims = claims("rocprofiler");
    assert!(claims.offsets.len() > 70);
    for (record, field, ours) in &claims.offsets {
        assert_eq!(offset(record, field), Some(*ours), "{record}.{field}");
    }
    for (record, ours) in &claims.sizes {
        let measured = abi["records"][record]["size"].as_u64().unwrap();
        assert!(*ours == measured || is_prefix(record) && *ours < measured, "{record}");
    }
    for (name, ours) in &claims.constants {
        assert_eq!(
            abi["enums"]
                .as_object()
                .unwrap()
                .values()
                .find_map(|found| found["values"][name].as_u64()),
            Some(*ours),
            "{name}"
        );
    }
    for (name, ours) in &claims.functions {
        assert_eq!(
            abi["functions"][name]["params"].as_array().map(Vec::len),
            Some(*ours),
            "{name}"
        );
    }
    // Only the commonest calls were measured. The headers cover the rest.
    let measured = hip_arguments::ALL.iter().flat_map(members).filter_map(|(member, ours)| {
        Some((offset("rocprofiler_hip_api_args_t", &member)?, ours, member))
    });
    assert!(
        measured.inspect(|(theirs, ours, member)| assert_eq!(theirs, ours, "{member}")).count()
            > 30
    );
}

#[test]
fn every_field_is_where_the_headers_have_it() {
    let Some(include) = oracles::rocm_headers() else { return };
    let names = [
        "fwd",
        "agent",
        "registration",
        "external_correlation",
        "callback_tracing",
        "hip/api_args",
        "marker/api_id",
    ];
    let headers = names.map(|name| format!("rocprofiler-sdk/{name}.h"));
    // Some distributions cut the headers down, so we check what they do declare.
    let source = headers
        .iter()
        .map(|header| std::fs::read_to_string(include.join(header)).unwrap())
        .collect::<String>();
    let declares = |name: &str| source.contains(&format!("}} {name};"));
    let claims = claims("rocprofiler");
    let fields = claims.offsets.iter().filter(|(record, ..)| declares(record));
    let mut conditions: Vec<_> = fields
        .map(|(record, field, offset)| format!("offsetof({record}, {field}) == {offset}"))
        .collect();
    conditions.extend(
        claims
            .constants
            .iter()
            .filter(|(name, _)| source.contains(name.as_str()))
            .map(|(name, value)| format!("{name} == {value}")),
    );
    let arguments =
        hip_arguments::ALL.iter().filter(|arguments| declares(arguments.call)).flat_map(members);
    conditions.extend(arguments.map(|(member, offset)| {
        format!("offsetof(rocprofiler_hip_api_args_t, {member}) == {offset}")
    }));
    assert!(conditions.len() > 200, "{}", conditions.len());
    confirm(
        &[format!("-I{}", include.display()), "-D__HIP_PLATFORM_AMD__".into()],
        &headers.each_ref().map(String::as_str),
        &conditions,
    );
}

#[test]
fn the_dispatch_tables_are_as_the_headers_have_them() {
    const TABLE: &str = "hip/amd_detail/hip_api_trace.hpp";
    const IDS: &str = "rocprofiler-sdk/hip/runtime_api_id.h";
    let Some(include) = oracles::rocm_headers() else { return };
    let headers = [
        "hip/hip_runtime.h",
        "hip/hip_deprecated.h",
        "hip/amd_detail/amd_hip_gl_interop.h",
        TABLE,
        IDS,
        "rocprofiler-sdk/fwd.h",
        "rocprofiler-sdk-roctx/api_trace.h",
        &format!("{ROOT}/tests/abi/words.h"),
    ];
    let [table, ids] =
        [TABLE, IDS].map(|name| std::fs::read_to_string(include.join(name)).unwrap());
    let mut conditions = vec![
        format!("ROCPROFILER_HIP_RUNTIME_TABLE == {HIP_RUNTIME_TABLE}"),
        format!("ROCPROFILER_MARKER_CORE_TABLE == {ROCTX_CORE_TABLE}"),
        format!("offsetof(hipLaunchConfig_t, stream) == {CONFIG_STREAM_OFFSET}"),
        format!("offsetof(HIP_LAUNCH_CONFIG, hStream) == {CONFIG_STREAM_OFFSET}"),
    ];
    for (name, place) in [
        ("MarkA", ROCTX_MARK),
        ("RangePushA", ROCTX_PUSH),
        ("RangePop", ROCTX_POP),
        ("RangeStartA", ROCTX_START),
        ("RangeStop", ROCTX_STOP),
    ] {
        conditions
            .push(format!("offsetof(roctxCoreApiTable_t, roctx{name}_fn) == 8 + 8 * {place}"));
    }
    let operation = Regex::new(r"ROCPROFILER_HIP_RUNTIME_API_ID_(hip\w+)").unwrap();
    for (id, [name]) in operation.captures_iter(&ids).map(|found| found.extract()) {
        if !table.contains(&format!(" {name}_fn;")) {
            continue;
        }
        let function = format!("decltype(HipDispatchTable::{name}_fn){{}}");
        conditions.push(format!("offsetof(HipDispatchTable, {name}_fn) == 8 + 8 * {id}"));
        if !name.starts_with("hipTex") {
            conditions.push(format!("layout({function}).words <= {ARGUMENT_WORDS}"));
        }
        if let Some(Stream::Argument { word, .. }) =
            hip_arguments::find(name).and_then(|arguments| arguments.stream)
        {
            conditions.push(format!("layout({function}).stream == {word}"));
        }
    }
    assert!(conditions.len() > 900, "{}", conditions.len());
    let options = [format!("-I{}", include.display()), "-D__HIP_PLATFORM_AMD__".into()];
    confirm(&options, &headers, &conditions);
}
