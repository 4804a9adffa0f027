//! What a registry says when it will not do something, and what the user can do about it.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use reqwest::{Response, StatusCode};
use serde_json::Value;
use tmpl_base::error::Error;
use tmpl_model::pin::Reference;

use super::Client;
use super::transport::body;
use crate::net::FetchError;

const MAX_WORDS: usize = 400;

/// What a proxy's page or a storage service's XML says. The rest may repeat a signed address.
static MARKED_UP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i)<(?:title|message)>([^<]*)").expect("a constant"));

pub enum Failure {
    FetchError(FetchError),
    Refusal(Refusal),
}

pub struct Refusal {
    pub status: StatusCode,
    /// It came from the service that gives tokens.
    pub at_login: bool,
    /// With the error's code, if there is one. The answer to a HEAD has none.
    words: String,
    fault: FetchError,
}

/// Passes on a response that succeeded.
pub async fn expect(response: Response) -> Result<Response, Failure> {
    if response.status().is_success() {
        return Ok(response);
    }
    Err(Failure::Refusal(Refusal::of(response).await))
}

pub fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

impl Refusal {
    pub async fn of(response: Response) -> Self {
        let (status, fault) = (response.status(), FetchError::of_status(&response));
        // The status is an answer by itself, so a body that cannot be read costs only the words.
        let words = words_in(&body(response, 1 << 16).await.unwrap_or_default());
        Self { status, at_login: false, words, fault }
    }

    pub fn says(&self, words: &str) -> bool {
        self.words.to_lowercase().contains(words)
    }
}

impl Failure {
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Refusal(refusal) if is_denial(refusal.status))
    }

    pub fn has_status(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refusal(refusal) if refusal.status == status)
    }
}

