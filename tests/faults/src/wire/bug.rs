//! Planted bugs, which show that the checker can fail. A proxy plays them, so the binaries have none.

use poolwright_proto::*;
use tonic::Status;

/// A way for a run to break a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A drain finds no Pods.
    HidesPods,
    /// A rollout finds no Pods of the workloads that it moves.
    HidesWorkloads,
    /// A new pool gets one instance too many.
    LaunchesOneMore,
    /// A pool that should surge goes to zero.
    EmptiesThePool,
    /// DeletePool does nothing, and says that nothing is left.
    ForgetsToDelete,
    /// DeletePool always says that something is left.
    NeverFinishesDeleting,
    /// An error quotes the bootstrap data.
    QuotesTheSecret,
    /// UpdatePool does nothing.
    IgnoresUpdates,
    /// An instance has another address in each list.
    Fidgets,
}

/// A message that a bug may alter.
pub(super) trait Tamper {
    /// Of a request, may return the answer to give in the provider's place.
    fn tamper(&mut self, _: Bug) -> Option<Result<(), Status>> {
        None
    }
}

impl Tamper for CreatePoolRequest {
    fn tamper(&mut self, bug: Bug) -> Option<Result<(), Status>> {
        if bug == Bug::LaunchesOneMore {
            self.size = self.size.map(|size| size + 1);
        }
        let data = String::from_utf8_lossy(&self.spec.as_ref()?.bootstrap.as_ref()?.data);
        (bug == Bug::QuotesTheSecret).then(|| Err(Status::invalid_argument(data)))
    }
}

impl Tamper for UpdatePoolRequest {
    fn tamper(&mut self, bug: Bug) -> Option<Result<(), Status>> {
        if bug == Bug::EmptiesThePool && self.size.is_some() {
            (self.size, self.scale_in) = (Some(0), ScaleIn::Unspecified.into());
        }
        (bug == Bug::IgnoresUpdates).then_some(Ok(()))
    }
}

impl Tamper for DeletePoolRequest {
    fn tamper(&mut self, bug: Bug) -> Option<Result<(), Status>> {
        (bug == Bug::ForgetsToDelete).then_some(Ok(()))
    }
}

impl Tamper for DeletePoolResponse {
    fn tamper(&mut self, bug: Bug) -> Option<Result<(), Status>> {
        self.remaining.extend((bug == Bug::NeverFinishesDeleting).then(|| "a ghost".to_owned()));
        None
    }
}

impl Tamper for ListInstancesResponse {
    fn tamper(&mut self, bug: Bug) -> Option<Result<(), Status>> {
        if bug == Bug::Fidgets {
            let address = self.instances.first_mut()?.addresses.first_mut()?;
            address.address = std::net::Ipv4Addr::from(rand::random::<u32>()).to_string();
        }
        None
    }
}

impl Tamper for BatchListInstancesResponse {
    fn tamper(&mut self, bug: Bug) -> Option<Result<(), Status>> {
        self.answers.iter_mut().find_map(|answer| answer.page.as_mut()?.tamper(bug))
    }
}

impl Tamper for BatchListInstancesRequest {}
impl Tamper for CheckClusterRequest {}
impl Tamper for CheckClusterResponse {}
impl Tamper for CreatePoolResponse {}
impl Tamper for GetProviderInfoRequest {}
impl Tamper for GetProviderInfoResponse {}
impl Tamper for ListInstancesRequest {}
impl Tamper for PlanPoolRequest {}
impl Tamper for PlanPoolResponse {}
impl Tamper for RefreshInstancesRequest {}
impl Tamper for RefreshInstancesResponse {}
impl Tamper for UpdatePoolResponse {}
