//! Logging in: a password with each request, or a token for each scope, as the registry asks.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Response, Url};
use serde::Deserialize;

use super::Client;
use super::credentials::{self, Credentials};
use super::transport::{SHORT_PATIENCE, body, expect};
use crate::net::{Fault, Pace};
use crate::oci::Reference;

static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([a-zA-Z_]+)=(?:"([^"]*)"|([^, ]*))"#).expect("a constant"));

#[derive(Default)]
pub struct Session {
    /// Looked for once, and only when the registry asks.
    credentials: Option<Option<Credentials>>,
    password: Option<HeaderValue>,
    tokens: HashMap<Vec<String>, HeaderValue>,
}

pub enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

impl Session {
    pub fn header(&self, scopes: &[String]) -> Option<HeaderValue> {
        self.tokens.get(scopes).or(self.password.as_ref()).cloned()
    }

    pub fn source(&self) -> Option<&str> {
        Some(&self.credentials.as_ref()?.as_ref()?.source)
    }
}

impl Challenge {
    pub fn of(response: &Response) -> Option<Self> {
        response.headers().get_all(WWW_AUTHENTICATE).iter().find_map(|header| {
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
                }),
                _ => None,
            }
        })
    }
}

impl Client {
    pub(super) async fn log_in(
        &self,
        reference: &Reference,
        challenge: &Challenge,
        scopes: &[String],
        over_tls: bool,
    ) -> Result<(), Fault> {
        let credentials = match self.host(reference, |host| host.session.credentials.clone()) {
            Some(known) => known,
            None => credentials::find(&reference.host, &self.ui).await?,
        };
        self.host(reference, |host| host.session.credentials = Some(credentials.clone()));
        let Challenge::Bearer { realm, service } = challenge else {
            let encode = |it: Credentials| BASE64_STANDARD.encode(format!("{}:{}", it.user, it.secret));
            let password = credentials.map(|it| secret_header("Basic", &encode(it))).transpose()?;
            self.host(reference, |host| host.session.password = password);
            return Ok(());
        };
        if over_tls && realm.scheme() != "https" {
            return Err(Fault::Refused("the registry asks for a login without TLS".into()));
        }

        let http = self.http(reference)?;
        let mut asked = Url::clone(realm);
        asked.query_pairs_mut().extend_pairs(service.iter().map(|service| ("service", service)));
        let request = match credentials {
            Some(Credentials { secret, is_token: true, .. }) => {
                // An address is borrowed for its encoding, which is that of a form.
                asked.query_pairs_mut().extend_pairs([
                    ("grant_type", "refresh_token"),
                    ("client_id", "tmpl"),
                    ("refresh_token", &secret),
                    ("scope", &scopes.join(" ")),
                ]);
                http.post(realm.clone())
                    .header("content-type", "application/x-www-form-urlencoded")
                    .body(asked.query().unwrap_or_default().to_owned())
            }
            credentials => {
                asked.query_pairs_mut().extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
                credentials
                    .into_iter()
                    .fold(http.get(asked), |it, who| it.basic_auth(who.user, Some(who.secret)))
            }
        };
        let response = Pace::new(SHORT_PATIENCE).send(request).await?;
        let token = token_in(&body(expect(response).await?, 1 << 20).await?)?;
        self.host(reference, |host| host.session.tokens.insert(scopes.to_vec(), token));
        Ok(())
    }
}

fn token_in(answer: &[u8]) -> Result<HeaderValue, Fault> {
    #[derive(Deserialize)]
    struct Answer {
        token: Option<String>,
        access_token: Option<String>,
    }

    let token = serde_json::from_slice::<Answer>(answer).ok().and_then(|it| it.access_token.or(it.token));
    secret_header("Bearer", &token.ok_or_else(|| Fault::Refused("the login gave no token".into()))?)
}

fn secret_header(scheme: &str, secret: &str) -> Result<HeaderValue, Fault> {
    let mut header = HeaderValue::try_from(format!("{scheme} {secret}"))
        .map_err(|_| Fault::Refused("the login gave a token that cannot be sent".into()))?;
    header.set_sensitive(true);
    Ok(header)
}