fn words_in(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let words = match serde_json::from_str::<Value>(&text) {
        Ok(json) => {
            let error = &json["errors"][0];
            let (detail, login) = (&error["detail"], ["details", "error_description", "error", "message"]);
            let said =
                [&error["code"], &error["message"], detail, &detail["message"], &detail["description"]];
            let said = said.into_iter().chain(login.map(|name| &json[name])).filter_map(Value::as_str);
            said.filter(|words| !words.is_empty()).collect::<Vec<_>>().join(": ")
        }
        Err(_) if text.trim_start().starts_with('<') => {
            MARKED_UP.captures(&text).map(|found| found[1].to_owned()).unwrap_or_default()
        }
        Err(_) => text.into_owned(),
    };
    words.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Client {
    /// A failure in words that hold nothing of the session's secrets.
    pub(super) fn describe(&self, reference: &Reference, failure: &Failure) -> String {
        let Failure::Refusal(Refusal { status, at_login, words, .. }) = failure else {
            return failure.to_string();
        };
        let words = self.host(reference, |host| host.session.redact(words));
        let words: String = words.chars().take(MAX_WORDS).collect();
        let who = if *at_login { "the registry's login" } else { "the registry" };
        format!("{who} answered {status}{}", if words.is_empty() { words } else { format!(" ({words})") })
    }

    pub(super) fn explain(&self, reference: &Reference, verb: &str, failure: Failure) -> Error {
        let message = format!("cannot {verb} {reference}: {}", self.describe(reference, &failure));
        let refusal = match failure {
            Failure::Refusal(refusal) => refusal,
            Failure::FetchError(FetchError::Local(error)) => return error,
            Failure::FetchError(fault) => {
                return Error::failed(message).hint(match fault {
                    FetchError::Mismatch(_) | FetchError::TooLong => {
                        "the registry's copy is damaged, and nothing of it was kept: push the image again"
                    }
                    FetchError::Cut(_) => "run it again",
                    FetchError::Refused(_) => "check the name, and what the registry allows",
                    other => other.hint(),
                });
            }
        };
        let (error, name) = (Error::failed(&message), reference.name());
        match refusal.status {
            StatusCode::TOO_MANY_REQUESTS => Error::capacity(message)
                .hint("try again later; a registry often allows more after `docker login`"),
            // Each service has another status for these two.
            _ if refusal.says("immutab") => {
                error.hint(format!("let the tags of {name} move: tmpl publishes by moving them"))
            }
            _ if refusal.says("quota") || refusal.says("will exceed") => {
                error.hint("delete old builds in the registry, or raise its quota")
            }
            _ if refusal.says("projectpolicyviolation") => error.hint(
                "use a Harbor project that lets unscanned and unsigned images be pulled: tmpl reads what it has just pushed",
            ),
            status if is_denial(status) => self
                .with_source(reference, error)
                .hint(format!("check the name, and run `docker login {}` as a user who may", reference.host)),
            StatusCode::NOT_FOUND if refusal.says("name_unknown") => {
                error.hint(creation(reference, &refusal))
            }
            StatusCode::PAYLOAD_TOO_LARGE => {
                error.hint("raise the limit on a request's size in the registry, or in the proxy before it")
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => error.hint(refusal.fault.hint()),
            status if status.is_server_error() => error.hint(refusal.fault.hint()),
            _ => error.hint("check the name, and what the registry allows"),
        }
    }

    pub(super) fn with_source(&self, reference: &Reference, error: Error) -> Error {
        error.detail(match self.host(reference, |host| host.session.source()) {
            Some(source) => format!("the credentials came from {source}"),
            None => "no credentials were found for it".into(),
        })
    }
}

/// How to make a repository that a push does not.
fn creation(reference: &Reference, refusal: &Refusal) -> String {
    if !refusal.says("in the registry with id") {
        return format!("create the repository {} in the registry", reference.name());
    }
    let (service, region) = match reference.host.split('.').collect::<Vec<_>>()[..] {
        ["public", "ecr", "aws"] => ("ecr-public", " --region us-east-1".to_owned()),
        [_, "dkr", _, region, ..] => ("ecr", format!(" --region {region}")),
        _ => ("ecr", String::new()),
    };
    // A public repository's path begins with its registry's alias.
    let aliased = reference.repository.split_once('/').filter(|_| service == "ecr-public");
    let name = aliased.map_or(&*reference.repository, |(_, name)| name);
    format!("create it: `aws {service} create-repository --repository-name {name}{region}`")
}

impl From<FetchError> for Failure {
    fn from(fault: FetchError) -> Self {
        Self::FetchError(fault)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::FetchError(error.into())
    }
}

impl AsRef<FetchError> for Failure {
    fn as_ref(&self) -> &FetchError {
        let (Self::FetchError(fault) | Self::Refusal(Refusal { fault, .. })) = self;
        fault
    }
}

/// Without the registry's words, which only `describe` may show.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_each_kind_of_answer_are_found() {
        for (body, words) in [
            (r#"{"errors":[{"code":"DENIED","message":"no","detail":[{"Type":"x"}]}]}"#, "DENIED: no"),
            (
                r#"{"errors":[{"code":"A","message":"b","detail":{"description":"HTTP 403"}}]}"#,
                "A: b: HTTP 403",
            ),
            (r#"{"details":"incorrect username or password"}"#, "incorrect username or password"),
            ("<Error><Message>Expired</Message><Signature>s3cret</Signature></Error>", "Expired"),
            ("<html>\n<body>s3cret</body></html>", ""),
            ("Not\n  Authorized\n", "Not Authorized"),
            ("[]", ""),
        ] {
            assert_eq!(words_in(body.as_bytes()), words);
        }
    }

    #[test]
    fn the_command_that_creates_a_repository_fits_the_host() {
        let words = "it does not exist in the registry with id '1'".to_owned();
        let refusal =
            Refusal { status: StatusCode::NOT_FOUND, at_login: false, words, fault: FetchError::TooLong };
        let hint = |name: &str| creation(&name.parse().unwrap(), &refusal);
        let private = hint("1.dkr.ecr.eu-west-1.amazonaws.com/team/app");
        assert!(private.contains("aws ecr create-repository --repository-name team/app --region eu-west-1"));
        assert!(
            hint("public.ecr.aws/alias/app").contains("ecr-public create-repository --repository-name app ")
        );
    }
}
