//! tmpl's end of a watch.

use std::cell::Cell;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;

use async_trait::async_trait;
use futures_util::future::{Either, select};
use rustix::process::{PidfdFlags, pidfd_open};
use tmpl_backend::WatchMethod;
use tmpl_backend::machine_abilities::{Watch, WatchEvent, Watching};
use tmpl_base::error::{Context, Error, Result};
use tmpl_model::reads::Answer;

use super::guard::Alarm;
use super::helper::Order;
use crate::local::channel::Channel;
use crate::local::helper::Helper;
use crate::local::machine::Sandbox;
use crate::local::protocol::{Request, Role};

struct Client {
    questions: Channel,
    mounted: Option<Mounted>,
}

struct Mounted {
    helper: Helper,
    guard: Channel,
    is_gone: Cell<bool>,
}

#[async_trait(?Send)]
impl Watch for Sandbox {
    async fn watch(&self, mount: &str, time: u64) -> Result<Result<Box<dyn Watching>, String>> {
        let served = match self.watch {
            Some(WatchMethod::Mount) => match self.cover(mount, time).await {
                Ok(served) => Some(served),
                Err(error) => return Ok(Err(format!("cannot have the project mounted ({error})"))),
            },
            _ => None,
        };
        let init = self.channel()?;
        init.ask::<()>(&Request::Watch { mount: mount.to_owned(), time }, &[]).await?;
        Ok(Ok(Box::new(match served {
            Some((helper, questions)) => Client {
                questions,
                mounted: Some(Mounted { helper, guard: init, is_gone: Cell::new(false) }),
            },
            None => Client { questions: init, mounted: None },
        })))
    }
}

impl Sandbox {
    async fn cover(&self, mount: &str, time: u64) -> Result<(Helper, Channel)> {
        let doing = || "cannot reach the machine";
        let init = self.init.as_ref().ok_or_else(|| Error::failed(doing()))?;
        let init = pidfd_open(init.pid, PidfdFlags::empty()).context(doing)?;
        let (identity, (ours, theirs)) = (self.store.identity()?, UnixStream::pair().context(doing)?);
        let order = Order {
            folder: self.work_folder.path.join("project"),
            mount: mount.to_owned(),
            time,
            has_user_namespace: identity.map.is_some(),
            user_xattr: identity.user_xattr,
        };
        let helper = Helper::start(0, None)?;
        helper.channel.ask::<()>(&Role::Watch(order), &[init.as_fd(), theirs.as_fd()]).await?;
        Ok((helper, Channel(ours)))
    }
}

impl Mounted {
    async fn unmount(&self) -> Result<()> {
        if self.is_gone.replace(true) {
            Ok(())
        } else {
            self.helper.channel.ask::<()>(&(), &[]).await.map(drop)
        }
    }

    /// Returns what the job does that a mount would fail, or `None` once the machine has ended.
    async fn alarm(&self) -> Result<Option<Alarm>> {
        Ok(self.guard.answer_unless_gone().await?.map(|(alarm, _)| alarm))
    }
}

#[async_trait(?Send)]
impl Watching for Client {
    async fn next(&self) -> Result<WatchEvent> {
        let Some(mounted) = &self.mounted else {
            let question = self.questions.answer_unless_gone().await?;
            return Ok(question.map_or(WatchEvent::Ended, |(question, _)| WatchEvent::Question(question)));
        };
        loop {
            // Without its helper, a job would find the project's files broken.
            match select(pin!(self.questions.answer()), pin!(mounted.alarm())).await {
                Either::Left((question, _)) => return Ok(WatchEvent::Question(question?.0)),
                Either::Right((alarm, _)) => match alarm? {
                    None => return Ok(WatchEvent::Ended),
                    Some(Alarm::Unfit(what)) => return Ok(WatchEvent::Unfit(what)),
                    Some(Alarm::RemovesMount) => {}
                },
            }
            mounted.unmount().await?;
            mounted.guard.send(&(), &[]).context(|| "cannot reach the machine")?;
        }
    }

    fn reply(&self, answer: &Answer, content: &mut dyn Read) -> Result<()> {
        let sent = self.questions.send(answer, &[]).and_then(|()| io::copy(content, &mut &self.questions.0));
        sent.map(drop).context(|| "cannot give the machine a file")
    }

    async fn end(self: Box<Self>) -> Result<()> {
        let Some(mounted) = self.mounted else { return Ok(()) };
        // A process that the job has left behind may be waiting for an answer.
        drop(self.questions);
        mounted.unmount().await
    }
}
