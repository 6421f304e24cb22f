//! `hack/bench`.

mod alone;
mod compared;
mod fleet;
mod nodes;
mod plot;
mod report;
mod testbed;
mod usage;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use capstan_lab::{progress, tools, user};
use clap::{Parser, ValueEnum};

use self::report::Comparison;
use self::testbed::Side;

/// Measure Capstan's bootstrap and control-plane providers beside upstream's, and then Capstan alone
#[derive(Parser)]
#[command(bin_name = "hack/bench")]
struct Arguments {
    /// What to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// Run only the comparisons, and print their medians as JSON. The table goes to standard error
    #[arg(long)]
    json: bool,
    /// How many times each side runs each comparison
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroUsize,
    /// Run only one side of each comparison, to profile it
    #[arg(long, conflicts_with = "json")]
    side: Option<Side>,
    /// Run nothing: read what --json printed from standard input, and draw it as SVG
    #[arg(long, value_name = "FILE", exclusive = true)]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Benchmark {
    /// Compared: one in-memory cluster is created and upgraded
    One,
    /// Compared: 30 are
    Fleet,
    /// Compared: a cluster of real nodes is upgraded
    Real,
    /// Compared: one whose machines take 120 s to boot is created, and upgraded with a surge of 3 on our side
    Slow,
    /// Compared: the same upgrade, with the default surge
    SlowDefault,
    /// The fleet grows to 1,000 clusters
    Growth,
    /// 10,000 unrelated Secrets appear on either side
    Secrets,
    /// 40% of the clusters stop answering
    Stalled,
    /// The API server restarts, or the leaders are killed, during a fleet's creation
    Crashes,
    /// The infrastructure operator idles with 100 clusters
    Idle,
    /// `capstan render` reads 300 clusters, and then 3,000
    Render,
}

impl Benchmark {
    fn is_compared(self) -> bool {
        matches!(self, Self::One | Self::Fleet | Self::Real | Self::Slow | Self::SlowDefault)
    }
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    if let Some(file) = &arguments.plot {
        let medians: Vec<_> =
            serde_json::from_reader(std::io::stdin()).context("standard input is not what --json prints")?;
        return plot::draw(&medians, file);
    }
    let (named, mut benchmarks) = (&arguments.benchmarks, Benchmark::value_variants().to_vec());
    ensure!(!arguments.json || named.iter().all(|it| it.is_compared()), "--json is for the comparisons");
    benchmarks.retain(|it| if named.is_empty() { it.is_compared() || !arguments.json } else { named.contains(it) });
    user::become_root()?;
    tools::optimise_go_programs();

    let mut comparison = Comparison::default();
    let mut sides = arguments.side.map_or(vec![Side::Ours, Side::Upstream], |side| vec![side]);
    for repeat in 1..=arguments.repeats.get() {
        for benchmark in benchmarks.iter().filter(|it| it.is_compared()) {
            for side in &sides {
                progress!("{benchmark:?}, {side:?}: run {repeat} of {}", arguments.repeats);
                let runs = match benchmark {
                    Benchmark::One => compared::in_memory(*side, "one", 1),
                    Benchmark::Fleet => compared::in_memory(*side, "fleet", fleet::SIZE),
                    Benchmark::Real => nodes::real(*side),
                    Benchmark::Slow => nodes::slow(*side),
                    _ => nodes::slow_default(*side),
                };
                runs?.into_iter().for_each(|(work, usage)| comparison.add(work, *side, usage));
            }
        }
        // Neither side always finds the machine as the other left it.
        sides.reverse();
    }
    if arguments.json {
        eprint!("{comparison}");
        println!("{}", serde_json::to_string_pretty(&comparison.medians())?);
    } else {
        print!("{comparison}");
    }

    for benchmark in benchmarks {
        let findings = match benchmark {
            Benchmark::One | Benchmark::Fleet | Benchmark::Real | Benchmark::Slow | Benchmark::SlowDefault => continue,
            Benchmark::Growth => alone::growth::run(),
            Benchmark::Secrets => alone::secrets::run(),
            Benchmark::Stalled => alone::stalled::run(),
            Benchmark::Crashes => alone::crashes::run(),
            Benchmark::Idle => alone::idle::run(),
            Benchmark::Render => alone::render::run(),
        };
        println!("\n{benchmark:?}:\n  {}", findings.with_context(|| format!("{benchmark:?} failed"))?.join("\n  "));
    }
    Ok(())
}
