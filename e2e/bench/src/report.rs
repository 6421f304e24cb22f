//! The comparisons' medians, spreads and ratios.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::testbed::Side;
use crate::usage::Usage;

/// Ours ÷ upstream's, by work and metric.
pub const TARGETS: [(&str, &str, f64); 10] = [
    ("one-create", "time", 0.6),
    ("one-upgrade", "time", 0.75),
    ("fleet-create", "time", 0.55),
    ("fleet-upgrade", "time", 0.35),
    ("fleet-upgrade", "memory", 0.18),
    ("fleet-upgrade", "cpu", 0.14),
    ("fleet-upgrade", "requests", 0.3),
    ("real-upgrade", "time", 0.8),
    ("slow-create", "time", 0.55),
    ("slow-upgrade", "time", 0.5),
];

struct Metric {
    name: &'static str,
    unit: &'static str,
    decimals: usize,
    read: fn(&Usage) -> Option<f64>,
}

/// The providers' own figures.
const OWN: [Metric; 4] = [
    Metric { name: "time", unit: " s", decimals: 1, read: |usage| Some(usage.seconds) },
    Metric { name: "memory", unit: " MiB", decimals: 1, read: |usage| Some(usage.peak_mebibytes) },
    Metric { name: "cpu", unit: " s", decimals: 2, read: |usage| Some(usage.cpu_seconds) },
    Metric { name: "requests", unit: "", decimals: 0, read: |usage| Some(usage.requests as f64) },
];
/// What they cause in others.
const CAUSED: [Metric; 3] = [
    Metric { name: "core's requests", unit: "", decimals: 0, read: |usage| Some(usage.core_requests as f64) },
    Metric { name: "machine's cpu", unit: " s", decimals: 0, read: |usage| Some(usage.machine_cpu_seconds) },
    Metric { name: "failed writes", unit: "", decimals: 0, read: |usage| Some(usage.failed_client_requests? as f64) },
];

/// One element of what `--json` prints.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Medians {
    pub work: String,
    pub metric: String,
    pub ours: f64,
    pub upstream: f64,
}

#[derive(Default)]
pub struct Comparison {
    /// In the order in which they were first run.
    works: Vec<String>,
    runs: Vec<(String, Side, Usage)>,
}

struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Comparison {
    pub fn add(&mut self, work: String, side: Side, usage: Usage) {
        if !self.works.contains(&work) {
            self.works.push(work.clone());
        }
        self.runs.push((work, side, usage));
    }

    pub fn medians(&self) -> Vec<Medians> {
        let medians = |(work, metric): (&String, &Metric)| {
            let [ours, upstream] = self.spreads(work, metric);
            let [ours, upstream] = [ours?, upstream?].map(|spread| (spread.median * 100.0).round() / 100.0);
            Some(Medians { work: work.clone(), metric: metric.name.into(), ours, upstream })
        };
        self.works.iter().flat_map(|work| OWN.iter().map(move |metric| (work, metric))).filter_map(medians).collect()
    }

    fn spreads(&self, work: &str, metric: &Metric) -> [Option<Spread>; 2] {
        [Side::Ours, Side::Upstream].map(|side| {
            let runs = self.runs.iter().filter(|run| run.0 == work && run.1 == side);
            let mut values: Vec<_> = runs.filter_map(|(.., usage)| (metric.read)(usage)).collect();
            values.sort_by(f64::total_cmp);
            let median = values.get(values.len() / 2)?.midpoint(*values.get((values.len() - 1) / 2)?);
            Some(Spread { least: *values.first()?, median, most: *values.last()? })
        })
    }
}

/// A Markdown table.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.works.is_empty() {
            return Ok(());
        }
        let mut row = |[work, metric, ours, upstream, ratio, target]: [&str; 6]| {
            writeln!(f, "| {work:<13} | {metric:<15} | {ours:<26} | {upstream:<26} | {ratio:<5} | {target:<12} |")
        };
        row(["Work", "Metric", "Ours: median (range)", "Upstream: median (range)", "Ratio", "Target"])?;
        row(["---"; 6])?;
        for work in &self.works {
            for metric in OWN.iter().chain(&CAUSED) {
                let [ours, upstream] = self.spreads(work, metric);
                if ours.is_none() && upstream.is_none() {
                    continue;
                }
                let ratio = ours.as_ref().zip(upstream.as_ref()).map(|(ours, upstream)| ours.median / upstream.median);
                let ratio = ratio.filter(|ratio| ratio.is_finite());
                let target = TARGETS.iter().find(|target| (target.0, target.1) == (work, metric.name)).zip(ratio);
                let target = target.map(|((.., most), ratio)| format!("{most} {}", verdict(ratio <= *most)));
                let [ours, upstream] = [ours, upstream].map(|spread| spread.map(|it| it.show(metric)));
                let ratio = ratio.map(|ratio| format!("{ratio:.2}"));
                let [ours, upstream, ratio, target] = [ours, upstream, ratio, target].map(Option::unwrap_or_default);
                row([work, metric.name, &ours, &upstream, &ratio, &target])?;
            }
        }
        Ok(())
    }
}

impl Spread {
    fn show(&self, Metric { unit, decimals, .. }: &Metric) -> String {
        format!("{:.decimals$}{unit} ({:.decimals$}–{:.decimals$})", self.median, self.least, self.most)
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "missed" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn comparison(ours: &[f64], upstream: &[f64]) -> Comparison {
        let mut comparison = Comparison::default();
        for (side, times) in [(Side::Ours, ours), (Side::Upstream, upstream)] {
            for seconds in times {
                comparison.add("one-create".into(), side, Usage { seconds: *seconds, ..Usage::default() });
            }
        }
        comparison
    }

    fn time_row(comparison: &Comparison) -> String {
        comparison.to_string().lines().nth(2).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_row_has_medians_ranges_their_ratio_and_a_verdict() {
        let met = comparison(&[50.0, 30.0, 31.0], &[60.0, 64.0]);
        assert_eq!(time_row(&met), "| one-create | time | 31.0 s (30.0–50.0) | 62.0 s (60.0–64.0) | 0.50 | 0.6 met |");
        assert!(time_row(&comparison(&[61.0], &[100.0])).ends_with("| 0.61 | 0.6 missed |"));
        let expected = serde_json::json!({"work": "one-create", "metric": "time", "ours": 31.0, "upstream": 62.0});
        assert_eq!(serde_json::to_value(&met.medians()[0]).unwrap(), expected);
    }

    #[test]
    fn one_side_alone_gives_no_ratio() {
        let alone = comparison(&[30.0], &[]);
        assert_eq!(time_row(&alone), "| one-create | time | 30.0 s (30.0–30.0) | | | |");
        assert_eq!(alone.medians(), []);
    }
}
