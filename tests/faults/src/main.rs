//! `cargo xtask soak`: the crash sweep, and seeded runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use poolwright_faults::{Kind, Verdict, Victim, storm, sweep};

/// How many seeds in a row share a rig, and so its outages.
const SEEDS_IN_A_RIG: u64 = 40;
const CRASHES_IN_A_RIG: usize = 70;

/// Tests the promises at length. With no command, runs the sweep and the seeds 0..200.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Kill core, and then the providers, after each write of each kind's life.
    Sweep {
        /// Only these kinds.
        #[arg(long, value_delimiter = ',')]
        kind: Vec<Kind>,
        /// Only this victim.
        #[arg(long)]
        victim: Option<Victim>,
        /// Only after the Nth write of each step.
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        write: Option<u16>,
    },
    /// Run chains of edits amid random faults.
    Seeds {
        /// Seeds such as 17, or ranges such as 0..200.
        #[arg(required = true, value_parser = range)]
        seeds: Vec<Range<u64>>,
    },
}

fn range(text: &str) -> Result<Range<u64>, String> {
    let range = match text.split_once("..") {
        Some((from, to)) => from.parse().ok().zip(to.parse().ok()),
        None => text.parse().ok().and_then(|seed: u64| Some((seed, seed.checked_add(1)?))),
    };
    let range = range.map(|(from, to)| from..to).filter(|range| !range.is_empty());
    range.ok_or_else(|| "expected a seed such as 17, or a range such as 0..200".to_owned())
}

#[derive(Default)]
struct Score {
    runs: usize,
    drained: usize,
    /// The arguments that repeat each run that failed.
    failed: Vec<String>,
}

impl Score {
    fn add(&mut self, again: String, verdict: &Verdict) {
        (self.runs, self.drained) = (self.runs + 1, self.drained + verdict.drained);
        if !verdict.violations.is_empty() {
            println!("\nFAILED {again}");
            verdict.violations.iter().for_each(|it| println!("{:?}: {}", it.invariant, it.detail));
            println!("{}", verdict.report);
            self.failed.push(again);
        }
    }
}

/// Each rig has a runtime of its own, whose end is that of its proxies.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(Box::pin(work))
}

/// A kind is done when some N is past the last write of every step.
fn run_sweep(kinds: &[Kind], victim: Victim, only: Option<usize>, score: &mut Score) -> Result<()> {
    let (mut open, mut next) = (kinds.to_vec(), only.unwrap_or(1));
    let mut crashes = BTreeMap::<_, BTreeMap<_, usize>>::new();
    while !open.is_empty() {
        let width = if only.is_some() { 1 } else { (CRASHES_IN_A_RIG / open.len()).min(20) };
        let writes = next..next + width;
        let cases = open.iter().flat_map(|kind| writes.clone().map(|write| (*kind, write)));
        let cases = Vec::from_iter(cases);
        println!("Killing {victim:?} after writes {writes:?} of {open:?}");
        for ((kind, write), (verdict, steps)) in cases.iter().zip(block_on(sweep(victim, &cases))?)
        {
            let again = format!("sweep --kind {} --victim {}", flag(kind), flag(&victim));
            score.add(format!("{again} --write {write}"), &verdict);
            for step in &steps {
                *crashes.entry(flag(kind)).or_default().entry(format!("{step:?}")).or_default() +=
                    1;
            }
            if only.is_some() || (steps.is_empty() && write + 1 == writes.end) {
                open.retain(|other| other != kind);
            }
        }
        next = writes.end;
    }
    crashes.iter().for_each(|(kind, steps)| println!("Crashes of {victim:?} on {kind}: {steps:?}"));
    Ok(())
}

fn flag(value: &impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn run_seeds(seeds: impl Iterator<Item = u64>, score: &mut Score) -> Result<()> {
    let (mut seeds, mut struck) = (seeds.peekable(), BTreeMap::<_, usize>::new());
    while let Some(climate) = seeds.peek().map(|seed| seed / SEEDS_IN_A_RIG) {
        let alike = std::iter::from_fn(|| seeds.next_if(|seed| seed / SEEDS_IN_A_RIG == climate));
        let alike = Vec::from_iter(alike);
        println!("Playing seeds {alike:?}");
        let (verdicts, tally) = block_on(storm(climate, &alike))?;
        alike.iter().zip(verdicts).for_each(|(seed, it)| score.add(format!("seeds {seed}"), &it));
        tally.into_iter().for_each(|(fault, count)| *struck.entry(fault).or_default() += count);
    }
    println!("Faults that struck: {struck:?}");
    Ok(())
}

fn main() -> Result<ExitCode> {
    let (mut score, began) = (Score::default(), Instant::now());
    let everything = || {
        let sweep = Command::Sweep { kind: Vec::new(), victim: None, write: None };
        vec![sweep, Command::Seeds { seeds: Vec::from_iter(Some(0..200)) }]
    };
    for command in Args::parse().command.map_or_else(everything, |command| vec![command]) {
        match command {
            Command::Seeds { seeds } => run_seeds(seeds.into_iter().flatten(), &mut score)?,
            Command::Sweep { kind, victim, write } => {
                let kinds = if kind.is_empty() { &Kind::ALL[..] } else { &kind };
                for victim in victim.map_or(vec![Victim::Core, Victim::Provider], |it| vec![it]) {
                    run_sweep(kinds, victim, write.map(usize::from), &mut score)?;
                }
            }
        }
    }
    let Score { runs, drained, failed } = score;
    let seconds = began.elapsed().as_secs();
    println!("{runs} runs in {seconds} s drained {drained} Nodes. {} failed.", failed.len());
    failed.iter().for_each(|again| println!("To repeat one: cargo xtask soak {again}"));
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
