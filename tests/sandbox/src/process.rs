//! Child processes that cannot outlive their parent.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

/// A process group that is killed when this process ends, in whatever way.
///
/// The group's leader is a shell that reads from a pipe which only we hold. The kernel closes
/// that pipe even after `kill -9`, and the shell then kills its group. A second shell, outside
/// the group, waits for the first to go and removes the scratch folder.
pub(crate) struct Family {
    leader: Child,
    sweeper: Child,
    logs: PathBuf,
    members: Mutex<Vec<Arc<Process>>>,
}

impl Family {
    pub(crate) fn new(logs: &Path, scratch: &Path) -> Result<Self> {
        let shell = |script: &str| {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script, "sandbox"]).process_group(0).stderr(Stdio::null());
            command
        };
        let mut leader = shell("trap '' HUP INT TERM; read _; kill -s KILL 0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start /bin/sh")?;
        let sweeper = shell(r#"trap '' HUP INT TERM; read _; rm -rf "$1""#)
            .arg(scratch)
            .stdin(leader.stdout.take().context("the shell has no output pipe")?)
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self { leader, sweeper, logs: logs.to_owned(), members: Mutex::default() })
    }

    pub(crate) fn spawn(&self, name: &str, mut command: Command) -> Result<Arc<Process>> {
        command.process_group(self.leader.id().cast_signed()).stdin(Stdio::null());
        let process = Arc::new(Process {
            name: name.to_owned(),
            log: self.logs.join(format!("{name}.log")),
            command: Mutex::new(command),
            child: Mutex::new(None),
        });
        process.start()?;
        self.members.lock().push(process.clone());
        Ok(process)
    }

    pub(crate) fn members(&self) -> Vec<Arc<Process>> {
        self.members.lock().clone()
    }

    /// Runs `work`, unless a member exits by itself first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let watch = async {
            loop {
                self.members().iter().try_for_each(|process| process.check())?;
                tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            }
        };
        tokio::select! {
            result = work => result,
            crashed = watch => crashed,
        }
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.members().iter().rev().for_each(|process| process.kill());
        // Waiting closes the leader's input first.
        let _ = self.leader.wait();
        let _ = self.sweeper.wait();
    }
}

/// A program in the sandbox, which can be killed and started again. Its output goes to a file.
#[derive(Debug)]
pub struct Process {
    name: String,
    log: PathBuf,
    command: Mutex<Command>,
    child: Mutex<Option<Child>>,
}

impl Process {
    /// Its name, which is also that of its log.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its id, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.child.lock().as_ref().map(Child::id)
    }

    /// Starts it, unless it is running.
    pub fn start(&self) -> Result<()> {
        let mut child = self.child.lock();
        if child.is_none() {
            let log = File::options().create(true).append(true).open(&self.log)?;
            let spawned = self.command.lock().stdout(log.try_clone()?).stderr(log).spawn();
            *child = Some(spawned.with_context(|| format!("cannot start {}", self.name))?);
        }
        Ok(())
    }

    /// Ends it with no warning, as a crash would.
    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Kills it and starts it again.
    pub fn restart(&self) -> Result<()> {
        self.kill();
        self.start()
    }

    /// Whether it has stopped by itself.
    pub fn has_exited(&self) -> bool {
        self.child.lock().as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(Some(_))))
    }

    /// The command for another replica: the same, with other values for these flags.
    pub fn command_with(&self, flags: &[(&str, String)]) -> Command {
        let own = self.command.lock();
        let mut command = Command::new(own.get_program());
        command.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let is_replaced =
            |arg: &str| flags.iter().any(|(flag, _)| arg.split('=').next() == Some(flag));
        command.args(own.get_args().filter(|arg| !arg.to_str().is_some_and(is_replaced)));
        command.args(flags.iter().map(|(flag, value)| format!("{flag}={value}")));
        command
    }

    /// Freezes it, so that it holds its connections and answers nothing, or lets it go on.
    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        let child = self.child.lock();
        let pid = child.as_ref().with_context(|| format!("{} is not running", self.name))?.id();
        let signal = if frozen { Signal::SIGSTOP } else { Signal::SIGCONT };
        Ok(kill(Pid::from_raw(pid.cast_signed()), signal)?)
    }

    /// All that it has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last `count` lines of the log that contain `text`.
    pub(crate) fn tail(&self, text: &str, count: usize) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().filter(|line| line.contains(text)).collect();
        let last = &lines[lines.len().saturating_sub(count)..];
        last.iter().map(|line| format!("  {line:.600}\n")).collect()
    }

    fn check(&self) -> Result<()> {
        let status = self.child.lock().as_mut().map(Child::try_wait).transpose()?.flatten();
        let Some(status) = status else { return Ok(()) };
        let hint = match status.signal() {
            Some(signal) if signal == Signal::SIGKILL as i32 => " Is the machine out of memory?",
            _ => "",
        };
        let (name, log) = (&self.name, self.log.display());
        bail!("{name} stopped ({status}).{hint} The end of {log}:\n{}", self.tail("", 20))
    }
}
