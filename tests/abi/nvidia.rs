use super::{claims, confirm};
use crate::support::host::{Host, Vendor, compile};
use crate::support::oracles;

#[test]
fn layouts_constants_and_functions_are_those_of_the_headers() {
    for release in ["12.9", "13.1", "13.5"] {
        let Some(includes) = oracles::cuda_includes(release) else { continue };
        for (module, header) in [
            ("cupti", "cupti.h"),
            ("cuda", "cuda.h"),
            ("nvml", "nvml.h"),
            ("nvtx", "nvtx3/nvToolsExt.h"),
            ("nvtx_payload", "nvtx3/nvToolsExtPayload.h"),
        ] {
            if (release, module) == ("12.9", "nvtx_payload") {
                continue;
            }
            let claims = claims(module);
            let mut conditions: Vec<_> = claims
                .sizes
                .iter()
                .map(|(name, size)| format!("sizeof({name}) == {size}"))
                .collect();
            // Later releases give padding a meaning and a name.
            let used = claims.offsets.iter().filter(|(_, field, _)| {
                !field.starts_with("pad") && !field.starts_with("reserved")
            });
            conditions.extend(
                used.map(|(name, field, offset)| format!("offsetof({name}, {field}) == {offset}")),
            );
            conditions
                .extend(claims.constants.iter().map(|(name, value)| format!("{name} == {value}")));
            conditions.extend(
                claims.functions.iter().map(|(name, count)| format!("arity({name}) == {count}")),
            );
            assert!(conditions.len() > 6, "{module}");
            confirm(&includes, &[header], &conditions);
        }
    }
}

/// Later releases append to these structs, and take the shorter size for the older layout.
#[test]
fn the_profilers_structs_and_their_stated_sizes_are_those_of_the_headers() {
    for (release, fits) in [("12.9", "=="), ("13.1", ">="), ("13.5", ">=")] {
        let Some(includes) = oracles::cuda_includes(release) else { continue };
        let claims = claims("cupti_profiler");
        let sizes = gputrail_sys::profiler_calls::SIZES.iter();
        let mut conditions: Vec<_> =
            sizes.map(|(name, size)| format!("{name}_STRUCT_SIZE {fits} {size}")).collect();
        conditions.extend(
            claims
                .offsets
                .iter()
                .map(|(name, field, offset)| format!("offsetof({name}, {field}) == {offset}")),
        );
        conditions
            .extend(claims.constants.iter().map(|(name, value)| format!("{name} == {value}")));
        assert!(conditions.len() > 200);
        confirm(
            &includes,
            &[&format!("{}/sys/declarations/cupti_profiler.h", crate::support::ROOT)],
            &conditions,
        );
    }
}

#[test]
fn each_releases_newest_records_begin_with_the_layout_that_we_read() {
    let ours = ["Kernel9", "Memcpy5", "MemcpyPtoP4", "Memset4"];
    for (release, newest) in [
        ("12.9", ["Kernel9", "Memcpy6", "MemcpyPtoP4", "Memset4"]),
        ("13.1", ["Kernel11", "Memcpy6", "MemcpyPtoP4", "Memset4"]),
        ("13.5", ["Kernel13", "Memcpy7", "MemcpyPtoP5", "Memset5"]),
    ] {
        let Some(includes) = oracles::cuda_includes(release) else { continue };
        let unread = |field: &str| {
            ["pad", "reserved", "localMemoryTotal"].iter().any(|start| field.starts_with(start))
        };
        let in_newest = |(name, field, offset): (String, String, u64)| {
            let index = ours
                .iter()
                .position(|ours| name == format!("CUpti_Activity{ours}"))
                .filter(|_| !unread(&field))?;
            Some(format!("offsetof(CUpti_Activity{}, {field}) == {offset}", newest[index]))
        };
        let conditions: Vec<_> =
            claims("cupti").offsets.into_iter().filter_map(in_newest).collect();
        assert!(conditions.len() > 70);
        confirm(&includes, &["cupti.h"], &conditions);
    }
}

#[test]
fn the_real_cupti_walks_and_names_as_the_simulator_does() {
    for (library, version) in [
        ("cuda-12.0/nvidia/cuda_cupti/lib/libcupti.so.12", 18),
        ("cuda-12.9/nvidia/cuda_cupti/lib/libcupti.so.12", 28),
        ("cuda-13.1/nvidia/cu13/lib/libcupti.so.13", 130_101),
    ] {
        let Some(real) = oracles::vendor(library) else { continue };
        let host = Host::new(Vendor::Cuda, compile("walk.c", &[]))
            .args([real])
            .env("GPUTRAIL_SIM", format!("version={version},unknown-kind"));
        let run = host.without(&["CUDA_INJECTION64_PATH"]).run_alone("").quiet();
        assert_eq!(run.stdout, format!("version {version}: 7000 records walk alike\n"));
    }
}
