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

pub(super) struct Exchange<'a> {
    pub(super) bootstrap: &'a mut dyn Bootstrap,
    /// In the bootstrap's order. Empty until the first exchange has brought them.
    pub(super) infos: Vec<PeerInfo>,
}

impl Exchange<'_> {
    /// Gives every member's bytes, or else the error of the first member that failed.
    pub(super) async fn gather_outcomes(
        &mut self,
        mine: Result<Vec<u8>>,
        usual_len: usize,
    ) -> Result<Result<Vec<Vec<u8>>, String>> {
        let (mut mine, succeeded) =
            mine.map_or_else(|reason| (reason.to_string().into(), false), |bytes| (bytes, true));
        mine.push(succeeded.into());
        let mut all = self.gather(mine, usual_len).await?;
        let failed = all.iter_mut().position(|bytes| bytes.pop() != Some(1));
        let Some(member) = failed else { return Ok(Ok(all)) };
        Ok(Err(format!("on {}: {}", self.describe(member), String::from_utf8_lossy(&all[member]))))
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

pub(super) fn garbled() -> Error {
    error!(Transport, "the caller's allgather returned something that no member sent")
}
