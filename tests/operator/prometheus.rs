//! A real Prometheus, with the repository's rules and the dashboard's queries.

use super::{metrics_address, watched_server};
use crate::support::{Owned, PATIENCE, ROOT, built, http, isolated, oracles, succeed, wait_until};
use serde_json::Value;
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

fn monitoring(name: &str) -> PathBuf {
    Path::new(ROOT).join("monitoring").join(name)
}

struct Prometheus {
    _process: Owned,
    address: String,
}

impl Prometheus {
    fn start(program: &Path, directory: &Path, target: &str) -> Self {
        let config = serde_json::json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [monitoring("alerts.yml")],
            "scrape_configs": [{ "job_name": "gputrail", "static_configs": [{ "targets": [target] }] }],
        });
        std::fs::write(directory.join("prometheus.yml"), config.to_string()).unwrap();
        let log = directory.join("prometheus.log");
        let mut command = isolated(program);
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg("--web.listen-address=127.0.0.1:0").current_dir(directory);
        let process = Owned(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
        let address = || {
            http::address_after(
                &std::fs::read_to_string(&log).unwrap(),
                "\"Listening on\" address=",
            )
        };
        wait_until("Prometheus listens", || address().is_some());
        let address = address().unwrap();
        wait_until("Prometheus is ready", || http::get(&address, "/-/ready").is_some());
        Self { _process: process, address }
    }

    fn ask(&self, path: &str) -> Value {
        let answer = http::get(&self.address, &format!("/api/v1/{path}"));
        serde_json::from_str::<Value>(&answer.unwrap_or_else(|| panic!("{path} failed"))).unwrap()["data"].take()
    }

    fn has_data(&self, query: &str) -> bool {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let data = self.ask(&format!("query?query={encoded}"));
        data["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
    }
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_reader(File::open(monitoring("dashboard.json")).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn prometheus_scrapes_a_watch_every_query_has_data_and_a_stall_fires_the_alert() {
    let Some(program) = oracles::program("prometheus") else { return };
    let Some(promtool) = oracles::program("promtool") else { return };
    let server =
        watched_server(&["--metrics=0"], "--seconds=600 --stall=1:2s:500ms:host --every=2s");
    // The watch looks for NVML by the name that the driver gives it.
    let libraries = server.directory.path().to_owned();
    symlink(built("libgputrail_sim_nvml.so"), libraries.join("libnvidia-ml.so.1")).unwrap();
    let mut watch = server.env("LD_LIBRARY_PATH", libraries).start();
    let target = metrics_address(&watch);
    let prometheus = Prometheus::start(&program, watch.directory.path(), &target);

    // An alert's own query has data only when it fires, so its threshold is left off.
    let rules = prometheus.ask("rules")["groups"][0]["rules"].take();
    let measured =
        |rule: &Value| rule["query"].as_str().unwrap().rsplit_once(" > ").unwrap().0.to_owned();
    let mut queries: Vec<String> = rules.as_array().unwrap().iter().map(measured).collect();
    queries.extend(dashboard_queries());
    queries.push(
        r#"ALERTS{alertname="GpuRankStalled",alertstate="firing",rank="1",side="host",reason="api_call"}"#.into(),
    );
    let began = Instant::now();
    while let Some(query) = queries.last() {
        if prometheus.has_data(query) {
            queries.pop();
        } else {
            assert!(began.elapsed() < PATIENCE, "no data for {query}");
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    let scraped = watch.directory.path().join("scraped");
    std::fs::write(&scraped, http::get(&target, "/metrics").unwrap()).unwrap();
    succeed(isolated(&promtool).args(["check", "metrics"]).stdin(File::open(scraped).unwrap()));
    watch.child.signal(libc::SIGTERM);
    watch.child.wait();
}

#[test]
fn promtool_passes_the_rules_and_each_alert_fires_only_on_its_own_trouble() {
    let Some(promtool) = oracles::program("promtool") else { return };
    succeed(isolated(&promtool).args(["check", "rules"]).arg(monitoring("alerts.yml")));
    let cases = Path::new(ROOT).join("tests/operator/alerts.yml");
    succeed(isolated(&promtool).args(["test", "rules"]).arg(cases));
}
