//! Exchanges of any length, over an allgather whose members must all give the same length.

use std::{future::poll_fn, task::Poll, time::Duration};

use plenum_components::error;

use super::{bootstrap::Bootstrap, peer_info::PeerInfo};
use crate::{
    Error, Result,
    sys::now,
    text::{describe_rank, split_header, unpadded},
};

/// The time between an exchange's checks for dead members. It fails one period after it finds one.
const CHECK_PERIOD: Duration = Duration::from_millis(600);

/// What one member gives on one subject: some bytes, or the reason why it has none.
pub(super) type Part = Result<Vec<u8>, String>;

pub(super) struct Exchange<'a> {
    pub(super) bootstrap: &'a mut dyn Bootstrap,
    /// In the bootstrap's order. Empty until the first exchange has brought them.
    pub(super) infos: Vec<PeerInfo>,
}

impl Exchange<'_> {
    /// Exchanges several parts at once, of which all members give the same number. Gives, for each part,
    /// what every member gave. It takes one allgather if the parts have at most `usual_len` bytes in all.
    pub(super) async fn gather_parts(
        &mut self,
        mine: &[Part],
        usual_len: usize,
    ) -> Result<Vec<Vec<Part>>> {
        let encoded = mine.iter().flat_map(encode).collect();
        let all = self.gather(encoded, usual_len + 4 * mine.len()).await?;
        let mut rests: Vec<&[u8]> = all.iter().map(Vec::as_slice).collect();
        let columns = mine.iter().map(|_| rests.iter_mut().map(decode).collect());
        columns.collect::<Option<_>>().ok_or_else(garbled)
    }

    /// Every member's bytes, or else the reason of the first member that failed.
    pub(super) fn unless_failed(&self, all: Vec<Part>) -> Result<Vec<Vec<u8>>, String> {
        let named = |(member, part): (usize, Part)| {
            part.map_err(|reason| format!("on {}: {reason}", self.describe(member)))
        };
        all.into_iter().enumerate().map(named).collect()
    }

    /// Gives every member's bytes, of any lengths: in one round if none exceeds `usual_len`, else in two.
    pub(super) async fn gather(&mut self, mine: Vec<u8>, usual_len: usize) -> Result<Vec<Vec<u8>>> {
        if self.bootstrap.size() == 1 {
            return Ok(vec![mine]);
        }
        let mut room = usual_len;
        loop {
            let mut padded = [&(mine.len() as u32).to_ne_bytes(), &mine[..]].concat();
            padded.resize(4 + room, 0);
            let all = self.allgather(padded).await?;
            let parts: Vec<_> =
                all.chunks_exact(4 + room).filter_map(split_header::<u32>).collect();
            let longest = parts.iter().map(|&(len, _)| len as usize).max().unwrap_or(0);
            if longest > 4 << 20 || parts.len() != self.bootstrap.size() {
                return Err(garbled());
            }
            if longest <= room {
                let unpad = |(len, bytes): (u32, &[u8])| bytes[..len as usize].into();
                return Ok(parts.into_iter().map(unpad).collect());
            }
            room = longest;
        }
    }

    /// One round of the caller's allgather, which fails rather than wait for a member that has died.
    async fn allgather(&mut self, mine: Vec<u8>) -> Result<Vec<u8>> {
        self.bootstrap.start(mine)?;
        let (mut next_check, mut suspect) = (now() + CHECK_PERIOD, None);
        poll_fn(|_| {
            if let Some(all) = self.bootstrap.poll()? {
                return Poll::Ready(Ok(all));
            }
            if now() >= next_check {
                if let Some(member) = &suspect {
                    return Poll::Ready(Err(error!(PeerLost, "{member} ended during set-up")));
                }
                suspect = self.first_dead().map(|member| self.describe(member));
                next_check = now() + CHECK_PERIOD;
            }
            Poll::Pending
        })
        .await
    }

    fn first_dead(&self) -> Option<usize> {
        let own = self.infos.get(self.bootstrap.rank())?.process;
        self.infos.iter().position(|info| own.has_outlived(info.process))
    }

    fn describe(&self, member: usize) -> String {
        let info = &self.infos[member];
        describe_rank(info.rank as usize, &unpadded(&info.host_name), info.process.pid)
    }
}

/// A length, which is complemented for a reason, and then the bytes.
fn encode(part: &Part) -> Vec<u8> {
    let (len, bytes) = match part {
        Ok(bytes) => (bytes.len() as i32, &bytes[..]),
        Err(reason) => (!(reason.len() as i32), reason.as_bytes()),
    };
    [&len.to_ne_bytes(), bytes].concat()
}

/// Takes one part off the start of `bytes`.
fn decode(bytes: &mut &[u8]) -> Option<Part> {
    let (len, rest) = split_header::<i32>(bytes)?;
    let (part, rest) = rest.split_at_checked(len.max(!len) as usize)?;
    *bytes = rest;
    Some(if len < 0 { Err(String::from_utf8_lossy(part).into()) } else { Ok(part.into()) })
}

pub(super) fn garbled() -> Error {
    error!(Transport, "the caller's allgather returned something that no member sent")
}
