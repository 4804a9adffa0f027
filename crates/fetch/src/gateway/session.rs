//! One run of a step: gives each request one answer, however often it is made, and keeps count of them.

mod resolve;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::{COOKIE, HeaderValue, SET_COOKIE};
use hyper::http::request::Parts;
use reqwest::Url;
use tmpl_agent::mux::locked;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_model::fetches::{Answer, FetchKey, Fetches, MAX_FETCHES};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::request::Asked;
use super::response::{self, Body};
use super::upstream::{Arriving, Upstream};
use super::{Report, Settings, refusals};
use crate::net::Downloads;
use crate::net::proxy_server::Response;

/// How long a new body is kept from the step in the hope of having all of it. pip gives up on a server after 15 s.
const HOLD: Duration = Duration::from_secs(3);
/// A locked body of this size is fetched and checked before the step starts.
const LARGE: u64 = 8 << 20;
const EARLY_DOWNLOADS: usize = 4;
const MAX_REFUSALS: usize = 10;

pub struct Session {
    pub settings: Arc<Settings>,
    pub stop: CancellationToken,
    downloads: Downloads,
    upstream: Upstream,
    state: Mutex<State>,
    breach: watch::Sender<Option<Error>>,
}

#[derive(Default)]
struct State {
    answers: HashMap<FetchKey, watch::Receiver<Stage>>,
    used: BTreeSet<FetchKey>,
    /// The addresses that differ only in what a lock leaves out, in the order in which they were asked for.
    twins: HashMap<FetchKey, Vec<Digest>>,
    /// Those that servers have set without being given a credential.
    public_cookies: HashSet<Vec<u8>>,
    /// A file that needs credentials must be fetched, and a recorded token would no longer get it.
    needs_fresh_tokens: bool,
    changed_indexes: BTreeSet<String>,
    early_failures: BTreeMap<FetchKey, Error>,
    refusals: Vec<Error>,
    distrusted: Option<String>,
}

#[derive(Clone)]
enum Stage {
    Waiting,
    Arriving(Arc<Arriving>),
    Done(Result<Arc<Served>>),
}

struct Served {
    /// What the step is given.
    answer: Answer,
    body: Body,
    cookies: Vec<HeaderValue>,
    /// What the lock is to have, if anything.
    entry: Option<Answer>,
    is_new: bool,
    /// Where a redirect that the step was not shown has led.
    host: Option<String>,
    /// Why there is no answer of the server's.
    outage: Option<Error>,
}

