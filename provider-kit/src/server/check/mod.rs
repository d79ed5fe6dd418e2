//! The checks and defaults that the protocol states for each request, so that no provider repeats them.

mod fields;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use poolwright_proto::*;

use crate::Result;

/// The kinds that a pool may be of, and whether each is a machine. Empty allows any.
pub(crate) struct Kinds(Vec<(String, KindType)>);

impl Kinds {
    pub(crate) fn new(kinds: &[Kind]) -> Self {
        let kinds = kinds.iter().map(|kind| (kind.name.clone(), kind.r#type()));
        Self(kinds.filter(|(_, of)| matches!(of, KindType::Pool | KindType::Machine)).collect())
    }

    /// Fills in an empty `kind`, and says what it stands for.
    fn resolve(&self, kind: &mut String) -> Result<KindType> {
        let Some((first, _)) = self.0.first() else { return Ok(KindType::Pool) };
        if kind.is_empty() {
            kind.clone_from(first);
        }
        self.0.iter().find(|(name, _)| name == kind).map(|(_, of)| *of).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|(name, _)| name.as_str()).collect();
            Error::invalid("pool.kind", format!("must be one of {}", names.join(", ")))
        })
    }
}

pub(crate) trait Check {
    /// Refuses a request that can never work, and fills in what a good one left out.
    fn check(&mut self, kinds: &Kinds) -> Result<()>;

    /// The time past which no write may start.
    fn not_after(&self) -> Option<Timestamp> {
        None
    }
}

impl Check for CreatePoolRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        let kind = fields::pool(&mut self.pool, kinds)?;
        fields::credentials(&mut self.credentials)?;
        fields::spec(fields::required("spec", &mut self.spec)?)?;
        fields::size(self.size, kind)
    }

    fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }
}

impl Check for UpdatePoolRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        let kind = fields::pool(&mut self.pool, kinds)?;
        fields::credentials(&mut self.credentials)?;
        self.spec.iter_mut().try_for_each(fields::spec)?;
        fields::size(self.size, kind)?;
        fields::ids("remove_instance_ids", &self.remove_instance_ids)?;
        fields::ids("keep_held_instance_ids", &self.keep_held_instance_ids)?;
        fields::hold(self.hold_size_until, kind, SystemTime::now())?;
        // Read as the default, a value from a later protocol would let the cloud end undrained nodes.
        if ScaleIn::try_from(self.scale_in).is_err() {
            return Err(Error::invalid(
                "scale_in",
                format!("{} is not a known value", self.scale_in),
            ));
        }
        if self.adopt && self.spec.is_none() {
            return Err(Error::invalid("spec", "is required with adopt"));
        }
        Ok(())
    }

    fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }
}

impl Check for DeletePoolRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        fields::pool(&mut self.pool, kinds)?;
        fields::credentials(&mut self.credentials)
    }

    fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }
}

impl Check for ListInstancesRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        fields::pool(&mut self.pool, kinds)?;
        fields::credentials(&mut self.credentials)?;
        if self.page_size < 0 {
            return Err(Error::invalid("page_size", "must not be negative"));
        }
        fields::max_age(self.max_age)
    }
}

impl Check for BatchListInstancesRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        if !(1..=MAX_BATCH_SIZE).contains(&self.pools.len()) {
            return Err(Error::invalid("pools", format!("must be from 1 to {MAX_BATCH_SIZE}")));
        }
        for (place, pool) in self.pools.iter_mut().enumerate() {
            let mut checked = Some(std::mem::take(pool));
            fields::pool(&mut checked, kinds)
                .map_err(|error| Error::invalid(format!("pools[{place}]"), error.to_string()))?;
            *pool = checked.unwrap_or_default();
        }
        fields::credentials(&mut self.credentials)?;
        fields::max_age(self.max_age)
    }
}

impl Check for RefreshInstancesRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        if fields::pool(&mut self.pool, kinds)? == KindType::Machine {
            return Err(Error::invalid(
                "pool.kind",
                "a machine's instance is never replaced; delete it and create another",
            ));
        }
        fields::credentials(&mut self.credentials)?;
        self.spec.iter_mut().try_for_each(fields::spec)?;
        if self.cancel && !self.instance_ids.is_empty() {
            return Err(Error::invalid("cancel", "is not allowed with instance_ids"));
        }
        fields::ids("instance_ids", &self.instance_ids)
    }

    fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }
}

impl Check for PlanPoolRequest {
    fn check(&mut self, kinds: &Kinds) -> Result<()> {
        fields::pool(&mut self.pool, kinds)?;
        fields::credentials(&mut self.credentials)?;
        fields::spec(fields::required("spec", &mut self.spec)?)
    }
}

impl Check for CheckClusterRequest {
    fn check(&mut self, _: &Kinds) -> Result<()> {
        fields::cluster(&mut self.cluster)?;
        fields::credentials(&mut self.credentials)
    }
}

impl Check for ListPoolsRequest {
    fn check(&mut self, _: &Kinds) -> Result<()> {
        fields::cluster(&mut self.cluster)?;
        fields::credentials(&mut self.credentials)
    }
}

impl Check for SuggestPoolRequest {
    fn check(&mut self, _: &Kinds) -> Result<()> {
        fields::cluster(&mut self.cluster)?;
        if !(1..=MAX_POOL_SIZE as usize).contains(&self.nodes.len()) {
            return Err(Error::invalid("nodes", format!("must be from 1 to {MAX_POOL_SIZE}")));
        }
        fields::credentials(&mut self.credentials)
    }
}
