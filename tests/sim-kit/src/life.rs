use std::time::SystemTime;

use serde::Serialize;

/// When an instance came and went, on the wall clock. The default begins now.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Life {
    /// When it was launched.
    pub began: SystemTime,
    /// When the cloud took on to end it, and no longer counted it towards a size.
    pub dismissed: Option<SystemTime>,
    /// When it powered off.
    pub ended: Option<SystemTime>,
}

impl Default for Life {
    fn default() -> Self {
        Self { began: SystemTime::now(), dismissed: None, ended: None }
    }
}

impl Life {
    /// Notes that it is on its way out.
    pub fn dismiss(&mut self) {
        self.dismissed.get_or_insert_with(SystemTime::now);
    }

    /// Notes that it has powered off.
    pub fn end(&mut self) {
        self.dismiss();
        self.ended.get_or_insert_with(SystemTime::now);
    }
}
