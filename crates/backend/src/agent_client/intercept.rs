//! The agent's part in giving a guest the gateway.

use async_trait::async_trait;
use tmpl_agent::Failure;
use tmpl_agent::gateway_protocol::{Outbound, Trust};
use tmpl_agent::protocol::{self, Request};
use tmpl_base::error::Result;
use tmpl_base::wait::LONGEST_WORK;
use tmpl_model::guest::INTERNAL_TIMEOUT;
use tokio::io::AsyncWriteExt;

use super::{AgentLink, explained, receive, silent};
use crate::machine_abilities::{Intercept, Trusted};
use crate::outbound_dialer::Duplex;
use crate::timeout::within;

#[async_trait(?Send)]
impl<T: AgentLink> Intercept for T {
    async fn next_outbound(&self) -> Result<(Outbound, Box<dyn Duplex>)> {
        let mut stream = self.open(Request::Intercepted).await?;
        Ok((explained(self, receive(&mut stream).await).await?, Box::new(stream)))
    }

    async fn trust(&self, trust: Trust) -> Result<Trusted> {
        let ask = async {
            let mut stream = self.open(Request::Trust(trust)).await?;
            Ok(Trusted {
                bundle: explained(self, receive(&mut stream).await).await?,
                stream: Box::new(stream),
            })
        };
        within(INTERNAL_TIMEOUT, ask, silent).await
    }

    async fn distrust(&self, Trusted { mut stream, .. }: Trusted) -> Result<()> {
        let ask = async {
            let message = protocol::message(&()).map_err(Failure::of_connection)?;
            stream.write_all(&message).await.map_err(Failure::of_connection)?;
            receive(&mut stream).await
        };
        // It may have to visit every file.
        within(LONGEST_WORK, async { explained(self, ask.await).await }, silent).await
    }
}
