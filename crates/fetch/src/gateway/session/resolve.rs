//! Where one request's answer comes from: the lock and the cache, or else upstream.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};
use tmpl_model::fetches::{Answer, FetchKey};

use super::{Served, Session};
use crate::gateway::indexes::{self, Index};
use crate::gateway::refusals;
use crate::gateway::request::Asked;
use crate::gateway::response::Body;
use crate::gateway::upstream::{Arriving, Fetched};
use crate::net::FetchError;

/// Stands for a server that could not be reached.
const UNREACHABLE: u16 = 502;

impl Session {
    /// An error fails the step.
    pub(super) async fn resolve(&self, asked: &Asked, announce: impl Fn(Arriving)) -> Result<Served> {
        let settings = &self.settings;
        if let Some(ban) = settings.ban.clone() {
            return Err(ban.detail(format!("it asks for {}", asked.key.shown())));
        }
        let inherited = || settings.inheritable.get(&asked.key).filter(|_| settings.may_record);
        let may_ask = settings.may_record && !settings.is_offline;
        match settings.locked.get(&asked.key).or_else(inherited).filter(|it| !(it.is_outage() && may_ask)) {
            Some(locked) => self.replay(asked, locked).await,
            None => {
                let changed = self.state().changed_indexes.first().cloned();
                match changed {
                    Some(index) => self.follow_changed_index(asked, &index).await,
                    None if may_ask => self.record(asked, announce).await,
                    None => Err(settings.not_in_lock(&asked.key)),
                }
            }
        }
    }

    async fn replay(&self, asked: &Asked, locked: &Answer) -> Result<Served> {
        let as_locked = |body| Served { entry: Some(locked.clone()), ..Served::of(locked.clone(), body) };
        if !locked.has_body() {
            let text = locked.text.clone().unwrap_or_default();
            return match Digest::of(&text) {
                sha256 if sha256 == locked.sha256 => Ok(as_locked(Body::Bytes(text.into()))),
                sha256 => Err(self.settings.changed(&asked.key, locked, sha256)),
            };
        }
        let Some(path) = self.downloads.cached(locked.sha256).await? else {
            return self.fetch_again(asked, locked).await;
        };
        let wants_fresh = locked.index && !self.settings.is_offline && self.state().needs_fresh_tokens;
        if wants_fresh
            && classify(&asked.key, locked, &path)? == Some(Index::Api)
            && let Ok(fresh) = self.fetch_again(asked, locked).await
        {
            return Ok(fresh);
        }
        Ok(as_locked(Body::File(path)))
    }

    async fn ask(
        &self,
        asked: &Asked,
        locked: Option<&Answer>,
        announce: impl Fn(Arriving),
    ) -> Result<Fetched, FetchError> {
        let (key, settings) = (&asked.key, &self.settings);
        if !settings.is_offline {
            return self.upstream.fetch(asked, locked, announce).await;
        }
        let answer = settings.substitutes.get(key).ok_or_else(|| match locked {
            Some(_) => settings.gone(key, "this build is offline"),
            None => settings.not_in_lock(key),
        })?;
        let body = self.downloads.cached(answer.sha256).await?;
        if body.is_none() && answer.size > 0 {
            return Err(self.downloads.lacks(&key.shown(), answer.sha256).into());
        }
        // Nothing vouches for the folder's word, so the body alone says whether it is an index.
        let answer = Answer { index: false, text: None, ..answer.clone() };
        Ok(Fetched {
            answer,
            body,
            cookies: Vec::new(),
            host: asked.url.host_str().unwrap_or_default().into(),
        })
    }

