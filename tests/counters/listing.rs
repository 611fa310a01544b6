//! `gputrail counters`, which runs the library's host-side code, against NVIDIA's real libraries.

use crate::support::{built, gputrail, oracles, succeed, text};
use serde_json::Value;
use std::process::Command;

#[path = "../../src/vendors/cuda/counters/dialect.rs"]
mod nvidia_dialect;

fn json(mut command: Command, arguments: &str) -> (Value, String) {
    let output = succeed(command.args(["counters", "--json"]).args(arguments.split(' ')));
    (serde_json::from_slice(&output.stdout).unwrap(), text(&output.stderr))
}

fn failure(mut command: Command, arguments: &str) -> String {
    let output = command.arg("counters").args(arguments.split_whitespace()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    text(&output.stderr)
}

#[test]
fn the_real_cupti_lists_validates_and_counts_passes() {
    for (variable, path) in
        [("LD_LIBRARY_PATH", "cuda-12.9/nvidia/cuda_cupti/lib"), ("PYTHONPATH", "cuda-13.1")]
    {
        let Some(path) = oracles::vendor(path) else { continue };
        let with_cupti = || {
            let mut command = gputrail();
            command.env("PATH", "").env_remove("HOME").env(variable, &path);
            command
        };
        let (all, _) = json(with_cupti(), "--chip gh100");
        assert!(all["counters"].as_array().unwrap().len() > 3000);
        assert_eq!(
            (all["defaults"].as_array().unwrap().len(), &all["default_passes"]),
            (24, &10.into())
        );
        for chip in ["GA100", "AD102", "GH100", "GB100", "GB202"] {
            let (sampled, _) = json(with_cupti(), &format!("--chip {chip} --sample default"));
            assert_eq!(
                (sampled["counters"].as_array().unwrap().len(), &sampled["passes"]),
                (7, &1.into()),
                "{chip}"
            );
        }
        let names = "dram__bytes_*d.sum,gpu__time_duration.sum gpc__cycles_elapsed.avg.per_second sm__cycles_activ.avg";
        let (some, warning) = json(with_cupti(), &format!("--chip GH100 {names}"));
        let units: Vec<_> =
            some["counters"].as_array().unwrap().iter().map(|counter| &counter["unit"]).collect();
        assert!(units == ["B", "ns", "Hz"] && some["passes"] == 1, "{some}");
        assert!(some["counters"][0]["description"].as_str().unwrap().contains("DRAM"));
        assert!(warning.contains("the nearest is sm__cycles_active.avg"), "{warning}");
        assert!(failure(with_cupti(), "--chip H100").contains("GH100"));
    }
}

#[test]
fn the_advertised_counters_exist_and_have_their_units() {
    let Some(path) = oracles::vendor("cuda-13.1") else { return };
    let advertised = nvidia_dialect::DIALECT.advertised;
    let names: Vec<_> = advertised.iter().map(|known| known.name).collect();
    let rows = ["", "--sample "].map(|mode| {
        let mut command = gputrail();
        command.env("PATH", "").env("PYTHONPATH", &path);
        json(command, &format!("--chip GH100 {mode}{}", names.join(","))).0["counters"].take()
    });
    for known in advertised {
        let row = rows
            .iter()
            .flat_map(|rows| rows.as_array().unwrap())
            .find(|row| row["name"] == known.name);
        let symbol = known.unit.symbol();
        assert!(
            row.is_some_and(|row| symbol.is_empty() || row["unit"] == symbol),
            "{}: {row:?}",
            known.name
        );
    }
}

#[test]
fn a_cupti_that_cannot_answer_is_explained() {
    for (release, reason) in [("cuda-12.0", "CUDA 12.6"), ("cuda-13.5", "12.6 to 13.1")] {
        let Some(path) = oracles::vendor(release) else { continue };
        let mut command = gputrail();
        command.env("PATH", "").env_remove("HOME").env("PYTHONPATH", path);
        let message = failure(command, "--chip GH100");
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn this_machines_gpus_are_listed() {
    let amd = || {
        let mut command = gputrail();
        command
            .env("ROCPROFILER_REGISTER_LIBRARY", built("libgputrail_sim_rocprofiler.so"))
            .env("GPUTRAIL_SIM", "mixed");
        command
    };
    let (listing, _) = json(amd(), "--chip gfx90a TA_* SQ_WAVES_max");
    let rows = listing["counters"].as_array().unwrap();
    assert_eq!(
        (rows.len(), &listing["passes"], &listing["default_passes"]),
        (5, &2.into(), &1.into())
    );
    assert!(
        rows[0]["block"] == "TA"
            && rows[0]["instances"] == 16
            && rows[3]["expression"] == "reduce(TA_TA_BUSY,avr)"
    );
    let table = text(&succeed(amd().args(["counters", "--chip", "gfx942", "TCC_HIT*"])).stdout);
    assert!(
        table.contains("= reduce(TCC_HIT,sum)") && table.contains("These need 1 pass on gfx942"),
        "{table}"
    );
    assert!(failure(amd(), "--chip gfx1100").contains("gfx90a, gfx942"));
    assert!(failure(amd(), "--chip gfx942 SQ_WAVE").contains("the nearest is SQ_WAVES"));

    let mut nvidia = gputrail();
    let libraries = ["cuda", "cupti"].map(|name| built(&format!("libgputrail_sim_{name}.so")));
    nvidia.env("LD_PRELOAD", std::env::join_paths(libraries).unwrap());
    let (listing, _) = json(nvidia, "sm__cycles_active");
    assert!(listing["chip"] == "GH100" && listing["counters"][0]["suffixes"][0] == ".avg");
}
