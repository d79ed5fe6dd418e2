//! `cargo xtask bench`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use poolwright_bench::{Plan, Results, Stage};

#[tokio::main]
async fn main() -> ExitCode {
    match run(Plan::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(plan: Plan) -> Result<()> {
    let contenders = plan.contenders()?;
    let mut results = Results::open(&plan.out, plan.append)?;
    // The contenders take turns, so that a slow spell of the machine falls on all of them.
    for _ in 0..plan.runs {
        for &workload in &plan.workloads {
            for &contender in contenders.iter().filter(|it| it.takes_part_in(workload)) {
                let stage = Stage::start(contender, workload, &plan).await?;
                stage.run(|measurement| results.add(measurement)).await?;
            }
        }
    }
    println!("{}", results.publish()?);
    eprintln!("The table, the chart and every measurement are in {}", plan.out.display());
    Ok(())
}
