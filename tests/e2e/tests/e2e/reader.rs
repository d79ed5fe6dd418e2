//! Running the commands of the manual as they are printed.

use std::path::{Path, PathBuf};

use poolwright_e2e::*;

/// The commands of a page that begin with one of `starts`, a block each.
pub fn blocks(page: &str, starts: &[&str]) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(repository().join("docs").join(page))?;
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let wanted = |block: &&str| starts.iter().any(|start| block.starts_with(start));
    Ok(blocks.filter(wanted).map(str::to_owned).collect())
}

/// Someone at a terminal in the repository, with the sandbox's environment.
pub struct Reader<'a> {
    pub t: &'a Test,
    pub env: PathBuf,
}

impl Reader<'_> {
    pub async fn types(&self, commands: &str) -> Result<String> {
        let script = format!(". \"$1\"; cd \"$2\"\n{commands}");
        let [env, root] = [&*self.env, repository()].map(|path| path.display().to_string());
        self.t.sandbox.output(Path::new("/bin/sh"), &["-ec", &script, "sh", &env, &root]).await
    }

    pub async fn follows(&self, guide: &str) -> Result<()> {
        self.types(&blocks(guide, &["kubectl"])?.concat()).await.map(drop)
    }
}
