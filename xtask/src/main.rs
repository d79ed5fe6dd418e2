//! `cargo xtask`: sets up what is missing, then runs the demo, the tests or a sandbox.

mod artefacts;
mod background;
mod cargo;
mod dist;
mod images;
mod machine;
mod python;
mod real_node;
mod release;
mod shell;
mod tool_downloads;
mod tools;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

use crate::shell::run;

/// Poolwright's development commands.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run pools and sets on simulated clouds, from creation through rollouts to deletion.
    Demo {
        /// Use real hosts, kubelets and Pods in place of the clouds. It needs root on Linux.
        #[arg(long)]
        real: bool,
        /// With --real: use fewer hosts, and leave out the bad change and the killed host.
        #[arg(long, requires = "real")]
        short: bool,
    },
    /// Run the tests.
    Test {
        /// For the test binaries: parts of test names, or flags such as --nocapture.
        #[arg(allow_hyphen_values = true)]
        filter: Vec<String>,
    },
    /// Test the promises at length, under crashes and faults.
    #[command(disable_help_flag = true)]
    Soak {
        /// What to run; see --help.
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Install all the tools that the tests and linters need.
    Tools,
    /// Time core beside upstream Cluster API's and a bare client, on release builds.
    #[command(disable_help_flag = true)]
    Bench {
        /// What to measure; see --help.
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Time the hosts provider on hosts with a real sshd. It needs root.
    TimeHosts {
        /// How many hosts to make.
        #[arg(default_value = "200")]
        count: String,
    },
    /// Start a sandbox in the background and write .sandbox/env.
    Up {
        /// Start with one Node of such a cluster, for `poolwright init` to read.
        #[arg(long, value_parser = ["eks", "aws", "azure"])]
        cluster: Option<String>,
    },
    /// Have that sandbox's clouds interrupt, stop or impair an instance, run short, or publish an image.
    #[command(disable_help_flag = true)]
    Cloud {
        /// What happens; see --help.
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Stop that sandbox.
    Down,
    /// Build a release: the images, the packaged chart, the archive and their checksums.
    Release(artefacts::Release),
    /// Build the release archive alone.
    Dist(dist::Build),
    /// Build a container image of each binary, with no container engine.
    Images(images::Images),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo { real: false, .. } => in_sandbox(&["demo"], false),
        Task::Demo { short: false, .. } => in_sandbox(&["demo", "--real"], true),
        Task::Demo { .. } => in_sandbox(&["demo", "--real", "--short"], true),
        Task::Test { filter } => test(&filter),
        Task::Soak { args } => soak(&args),
        Task::Up { cluster } => {
            background::up(cluster, || prepare(&[tools::CONTROL_PLANE, tools::CLIENTS]))
        }
        Task::Tools => {
            tools::provide(&[tools::CONTROL_PLANE, tools::CLIENTS, tools::LINTERS].concat())
                .and_then(|()| python::interpreter().map(drop))
        }
        Task::Bench { args } => bench(&args),
        Task::TimeHosts { count } => in_sandbox(&["time-hosts", &count], true),
        Task::Cloud { args } => background::cloud(&args),
        Task::Down => background::down(),
        Task::Release(release) => make_release(&release),
        Task::Dist(build) => dist::archive(&build),
        Task::Images(options) => images::build(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// All that can be found wrong in seconds comes before the long compile.
fn prepare(needed: &[&[&str]]) -> Result<()> {
    machine::check_platform()?;
    let first_build = cargo::is_first_build()?;
    let jobs = if first_build { machine::check_can_build()? } else { None };
    tools::provide(&needed.concat())?;
    if first_build {
        eprintln!(
            "Building. The first build compiles the cloud SDKs: about 15 minutes on two cores."
        );
    }
    cargo::build(jobs)
}

fn in_sandbox(args: &[&str], on_real_hosts: bool) -> Result<()> {
    let mut command = Command::new(cargo::sandbox_binary()?);
    command.args(args);
    if on_real_hosts {
        tools::provide(tools::CLIENTS)?;
        let plugins = real_node::prepare().context("real hosts cannot run here")?;
        command.env(real_node::VARIABLE, plugins);
    }
    prepare(&[tools::CONTROL_PLANE])?;
    shell::hand_over(&mut command)
}

/// Tests that each roll tens of nodes. CI has no time for them, so the soak runs them.
const LONG_TESTS: [&str; 3] =
    ["drained_rollouts::", "policies::ten_pools_under_one_budget", "bad_changes_halt_with"];

fn soak(args: &[String]) -> Result<()> {
    if args.first().is_none_or(|part| part == "long") {
        test(&LONG_TESTS.map(str::to_owned))?;
        if !args.is_empty() {
            return Ok(());
        }
    }
    prepare(&[tools::CONTROL_PLANE])?;
    let mut command = Command::new(cargo::output_folder()?.join("poolwright-soak"));
    if args.first().is_none_or(|part| part == "upgrade") {
        release::supply(&mut command)?;
    }
    shell::hand_over(command.args(args))
}

fn make_release(release: &artefacts::Release) -> Result<()> {
    if !release.verify {
        return artefacts::build(release).map(drop);
    }
    real_node::prepare().context("a release cannot be verified here")?;
    let folder = artefacts::build(release)?;
    run(test_command(&["pods::".to_owned()])?.env(artefacts::VARIABLE, folder))
}

fn test(filter: &[String]) -> Result<()> {
    run(&mut test_command(filter)?)
}

fn test_command(filter: &[String]) -> Result<Command> {
    prepare(&[tools::CONTROL_PLANE, tools::CLIENTS, &["helm", "kubeadm"]])?;
    let mut command = cargo::command();
    command.args(["test", "--workspace", "--locked", "--no-fail-fast", "--"]).args(filter);
    if filter.is_empty() {
        command.args(LONG_TESTS.map(|name| format!("--skip={name}")));
    }
    command.env("PATH", tools::search_path()?);
    match python::interpreter() {
        Ok(python) => drop(command.env(python::VARIABLE, python)),
        Err(error) => eprintln!("The tests that need Python cannot run: {error:#}"),
    }
    match real_node::prepare() {
        Ok(plugins) => drop(command.env(real_node::VARIABLE, plugins)),
        Err(error) => eprintln!("The tests on a real kubelet cannot run: {error:#}"),
    }
    release::supply(&mut command)?;
    // End-to-end tests mostly wait, and bound their own load.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", "8");
    }
    Ok(command)
}

fn bench(args: &[String]) -> Result<()> {
    anyhow::ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, and so needs Linux");
    tools::provide(&[tools::CONTROL_PLANE, tools::CLIENTS].concat())?;
    let programs = ["", "-bench", "-core", "-provider-aws", "-provider-azure"];
    let programs = programs.map(|suffix| format!("--bin=poolwright{suffix}"));
    run(cargo::command().args(["build", "--release", "--locked", "--workspace"]).args(programs))?;
    let program = cargo::output_folder()?.with_file_name("release").join("poolwright-bench");
    shell::hand_over(Command::new(program).args(args))
}
