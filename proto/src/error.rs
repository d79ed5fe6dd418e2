//! The protocol's errors, to and from a gRPC status with `google.rpc` details.

use std::{collections::HashMap, fmt, time::Duration};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{Problem, Reason};

const DOMAIN: &str = "poolwright.dev";
const REASON_PREFIX: &str = "REASON_";

/// A status travels in headers. Past 8 or 16 KiB of those a caller sees only a broken stream.
const LONGEST_MESSAGE: usize = 1500;
const LONGEST_FIELD: usize = 300;

/// A failed call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Error {
    /// Decides what the caller does next.
    pub code: Code,
    /// The cause, for programs.
    pub reason: Reason,
    /// What failed and what to do, for people.
    pub message: String,
    /// The path of the field at fault, such as `spec.config.minSize`.
    pub field: Option<String>,
    /// How long to wait before a retry.
    pub retry_after: Option<Duration>,
}

impl Error {
    /// An error with any code.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            reason: Reason::Unspecified,
            message: message.into(),
            field: None,
            retry_after: None,
        }
    }

    /// An error with the code that goes with `reason`.
    pub fn because(reason: Reason, message: impl Into<String>) -> Self {
        let code = match reason {
            Reason::Unspecified => Code::Unknown,
            Reason::InvalidConfig => Code::InvalidArgument,
            Reason::MissingDependency
            | Reason::NotReady
            | Reason::Immutable
            | Reason::BootstrapFailed => Code::FailedPrecondition,
            Reason::OwnedByOther | Reason::NotAdopted => Code::AlreadyExists,
            Reason::AccessDenied => Code::PermissionDenied,
            Reason::Quota | Reason::Capacity | Reason::Throttled => Code::ResourceExhausted,
            Reason::Conflict => Code::Aborted,
        };
        Self { reason, ..Self::new(code, message) }
    }

    /// A field has a value that can never work.
    pub fn invalid(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::because(Reason::InvalidConfig, message).at(field)
    }

    /// The cloud said that the pool is absent.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message)
    }

    /// The cloud gave no usable answer, so a write may or may not have happened.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    /// Names the field at fault.
    #[must_use]
    pub fn at(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    /// Says when to retry.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) => write!(f, "{field}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for Status {
    fn from(mut error: Error) -> Self {
        abridge(&mut error.message, LONGEST_MESSAGE);
        error.field.iter_mut().for_each(|field| abridge(field, LONGEST_FIELD));
        let mut details = ErrorDetails::new();
        if error.reason != Reason::Unspecified {
            let reason = error.reason.as_str_name().trim_start_matches(REASON_PREFIX);
            details.set_error_info(reason, DOMAIN, HashMap::new());
        }
        if let Some(field) = &error.field {
            details.add_bad_request_violation(field, &error.message);
        }
        if error.retry_after.is_some() {
            details.set_retry_info(error.retry_after);
        }
        // The message repeats the field, for clients that do not read details.
        Status::with_error_details(error.code, error.to_string(), details)
    }
}

/// Cuts out the middle, since a message ends with its remedy.
fn abridge(text: &mut String, most: usize) {
    if text.len() > most {
        let middle =
            text.floor_char_boundary(most / 2)..text.ceil_char_boundary(text.len() - most / 2);
        text.replace_range(middle, "…");
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let details = status.get_error_details();
        let reason = details
            .error_info()
            .filter(|info| info.domain == DOMAIN)
            .and_then(|info| Reason::from_str_name(&format!("{REASON_PREFIX}{}", info.reason)));
        let field = details
            .bad_request()
            .and_then(|bad| bad.field_violations.first())
            .map(|v| v.field.clone());
        let bare =
            field.as_ref().and_then(|field| status.message().strip_prefix(&format!("{field}: ")));
        Self {
            code: status.code(),
            reason: reason.unwrap_or_default(),
            message: bare.unwrap_or(status.message()).to_owned(),
            field,
            retry_after: details.retry_info().and_then(|info| info.retry_delay),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { reason: error.reason.into(), message: error.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_the_wire() {
        for error in [
            Error::invalid("spec.config.minSize", "must not be negative"),
            Error::because(Reason::Throttled, "slow down").retry_after(Duration::from_millis(1500)),
            Error::not_found("no such pool"),
        ] {
            assert_eq!(Error::from(Status::from(error.clone())), error);
        }
    }

    #[test]
    fn a_long_error_fits_in_headers_and_keeps_its_remedy() {
        let long = "名".repeat(9000);
        let status = Status::from(Error::invalid(&long, format!("{long} is unknown; correct it")));
        assert!(status.message().ends_with("名 is unknown; correct it"));
        let response = status.into_http::<()>();
        assert!(response.headers().values().map(|value| value.len()).sum::<usize>() < 12 << 10);
    }

    #[test]
    fn the_status_message_names_the_field() {
        let status = Status::from(Error::invalid("pool.name", "is required"));
        assert_eq!(
            (status.code(), status.message()),
            (Code::InvalidArgument, "pool.name: is required")
        );
    }
}