    /// The step gets nothing of this body before all of it has been checked.
    async fn fetch_again(&self, asked: &Asked, locked: &Answer) -> Result<Served> {
        let (key, settings) = (&asked.key, &self.settings);
        let fetched = self.ask(asked, Some(locked), drop).await.map_err(|fault| match fault {
            FetchError::Local(error) => error,
            other => settings.gone(key, &other.to_string()).hint(other.hint()),
        })?;
        let Fetched { mut answer, body: Some(path), cookies, host } = fetched else {
            return Err(settings.gone(key, &format!("the server answered {}", fetched.answer.status)));
        };
        let served = |answer, body| Served {
            entry: Some(locked.clone()),
            cookies,
            host: Some(host),
            ..Served::of(answer, body)
        };
        if answer.sha256 == locked.sha256 {
            return Ok(served(locked.clone(), Body::File(path)));
        }
        let Some(index) = classify(key, &answer, &path)?.filter(|_| locked.index) else {
            return Err(settings.changed(key, locked, answer.sha256));
        };
        let mut body = Body::File(path.clone());
        if answer.size <= indexes::MAX_NARROWED
            && let Some(narrowed) =
                indexes::narrowed(index, &start_of(&path, answer.size)?, locked, &settings.locked)
        {
            let mut entry = self.downloads.new_entry()?;
            entry.append(&narrowed)?;
            let (path, sha256) = entry.keep()?;
            (answer.size, answer.sha256, body) = (narrowed.len() as u64, sha256, Body::File(path));
        }
        if answer.sha256 != locked.sha256 && !matches!(index, Index::GitCapabilities | Index::GitPack) {
            self.state().changed_indexes.insert(key.shown());
        }
        Ok(served(Answer { index: true, private: locked.private, ..answer }, body))
    }

    /// Today's index may lead to further indexes, but to no file that the lock lacks.
    async fn follow_changed_index(&self, asked: &Asked, index: &str) -> Result<Served> {
        let served = self.record(asked, drop).await?;
        let is_pack = asked.key.get("git").is_some_and(|request| request.starts_with("pack"));
        if is_pack || (served.answer.size > 0 && !served.answer.index) {
            return Err(self.settings.led_astray(&asked.key, index));
        }
        Ok(Served { entry: None, ..served })
    }

    async fn record(&self, asked: &Asked, announce: impl Fn(Arriving)) -> Result<Served> {
        let new = |answer: Answer, body| Served {
            entry: Some(answer.clone()),
            is_new: true,
            ..Served::of(answer, body)
        };
        let Fetched { mut answer, body, cookies, host } = match self.ask(asked, None, announce).await {
            Ok(fetched) => fetched,
            Err(fault) => {
                let status = match &fault {
                    FetchError::Status { status, .. } if Answer::empty(status.as_u16()).is_outage() => {
                        status.as_u16()
                    }
                    FetchError::Unreachable(_) => UNREACHABLE,
                    _ => return Err(refusals::cannot_fetch(&asked.key, fault)),
                };
                let outage = Some(refusals::cannot_fetch(&asked.key, fault));
                return Ok(Served { outage, ..new(Answer::empty(status), Body::Bytes(Bytes::new())) });
            }
        };
        answer.private = asked.is_private;
        if let Some(path) = &body {
            let index = classify(&asked.key, &answer, path)?;
            answer.index = index.is_some();
            if !answer.private
                && answer.size <= if index == Some(Index::GitRefs) { indexes::MAX_TEXT } else { 64 }
            {
                answer.text = indexes::text_for_lock(index, start_of(path, answer.size)?);
            }
        }
        let public = cookies.iter().filter(|_| !asked.is_private);
        let pairs = public.filter_map(|cookie| {
            Some(cookie.as_bytes().split(|&it| it == b';').next()?.trim_ascii().to_vec())
        });
        self.state().public_cookies.extend(pairs);
        Ok(Served {
            cookies,
            host: Some(host),
            ..new(answer, body.map_or(Body::Bytes(Bytes::new()), Body::File))
        })
    }
}

impl Served {
    fn of(answer: Answer, body: Body) -> Self {
        Self { answer, body, cookies: Vec::new(), entry: None, is_new: false, host: None, outage: None }
    }
}

fn classify(key: &FetchKey, answer: &Answer, body: &Path) -> Result<Option<Index>> {
    let content_type = answer.headers.get("content-type").map_or("", String::as_str);
    Ok(indexes::classify(key, content_type, &start_of(body, indexes::SNIFFED as u64)?))
}

fn start_of(body: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(body).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    read.context(|| format!("cannot read {}", body.display())).map(|_| bytes)
}
