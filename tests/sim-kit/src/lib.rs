//! What the cloud simulators share: a clock, a record of calls, injected faults, and the
//! hand-over of instances to whatever plays their kubelets.

mod calls;
mod clock;
mod faults;
mod fleet;
mod life;

pub use calls::{Call, CallLog};
pub use clock::Clock;
pub use faults::{Effect, Fault, Faults};
pub use fleet::{EndedBy, Fleet, Host, NoFleet};
pub use life::Life;
