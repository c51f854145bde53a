//! The watchdog's periods, and its timer for each request in flight.

use std::time::Duration;

use plenum_components::link::Peer;

/// The time between the watchdog's checks.
pub(super) const PERIOD: Duration = Duration::from_millis(200);
/// How long a call waits before its peers are first queried.
const FIRST_QUERY: Duration = Duration::from_millis(500);

/// What the watchdog knows of a request. It means something only while that is in flight.
#[derive(Clone, Default)]
pub(super) struct Timer {
    /// When the request last made progress.
    pub(super) moved: Duration,
    /// When a peer was last queried about it.
    pub(super) queried: Duration,
    /// Its deadline, and the timeout that this came from.
    pub(super) timeout: Option<(Duration, Duration)>,
    /// Whether this rank or another has taken on the report of its stall.
    pub(super) reported: bool,
    /// A peer whose flight recorder showed at the last query that the team has failed there.
    pub(super) failed_peer: Option<Peer>,
    /// A peer whose reply suggested that it has sent all it will, and how many messages that was.
    pub(super) suspect: Option<(Peer, u32)>,
}

impl Timer {
    /// Whether it is time for a query. The pauses grow with the wait.
    pub(super) fn is_query_due(&self, now: Duration) -> bool {
        let pause = FIRST_QUERY.max(self.queried.saturating_sub(self.moved) / 4);
        self.queried.max(self.moved) + pause <= now
    }
}