impl Session {
    pub fn new(downloads: Downloads, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let upstream = Upstream::new(downloads.clone(), settings.clone());
        let (stop, state, breach) = Default::default();
        Self { settings, stop, downloads, upstream, state, breach }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    pub async fn prepare(self: &Arc<Self>) {
        let files = || self.settings.locked.iter().filter(|(_, answer)| answer.has_body());
        for (_, answer) in files().filter(|(_, answer)| answer.private && !answer.index) {
            if !self.downloads.cached(answer.sha256).await.is_ok_and(|found| found.is_some()) {
                self.state().needs_fresh_tokens = true;
                break;
            }
        }
        let large = files().filter(|(_, answer)| answer.size >= LARGE && !answer.private && !answer.index);
        let large = large.filter_map(|(key, _)| Asked::of_key(key));
        let allowed = large.filter(|asked| self.settings.require_allowed(&asked.url).is_ok());
        let fetch = async |asked: Asked| {
            let key = asked.key.clone();
            // The step's own request may have a header that this one lacked.
            if let Err(error) = done(self.stage_of(asked)).await {
                let mut state = self.state();
                state.answers.remove(&key);
                state.early_failures.insert(key, error);
            }
        };
        stream::iter(allowed).for_each_concurrent(EARLY_DOWNLOADS, fetch).await;
    }

    pub fn admit(&self, url: Url, head: Parts, body: Option<Bytes>, is_on_mirror: bool) -> Result<Asked> {
        let (mut asked, mut state) = (self.settings.admit(url, head, body, is_on_mirror)?, self.state());
        let cookies =
            asked.headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|&it| it == b';'));
        asked.is_private |= cookies.map(<[u8]>::trim_ascii).any(|it| !state.public_cookies.contains(it));
        if asked.key.url() != asked.url.as_str() {
            let (twins, whole) =
                (state.twins.entry(asked.key.clone()).or_default(), Digest::of(asked.url.as_str()));
            let position = twins.iter().position(|twin| *twin == whole).unwrap_or(twins.len());
            twins.extend((position == twins.len()).then_some(whole));
            asked.key =
                asked.key.with("number", (position > 0).then(|| (position + 1).to_string()).as_deref());
        }
        Ok(asked)
    }

    pub async fn answer(self: &Arc<Self>, mut asked: Asked) -> Response {
        // How a client splits a file may depend on its timing, so its ranges are not recorded beside the whole.
        let (whole, mut range) = (asked.key.without("range"), asked.key.get("range").map(str::to_owned));
        if self.settings.locked.contains_key(&whole) || self.state().used.contains(&whole) {
            asked.headers.remove(hyper::header::RANGE);
            asked.key = whole;
        } else {
            range = None;
        }
        let key = asked.key.clone();
        if self.state().used.len() > MAX_FETCHES {
            let error = Error::usage(format!("{} passes the limit of 20,000 fetches", self.settings.step));
            return self.fail(error.hint("split it between a parent template and this one"));
        }
        self.state().used.insert(key.clone());
        let stage = self.stage_of(asked);
        if range.is_none()
            && let Some(arriving) = slow_body(stage.clone()).await
        {
            let session = self.clone();
            return response::growing(arriving, move || {
                let error = Error::failed(format!("the transfer of {} broke off", key.shown()));
                drop(session.fail(error.hint("try again")));
            });
        }
        let respond = async {
            let served = done(stage).await?;
            if served.answer.is_outage() {
                let why = served
                    .outage
                    .as_ref()
                    .map_or("it failed when the lock was written".into(), Error::to_string);
                return Ok(response::refusal(served.answer.status, &why));
            }
            let mut response = response::whole(&served.answer, &served.body, range.as_deref()).await?;
            served
                .cookies
                .iter()
                .for_each(|cookie| _ = response.headers_mut().append(SET_COOKIE, cookie.clone()));
            Ok(response)
        };
        respond.await.unwrap_or_else(|error| self.fail(error))
    }

    /// Starts on an answer unless that is under way. It goes on if the client hangs up, to be there for its next try.
    fn stage_of(self: &Arc<Self>, asked: Asked) -> watch::Receiver<Stage> {
        let mut state = self.state();
        let lasts = |stage: &&watch::Receiver<Stage>| !matches!(&*stage.borrow(), Stage::Done(Ok(it)) if it.outage.is_some());
        if let Some(stage) = state.answers.get(&asked.key).filter(lasts) {
            return stage.clone();
        }
        let ((tell, stage), session) = (watch::channel(Stage::Waiting), self.clone());
        state.answers.insert(asked.key.clone(), stage.clone());
        self.spawn(async move {
            let announce = |arriving| drop(tell.send_replace(Stage::Arriving(Arc::new(arriving))));
            let served = session.resolve(&asked, announce).await;
            tell.send_replace(Stage::Done(served.map(Arc::new)));
        });
        stage
    }

    pub fn fail(&self, error: Error) -> Response {
        let response = response::refusal(403, &error.to_string());
        self.breach.send_if_modified(|first| first.is_none() && first.replace(error).is_none());
        response
    }

    pub async fn breach(&self) -> Error {
        let mut breach = self.breach.subscribe();
        let first = breach.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.unwrap_or_else(Error::interrupted)
    }

    /// For what is refused in every build alike, so that a step may go on without it.
    pub fn refuse(&self, refusal: Error) {
        let refusals = &mut self.state().refusals;
        if refusals.len() < MAX_REFUSALS
            && refusals.iter().all(|known| known.to_string() != refusal.to_string())
        {
            refusals.push(refusal);
        }
    }

    pub fn note_distrust(&self, host: &str) {
        self.state().distrusted = Some(host.to_owned());
    }

    pub fn was_distrusted(&self) -> bool {
        self.state().distrusted.is_some()
    }

    fn used(&self) -> Vec<(FetchKey, watch::Receiver<Stage>)> {
        let state = self.state();
        state.used.iter().filter_map(|key| Some((key.clone(), state.answers.get(key)?.clone()))).collect()
    }

    pub async fn finish(&self) -> Result<Report> {
        let mut answers = BTreeMap::new();
        for (key, stage) in self.used() {
            answers.insert(key, done(stage).await?);
        }
        self.breach.borrow().clone().map_or(Ok(()), Err)?;
        let state = self.state();
        let mut report = Report {
            changed_indexes: state.changed_indexes.clone(),
            refusals: state.refusals.clone(),
            ..Report::default()
        };
        // A changed index may have led past some of them.
        if !report.changed_indexes.is_empty() {
            report.fetches.clone_from(&self.settings.locked);
        }
        let mut given = Fetches::new();
        for (key, served) in &answers {
            let as_locked = served.entry.clone().filter(|entry| entry.sha256 == served.answer.sha256);
            given.insert(
                key.clone(),
                as_locked.unwrap_or_else(|| Answer { text: None, ..served.answer.clone() }),
            );
            let asked = Url::parse(key.url()).ok().and_then(|url| url.host_str().map(str::to_owned));
            report
                .hosts
                .extend(asked.into_iter().chain(served.host.clone()).filter(|_| !served.answer.is_outage()));
            report.refusals.extend(served.outage.clone());
            let is_part = key.get("range").is_some() && answers.contains_key(&key.without("range"));
            if let Some(entry) = served.entry.clone().filter(|_| !is_part) {
                report.fetches.insert(key.clone(), entry);
                report.recorded.extend(served.is_new.then(|| key.clone()));
            }
        }
        if given.iter().any(|(key, answer)| report.fetches.get(key) != Some(answer)) {
            self.downloads.note_substitutes(&self.settings.locked, given);
        }
        Ok(report)
    }

    pub fn explain(&self, mut error: Error) -> Error {
        if let Some(breach) = self.breach.borrow().clone() {
            return breach;
        }
        let served = self.used().into_iter().filter_map(|(_, stage)| match &*stage.borrow() {
            Stage::Done(Ok(served)) => Some(served.clone()),
            _ => None,
        });
        let (served, state): (Vec<_>, _) = (served.collect(), self.state());
        let output = error.report().details.join("\n");
        let distrust = state.distrusted.as_ref().and_then(|host| refusals::distrust(host, &output));
        let outages = served.iter().filter_map(|it| it.outage.as_ref()).take(MAX_REFUSALS);
        let early =
            state.early_failures.iter().filter(|(key, _)| state.used.contains(*key)).map(|(_, it)| it);
        for cause in state.refusals.iter().chain(early).chain(outages).chain(&distrust) {
            error = error.detail(format!("gateway: {cause}"));
            for hint in &cause.report().hints {
                if !error.report().hints.contains(hint) {
                    error = error.hint(hint);
                }
            }
        }
        if served.iter().any(|it| !it.is_new && (it.answer.index || it.answer.status >= 400)) {
            let case = "it was given the answers that the lock recorded; if it needs newer ones";
            error = error.hint(self.settings.update_hint(case));
        }
        error
    }
}

async fn done(mut stage: watch::Receiver<Stage>) -> Result<Arc<Served>> {
    match stage.wait_for(|stage| matches!(stage, Stage::Done(_))).await.as_deref() {
        Ok(Stage::Done(served)) => served.clone(),
        // The gateway has been stopped.
        _ => Err(Error::interrupted()),
    }
}

/// A body that has been arriving for `HOLD`, and still is. `None` once the answer is done.
async fn slow_body(mut stage: watch::Receiver<Stage>) -> Option<Arc<Arriving>> {
    loop {
        let now = stage.borrow_and_update().clone();
        if matches!(now, Stage::Done(_)) {
            return None;
        }
        match (now, tokio::time::timeout(HOLD, stage.changed()).await) {
            (Stage::Arriving(arriving), Err(_)) if arriving.progress.has_changed().is_ok() => {
                return Some(arriving);
            }
            (_, Ok(Err(_))) => return None,
            _ => {}
        }
    }
}
