//! Reads the bodies of requests, within a limit on each and on all of them together.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The room that a server has for requests.
#[derive(Clone, Debug)]
pub struct Intake {
    largest: usize,
    room: Arc<Semaphore>,
}

/// A request's share of the room, which is free again when this is dropped.
#[derive(Debug)]
pub struct Share(Option<OwnedSemaphorePermit>);

/// Why a body was not read.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// It can never be read.
    #[error("the request is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// Other requests have the room for now.
    #[error("there is no room for the request")]
    Full,
    /// The caller broke off.
    #[error("the request broke off")]
    Broken(#[source] axum::Error),
}

impl Intake {
    /// Takes bodies of up to `largest` bytes, and `total` bytes at a time.
    pub fn new(largest: usize, total: usize) -> Self {
        Self { largest, room: Arc::new(Semaphore::new(total)) }
    }

    /// Only bytes that have arrived take room, so a length that is merely claimed starves nobody.
    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, Share), Refusal> {
        if body.size_hint().lower() > self.largest as u64 {
            return Err(Refusal::TooLarge(self.largest));
        }
        let (mut chunks, mut bytes, mut share) = (body.into_data_stream(), Vec::new(), Share(None));
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(Refusal::Broken)?;
            let length = u32::try_from(chunk.len()).ok();
            let length = length.filter(|_| bytes.len() + chunk.len() <= self.largest);
            let length = length.ok_or(Refusal::TooLarge(self.largest))?;
            let more = self.room.clone().try_acquire_many_owned(length).or(Err(Refusal::Full))?;
            match &mut share.0 {
                Some(held) => held.merge(more),
                None => share.0 = Some(more),
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, share))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::stream;

    use super::*;

    #[tokio::test]
    async fn a_body_is_refused_when_it_is_endless_or_others_have_the_room() {
        let intake = Intake::new(10, 15);
        let endless = Body::from_stream(stream::repeat(Ok::<_, Infallible>("abc")));
        assert!(matches!(intake.read(endless).await, Err(Refusal::TooLarge(10))));

        let (bytes, share) = intake.read("0123456789".into()).await.unwrap();
        assert_eq!(bytes, b"0123456789");
        assert!(matches!(intake.read("012345".into()).await, Err(Refusal::Full)));
        drop(share);
        assert!(intake.read("012345".into()).await.is_ok());
    }
}
