//! An ordinary post. Nobody knows where the others' buffers are, so the members vote. If all are on
//! GPUs, the first member gives the call its place in the lane.

use super::{Contest, Route};
use crate::{
    Outcome,
    device::{describe::balance, seat::Seat, staging::gpu},
};
use plenum_components::device::Services;

impl<'a> Route<'a> {
    pub(in crate::device) async fn run_ordinary(&self) -> Outcome {
        let is_first_run = !self.errand.has_run.replace(true);
        let contest = self.errand.may_vote(self.call.signature).then(|| self.contest()).flatten();
        if let Some((contest, host)) = contest.zip(self.host) {
            let votes = match &self.errand.request.survey {
                Some(survey) if is_first_run => survey.answer(self.call, self.comm, host).await?,
                _ => true,
            };
            if votes && self.run_by_vote(contest).await? {
                return Ok(());
            }
        }
        self.run_on_host().await
    }

    /// Says whether a GPU transport ran the call.
    async fn run_by_vote(
        &self,
        Contest { question, bids, mut talk }: Contest<'a>,
    ) -> Outcome<bool> {
        log::debug!("voting on whether all buffers are on GPUs");
        // A member with no bytes goes along with the others, if it has chosen its GPU.
        let has_gpu = !self.found.on_host && (self.found.on_gpu || gpu().identity().is_ok());
        let lane = has_gpu.then(|| self.lane(None)).filter(|lane| lane.is_promising(&bids));
        let pairs =
            if lane.is_some() { self.collective.pairs(self.comm) } else { Default::default() };
        let tally = talk.sum([lane.is_none().into(), balance(self.comm.rank(), &pairs)]).await?;
        // If the counts do not fit together, the host's algorithm will name the two that differ.
        let Some(lane) = lane.filter(|_| tally == [0, 0]) else {
            self.errand.has_lost_vote.set(true);
            return Ok(false);
        };

        let seat_at = |ticket| Seat::new(self.call, lane.clone(), ticket);
        let drawn = (self.comm.rank() == 0).then(|| seat_at(lane.draw()));
        let ticket = talk.announce(drawn.as_ref().map_or(0, Seat::ticket)).await?;
        let seat = drawn.unwrap_or_else(|| seat_at(ticket));
        let chosen = seat.choose(&mut talk, self.comm, &bids, false).await?;
        if let Some(bid) = chosen {
            let (job, name) = (self.award(&question, bid, &pairs), bid.plugin.name);
            let work = async {
                let _counted = self.call.matcher.device.launches.clone();
                let end = seat.launch(name, &job, lane.own_stream()?).await?;
                Ok(seat.await_end(name, end).await?)
            };
            talk.see_through(work, async { Ok(()) }).await?;
        }
        seat.leave();
        Ok(chosen.is_some())
    }
}
