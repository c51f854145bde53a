//! A triggered post. It is launched at once on the caller's stream, and checked with the others while
//! it runs. If no GPU transport takes it, the stream waits at a gate while the host's algorithm does.

use std::{future::poll_fn, rc::Rc};

use super::{Contest, Route};
use crate::{
    Outcome,
    device::{
        describe::balance,
        errand::Trigger,
        local::{Count, Gate, Mark, until},
        seat::Seat,
        talk::Talk,
    },
};
use plenum_components::{
    Result,
    device::{GpuCall, Pair},
    error, mix,
};

impl<'a> Route<'a> {
    pub(in crate::device) async fn run_triggered(&self, trigger: Trigger) -> Outcome {
        if let Some((team, contest)) = self.errand.request.team.zip(self.contest())
            && self.run_on_stream(contest, team, trigger).await?
        {
            return Ok(());
        }
        let _counted = self.await_stream(trigger).await?;
        let earlier = Mark::at_end_of(trigger.stream)?;
        let _gate = Gate::close(self.call, trigger.stream)?;
        self.errand.is_unplaced.set(false);
        until(self.call, move || earlier.is_reached()).await?;
        self.run_on_host().await?;
        if self.found.on_host {
            // Host buffers are lent as they are, and a stream can write those too.
            poll_fn(|_| self.call.poll_returned(None)).await?;
        }
        Ok(())
    }

    /// Says whether a GPU transport ran the call.
    async fn run_on_stream(
        &self,
        Contest { question, bids, mut talk }: Contest<'a>,
        team: u64,
        trigger: Trigger,
    ) -> Outcome<bool> {
        let lane = self.lane(Some(team));
        let seat = Seat::new(self.call, lane.clone(), lane.draw());
        let chosen = seat.choose(&mut talk, self.comm, &bids, true).await?;
        if let Some(bid) = chosen {
            let (name, pairs) = (bid.plugin.name, self.collective.pairs(self.comm));
            if self.found.on_host {
                Err(error!(
                    Invalid,
                    "a triggered post through {name} needs all its buffers on the GPU"
                ))?;
            }
            let work = async {
                let _counted = self.await_stream(trigger).await?;
                let job = self.award(&question, bid, &pairs);
                let end = self.place(&seat, name, &job, trigger).await?;
                self.errand.is_unplaced.set(false);
                Ok(seat.await_end(name, end).await?)
            };
            let check = self.check(talk.aside(), mix(team, seat.ticket()), &pairs);
            talk.see_through(work, check).await?;
        }
        seat.leave();
        Ok(chosen.is_some())
    }

    /// Makes sure that all members have the call in the same `place`, with counts that fit together.
    async fn check(&self, mut talk: Talk<'_>, place: u64, pairs: &[Pair]) -> Outcome {
        let [places, balance] = talk.sum([place, balance(self.comm.rank(), pairs)]).await?;
        let fault = if places != place.wrapping_mul(self.comm.size() as u64) {
            "the ranks did not make their triggered posts in the same order"
        } else if balance != 0 {
            "some rank sends another more or fewer bytes than that one receives"
        } else {
            return Ok(());
        };
        Err(error!(Mismatch, "{fault}").into())
    }

    /// Waits until the caller's stream may be held up, and counts it as held.
    async fn await_stream(&self, trigger: Trigger) -> Result<Count> {
        let matcher = self.call.matcher.clone();
        let is_free = move || Ok(trigger.is_within_reach() && matcher.device.set_ups.is_zero());
        until(self.call, is_free).await?;
        Ok(self.call.matcher.device.held_streams.clone())
    }

    /// Puts `job` in the order of the caller's stream. A transport may launch from a thread of its
    /// own, so it gets the lane's stream in place of one that differs by thread.
    async fn place(
        &self,
        seat: &Seat<'_>,
        name: &'static str,
        job: &GpuCall<'_>,
        trigger: Trigger,
    ) -> Result<Rc<Mark>> {
        if trigger.owner.is_none() {
            return seat.launch(name, job, trigger.stream).await;
        }
        let own = seat.lane().own_stream()?;
        Mark::at_end_of(trigger.stream)?.precede(own)?;
        let end = seat.launch(name, job, own).await?;
        until(self.call, move || Ok(trigger.is_within_reach())).await?;
        end.precede(trigger.stream).map(|()| end)
    }
}
