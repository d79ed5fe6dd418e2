//! Generated and outsize input, thrown at the real binaries under a cap on memory and time.

mod core_limits;
mod dice;
mod generated;
mod provider;
mod provider_limits;
mod requests;
mod verdict;

use std::process::Command;

use poolwright_e2e::*;

/// Processor time, so that a busy machine makes no difference.
const SECONDS: u32 = 60;

/// One of our programs, which the kernel ends if it takes more than `mebibytes` or [`SECONDS`].
fn capped(program: &str, mebibytes: u32) -> Result<Command> {
    let script =
        format!(r#"ulimit -d {} && ulimit -t {SECONDS} && exec "$0" "$@""#, mebibytes << 10);
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script).arg(binary(program)?);
    // The threads' stacks count, and there would be one for each processor.
    command.env_clear().env("NO_COLOR", "1").env("TOKIO_WORKER_THREADS", "2");
    Ok(command)
}

/// An object that is nested this deep.
fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| Value::from_iter([("a", inner)]))
}
