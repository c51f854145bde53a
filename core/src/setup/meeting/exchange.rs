//! Exchanges of any length, over an allgather whose members must all give the same.

use std::{future::poll_fn, task::Poll, time::Duration};

use bytemuck::Pod;
use plenum_components::error;

use super::Meeting;
use crate::{
    Error, Result,
    engine::now,
    text::{describe_rank, unpadded},
};

/// How long an exchange waits between looks for dead members. It gives up at the second sighting.
const PATIENCE: Duration = Duration::from_millis(600);

impl Meeting<'_> {
    /// Gives every member's bytes, or the reason of the first that has none.
    pub(super) async fn exchange_outcomes(
        &mut self,
        mine: Result<Vec<u8>>,
        usual_len: usize,
    ) -> Result<Result<Vec<Vec<u8>>, String>> {
        let (mut mine, succeeded) = mine
            .map_or_else(|obstacle| (obstacle.to_string().into(), false), |bytes| (bytes, true));
        mine.push(succeeded.into());
        let mut all = self.exchange(mine, usual_len).await?;
        let failed = all.iter_mut().position(|bytes| bytes.pop() != Some(1));
        Ok(match failed {
            None => Ok(all),
            Some(member) => Err(format!(
                "on {}: {}",
                self.describe(member),
                String::from_utf8_lossy(&all[member])
            )),
        })
    }

    /// Gives every member's bytes, of any lengths: in one round if none exceeds `usual_len`, else in two.
    pub(super) async fn exchange(
        &mut self,
        mine: Vec<u8>,
        usual_len: usize,
    ) -> Result<Vec<Vec<u8>>> {
        if self.bootstrap.size() == 1 {
            return Ok(vec![mine]);
        }
        let mut room = usual_len;
        loop {
            let mut padded = [&(mine.len() as u32).to_ne_bytes(), &mine[..]].concat();
            padded.resize(4 + room, 0);
            let all = self.allgather(padded).await?;
            let parts: Vec<_> = all.chunks_exact(4 + room).filter_map(split::<u32>).collect();
            match parts.iter().map(|&(len, _)| len as usize).max() {
                Some(longest) if longest > 4 << 20 || parts.len() != self.bootstrap.size() => {
                    return Err(garbled());
                }
                Some(longest) if longest > room => room = longest,
                _ => {
                    return Ok(parts
                        .iter()
                        .map(|&(len, bytes)| bytes[..len as usize].into())
                        .collect());
                }
            }
        }
    }

    /// One round of the caller's allgather, which fails rather than wait for a member that has died.
    async fn allgather(&mut self, mine: Vec<u8>) -> Result<Vec<u8>> {
        self.bootstrap.start(mine)?;
        let (mut next_look, mut suspect) = (now() + PATIENCE, None);
        poll_fn(|_| {
            if let Some(all) = self.bootstrap.poll()? {
                return Poll::Ready(Ok(all));
            }
            if now() >= next_look {
                if let Some(member) = suspect {
                    return Poll::Ready(Err(error!(
                        PeerLost,
                        "{} ended during set-up",
                        self.describe(member)
                    )));
                }
                let own = self.cards.get(self.bootstrap.rank()).map(|card| card.process);
                suspect = own.and_then(|own| {
                    self.cards.iter().position(|card| own.has_outlived(card.process))
                });
                next_look = now() + PATIENCE;
            }
            Poll::Pending
        })
        .await
    }

    fn describe(&self, member: usize) -> String {
        let card = &self.cards[member];
        describe_rank(card.rank as usize, &unpadded(&card.host_name), card.process.pid)
    }
}

pub(super) fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

pub(super) fn garbled() -> Error {
    error!(Transport, "the caller's allgather returned something that no member sent")
}
