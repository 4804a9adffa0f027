//! Logging in: a password with each request, or a token for each scope, as the registry asks. Both expire, and
//! not every registry says so with a challenge, so any denial is answered by logging in again.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;
use tmpl_base::error::{Error, Result};
use tmpl_model::pin::Reference;

use super::Client;
use super::credentials::{self, Credentials};
use super::errors::{Failure, Refusal, expect};
use super::transport::{Access, SHORT_PATIENCE, body};
use crate::net::{FetchError, StallTimeout};

static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([a-zA-Z_]+)=(?:"([^"]*)"|([^, ]*))"#).expect("a constant"));

#[derive(Default)]
pub struct Session {
    /// Looked for only when the registry asks, and again when it refuses them.
    credentials: Option<Option<Credentials>>,
    challenge: Option<Challenge>,
    password: Option<HeaderValue>,
    tokens: HashMap<Vec<String>, HeaderValue>,
}

#[derive(Clone)]
enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String>, scope: Option<String> },
}

/// What has been tried for one request.
#[derive(Default)]
pub struct Renewal {
    /// Those of its login.
    credentials: Option<Option<Credentials>>,
    /// They were looked for during this request, so looking again would find the same.
    is_fresh: bool,
}

impl Session {
    pub fn header(&self, scopes: &[String]) -> Option<HeaderValue> {
        self.tokens.get(scopes).or(self.password.as_ref()).cloned()
    }

    pub fn source(&self) -> Option<String> {
        Some(self.credentials.as_ref()?.as_ref()?.source.clone())
    }

    /// A server may repeat what it was sent.
    pub fn redact(&self, words: &str) -> String {
        let own = self.credentials.iter().flatten().flat_map(|it| [encoded(it), it.secret.clone()]);
        let tokens =
            self.tokens.values().filter_map(|it| Some(it.to_str().ok()?.split_once(' ')?.1.to_owned()));
        own.chain(tokens)
            .filter(|secret| !secret.is_empty())
            .fold(words.to_owned(), |words, secret| words.replace(&secret, "***"))
    }
}

impl Challenge {
    fn of(response: &Response) -> Option<Self> {
        let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| {
            let header = header.to_str().ok()?;
            let parameter = |name: &str| {
                let found = PARAMETER.captures_iter(header).find(|it| it[1].eq_ignore_ascii_case(name))?;
                Some(found.get(2).or(found.get(3))?.as_str().to_owned())
            };
            match header.split(' ').next()?.to_ascii_lowercase().as_str() {
                "basic" => Some(Self::Basic),
                "bearer" => Some(Self::Bearer {
                    realm: parameter("realm")?.parse().ok()?,
                    service: parameter("service"),
                    scope: parameter("scope"),
                }),
                _ => None,
            }
        });
        challenges.min_by_key(|challenge| matches!(challenge, Self::Basic))
    }

    fn without_scope(self) -> Self {
        match self {
            Self::Bearer { realm, service, .. } => Self::Bearer { realm, service, scope: None },
            basic => basic,
        }
    }
}

impl Client {
    /// Does what `docker login` does to try credentials. Returns where they came from, if the registry wants any.
    pub async fn check_login(&self, reference: &Reference) -> Result<Option<String>> {
        let ask = async || expect(self.send(reference, Access::Login, Method::GET, "/v2/", Ok).await?).await;
        let outcome = self.retry(reference, ask).await;
        match (outcome, self.host(reference, |host| host.session.source())) {
            (Ok(_), source) => Ok(source),
            (Err(failure), Some(_)) if failure.is_denial() => {
                let (host, said) = (&reference.host, self.describe(reference, &failure));
                let error = Error::failed(format!("{host} refuses the credentials: {said}"));
                Err(self.with_source(reference, error).hint(format!("run `docker login {host}`")))
            }
            (Err(failure), _) => Err(self.explain(reference, "log in for", failure)),
        }
    }

    /// Answers a denial: first with a new token, and then with new credentials. Returns whether there is
    /// now something else to send than `sent`.
    pub(super) async fn renew(
        &self,
        reference: &Reference,
        denial: &Response,
        sent: Option<&HeaderValue>,
        scopes: &[String],
        renewal: &mut Renewal,
    ) -> Result<bool, Failure> {
        let Some(challenge) = self.challenge(reference, denial).await? else { return Ok(false) };
        let mut outcome = Ok(false);
        if renewal.credentials.is_none() {
            let known = self.host(reference, |host| host.session.credentials.clone());
            renewal.is_fresh = known.is_none();
            let credentials = match known {
                Some(known) => known,
                None => self.find_credentials(reference).await?,
            };
            match self.log_in(reference, &challenge, scopes, credentials.as_ref()).await {
                Ok(()) => {
                    outcome = Ok(self.host(reference, |host| host.session.header(scopes)).as_ref() != sent)
                }
                Err(failure) if failure.is_denial() => outcome = Err(failure),
                Err(failure) => return Err(failure),
            }
            renewal.credentials = Some(credentials);
        }
        if matches!(outcome, Ok(true)) || std::mem::replace(&mut renewal.is_fresh, true) {
            return outcome;
        }
        let credentials = self.find_credentials(reference).await?;
        if renewal.credentials.as_ref() == Some(&credentials) {
            return outcome;
        }
        self.log_in(reference, &challenge, scopes, credentials.as_ref()).await.map(|()| true)
    }

    async fn find_credentials(&self, reference: &Reference) -> Result<Option<Credentials>> {
        let credentials = credentials::find(&reference.host, &self.ui).await?;
        self.host(reference, |host| host.session.credentials = Some(credentials.clone()));
        Ok(credentials)
    }

