//! Answers the guest's DNS questions with an address of its own for each name, so that a connection tells which name it
//! is for. No question leaves the guest.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use crate::gateway_protocol::GUEST;

const FIRST: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
const MAX_NAMES: usize = 100_000;
const HEADER: usize = 12;
/// The type A, in the class IN.
const ADDRESS: [u8; 4] = [0, 1, 0, 1];
const NO_SUCH_NAME: u8 = 3;

#[derive(Default)]
pub struct Names {
    positions: HashMap<String, u32>,
    all: Vec<String>,
}

impl Names {
    /// The address itself, if no name was given it.
    pub fn of(&self, address: Ipv4Addr) -> String {
        let name = address.to_bits().checked_sub(FIRST).and_then(|position| self.all.get(position as usize));
        name.cloned().unwrap_or_else(|| address.to_string())
    }

    /// `None` if that is no question.
    pub fn answer(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut end) = (Vec::new(), HEADER);
        while let length @ 1.. = usize::from(*message.get(end)?) {
            labels
                .push(String::from_utf8_lossy(message.get(end + 1..end + 1 + length)?).to_ascii_lowercase());
            end += 1 + length;
        }
        let (kind, question) = (message.get(end + 1..end + 5)?, &message[HEADER..end + 5]);
        let address = match labels.last().map(String::as_str) {
            None | Some("arpa" | "invalid") => None,
            Some("localhost") => Some(Ipv4Addr::LOCALHOST),
            // Docker puts a container with no network in no `/etc/hosts`.
            Some(_) if labels.join(".").as_bytes() == rustix::system::uname().nodename().to_bytes() => {
                Some(GUEST)
            }
            Some(_) => self.address_of(labels.join(".")),
        };
        let (code, address) =
            (if address.is_some() { 0 } else { NO_SUCH_NAME }, address.filter(|_| kind == ADDRESS));
        let header =
            [message[0], message[1], 0x81, 0x80 | code, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        // The name is a pointer to the question's, and the answer holds for a minute.
        let record = |address: Ipv4Addr| {
            [[0xc0, HEADER as u8], [0, 1], [0, 1], [0, 0], [0, 60], [0, 4]]
                .concat()
                .into_iter()
                .chain(address.octets())
        };
        Some(
            header
                .into_iter()
                .chain(question.iter().copied())
                .chain(address.into_iter().flat_map(record))
                .collect(),
        )
    }

    fn address_of(&mut self, name: String) -> Option<Ipv4Addr> {
        if !self.positions.contains_key(&name) && self.all.len() < MAX_NAMES {
            self.positions.insert(name.clone(), self.all.len() as u32);
            self.all.push(name.clone());
        }
        self.positions.get(&name).map(|position| Ipv4Addr::from_bits(FIRST + position))
    }
}
