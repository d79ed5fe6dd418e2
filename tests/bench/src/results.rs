//! The folder of results, which is brought up to date after each measurement.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::measurement::Measurement;
use crate::plan::{Contender, Step, Workload};
use crate::{chart, table};

/// The runs of each measurement.
pub(crate) type Runs = BTreeMap<(Step, Workload, usize, Contender), Vec<Measurement>>;

/// `measurements.jsonl`, and the `table.md` and `chart.svg` that are made from it.
pub struct Results {
    folder: PathBuf,
    log: File,
    runs: Runs,
}

impl Results {
    /// Starts afresh, or with `append` from what the folder holds.
    pub fn open(folder: &Path, append: bool) -> Result<Self> {
        let path = folder.join("measurements.jsonl");
        let open = || {
            fs::create_dir_all(folder)?;
            File::options().create(true).write(true).append(append).truncate(!append).open(&path)
        };
        let log = open().with_context(|| format!("cannot write {}", path.display()))?;
        let mut results = Self { folder: folder.to_owned(), log, runs: Runs::new() };
        for line in fs::read_to_string(&path)?.lines() {
            let read = serde_json::from_str(line);
            results.hold(read.with_context(|| format!("cannot append to {}", path.display()))?);
        }
        Ok(results)
    }

    /// Stores a measurement, and shows it.
    pub fn add(&mut self, measurement: Measurement) -> Result<()> {
        writeln!(self.log, "{}", serde_json::to_string(&measurement)?)?;
        eprintln!("{}", table::row(std::slice::from_ref(&measurement)));
        self.hold(measurement);
        self.publish().map(drop)
    }

    /// Writes the table and the chart, and returns the table.
    pub fn publish(&self) -> Result<String> {
        let table = table::of(&self.runs);
        fs::write(self.folder.join("table.md"), &table)?;
        fs::write(self.folder.join("chart.svg"), chart::of(&self.runs))?;
        Ok(table)
    }

    fn hold(&mut self, measurement: Measurement) {
        let Measurement { step, workload, machines, contender, .. } = measurement;
        self.runs.entry((step, workload, machines, contender)).or_default().push(measurement);
    }
}
