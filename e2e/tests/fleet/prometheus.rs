//! A real Prometheus that scrapes the control-plane provider, with the shipped rules.

use std::fs;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{items, text};
use capstan_lab::processes::{Management, Process, Provider};
use capstan_lab::{cmd, shipped, tools};
use serde_json::{Value, json};

pub struct Prometheus<'a> {
    management: &'a Management,
    port: u16,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    pub fn start(management: &'a Management) -> Result<Self> {
        let folder = management.folder();
        let target = format!("127.0.0.1:{}", management.metrics_port(Provider::ControlPlane)?);
        let configuration = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": Provider::ControlPlane.name(), "static_configs": [{"targets": [target]}]}],
        });
        fs::write(folder.join("prometheus.json"), configuration.to_string())?;
        fs::write(folder.join("rules.json"), shipped::document("monitoring/alerts.yaml")?["spec"].to_string())?;
        let port = management.sandbox().port();
        let mut command = cmd!(tools::prometheus("prometheus")?, format!("--web.listen-address=127.0.0.1:{port}"));
        command.arg("--config.file").arg(folder.join("prometheus.json"));
        command.arg("--storage.tsdb.path").arg(folder.join("prometheus-data"));
        Ok(Self { management, port, _process: management.sandbox().spawn("prometheus", &command)? })
    }

    pub fn query(&self, query: &str) -> Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let (status, body) =
            self.management.sandbox().http_get(self.port, &format!("/api/v1/query?query={escaped}"))?;
        ensure!(status == 200, "{query}: {body}");
        Ok(items(&serde_json::from_str::<Value>(&body)?["data"]["result"]).to_vec())
    }

    /// Each panel's title with its first value. It fails if a panel would be empty.
    pub fn dashboard(&self) -> Result<Value> {
        let mut values = json!({});
        for panel in items(&shipped::document("monitoring/dashboard.json")?["panels"]) {
            for target in items(&panel["targets"]) {
                let query = text(&target["expr"]).replace("$namespace", ".*").replace("$__rate_interval", "1m");
                let series = self.query(&query)?;
                ensure!(!series.is_empty(), "the panel {} is empty", panel["title"]);
                values[text(&panel["title"])] = series[0]["value"][1].clone();
            }
        }
        Ok(values)
    }
}