    async fn challenge(
        &self,
        reference: &Reference,
        denial: &Response,
    ) -> Result<Option<Challenge>, Failure> {
        let known = self.host(reference, |host| host.session.challenge.clone());
        let challenge = match (Challenge::of(denial), known) {
            // Harbor asks for a password once a token has expired.
            (Some(Challenge::Basic) | None, Some(known)) => Some(known),
            (Some(given), _) => Some(given),
            // Some ask only at their root.
            (None, None) => {
                let root = self.http(reference)?.get(self.url(reference, "/v2/")?);
                Challenge::of(&StallTimeout::new(SHORT_PATIENCE).send(root).await?)
                    .map(Challenge::without_scope)
            }
        };
        self.host(reference, |host| host.session.challenge = challenge.clone().map(Challenge::without_scope));
        Ok(challenge)
    }

    async fn log_in(
        &self,
        reference: &Reference,
        challenge: &Challenge,
        scopes: &[String],
        credentials: Option<&Credentials>,
    ) -> Result<(), Failure> {
        let Challenge::Bearer { realm, service, scope } = challenge else {
            let password = credentials.map(|it| secret_header("Basic", &encoded(it))).transpose()?;
            self.host(reference, |host| host.session.password = password);
            return Ok(());
        };
        if self.url(reference, "")?.scheme() == "https" && realm.scheme() != "https" {
            return Err(FetchError::Refused("the registry asks for a login without TLS".into()).into());
        }
        let (http, stall_timeout) = (self.http(reference)?, StallTimeout::new(SHORT_PATIENCE));
        let wanted = with_demanded(scopes, scope.as_deref().unwrap_or_default());
        let mut asked = Url::clone(realm);
        asked.query_pairs_mut().extend_pairs(service.iter().map(|service| ("service", service)));

        let mut response = None;
        if let Some(Credentials { secret, is_token: true, .. }) = credentials {
            // An address is borrowed for its encoding, which is that of a form.
            let mut form = asked.clone();
            form.query_pairs_mut()
                .extend_pairs([
                    ("grant_type", "refresh_token"),
                    ("client_id", "tmpl"),
                    ("refresh_token", secret),
                ])
                .extend_pairs((!wanted.is_empty()).then(|| ("scope", wanted.join(" "))));
            let post = http.post(realm.clone()).header("content-type", "application/x-www-form-urlencoded");
            let answer = stall_timeout.send(post.body(form.query().unwrap_or_default().to_owned())).await?;
            // Not every service has this way in.
            let is_unknown =
                matches!(answer.status(), StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED);
            response = (!is_unknown).then_some(answer);
        }
        let response = match response {
            Some(response) => response,
            None => {
                asked.query_pairs_mut().extend_pairs(wanted.iter().map(|scope| ("scope", scope)));
                let get = credentials
                    .iter()
                    .fold(http.get(asked), |it, who| it.basic_auth(&who.user, Some(&who.secret)));
                stall_timeout.send(get).await?
            }
        };
        if !response.status().is_success() {
            let mut refusal = Refusal::of(response).await;
            refusal.at_login = true;
            return Err(Failure::Refusal(refusal));
        }
        let token = token_in(&body(response, 1 << 20).await?)?;
        self.host(reference, |host| host.session.tokens.insert(scopes.to_vec(), token));
        Ok(())
    }
}

/// `scopes`, and what a challenge demands beyond them, such as Azure's `metadata_read` for a list of tags.
fn with_demanded<'a>(scopes: &'a [String], demanded: &'a str) -> Vec<&'a str> {
    let covers = |own: &str, scope: &str| {
        own.rsplit_once(':').zip(scope.rsplit_once(':')).is_some_and(|((own, has), (name, needs))| {
            own == name && needs.split(',').all(|action| has.split(',').any(|it| it == action))
        })
    };
    // The challenge of GHCR's root names a repository that is only an example.
    let is_new = |scope: &&str| !scopes.is_empty() && !scopes.iter().any(|own| covers(own, scope));
    demanded.split_whitespace().filter(is_new).chain(scopes.iter().map(String::as_str)).collect()
}

fn token_in(answer: &[u8]) -> Result<HeaderValue, FetchError> {
    #[derive(Default, Deserialize)]
    struct Answer {
        token: Option<String>,
        access_token: Option<String>,
    }

    let Answer { token, access_token } = serde_json::from_slice(answer).unwrap_or_default();
    // Harbor sends both, and one is empty.
    let token = access_token.into_iter().chain(token).find(|token| !token.is_empty());
    secret_header("Bearer", &token.ok_or_else(|| FetchError::Refused("the login gave no token".into()))?)
}

fn encoded(credentials: &Credentials) -> String {
    BASE64_STANDARD.encode(format!("{}:{}", credentials.user, credentials.secret))
}

fn secret_header(scheme: &str, secret: &str) -> Result<HeaderValue, FetchError> {
    let mut header = HeaderValue::try_from(format!("{scheme} {secret}"))
        .map_err(|_| FetchError::Refused("the login gave a token that cannot be sent".into()))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(secret: &str, words: &str) -> String {
        let credentials =
            Credentials { user: "me".into(), secret: secret.into(), is_token: false, source: String::new() };
        Session { credentials: Some(Some(credentials)), ..Session::default() }.redact(words)
    }

    #[test]
    fn an_empty_password_hides_nothing_but_its_header() {
        assert_eq!(redacted("hush", "hush is wrong, in bWU6aHVzaA=="), "*** is wrong, in ***");
        assert_eq!(redacted("", "no password in bWU6"), "no password in ***");
    }
}
