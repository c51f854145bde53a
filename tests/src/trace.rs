//! Reading the lines of `UCC_COLL_TRACE=info`: the proof of which library and transport ran.

use std::collections::BTreeSet;

/// Which collectives Plenum ran on which transports, according to some jobs' output.
#[derive(Debug, Default)]
pub struct Trace {
    seen: BTreeSet<(String, String)>,
}

impl Trace {
    /// Adds the calls traced in `output`, except those that needed no peer.
    pub fn read(&mut self, output: &str) {
        self.seen.extend(output.lines().filter_map(collective_and_transport));
    }

    /// Asserts that each of `transports` ran, and no other.
    #[track_caller]
    pub fn assert_transports(&self, transports: &[&str]) {
        let used: BTreeSet<_> = self.seen.iter().map(|(_, transport)| transport.as_str()).collect();
        assert_eq!(used, transports.iter().copied().collect(), "Plenum traced {:?}", self.seen);
    }

    /// Asserts that none of `collectives` was left to the client's fallback throughout.
    #[track_caller]
    pub fn assert_collectives(&self, collectives: &[&str]) {
        for wanted in collectives {
            let ran = self.seen.iter().any(|(collective, _)| collective == wanted);
            assert!(ran, "Plenum never ran {wanted}; it traced {:?}", self.seen);
        }
    }
}

/// Parses `… plenum TRACE allreduce bytes=64 transport=shm algorithm=direct team=0 size=4`.
fn collective_and_transport(line: &str) -> Option<(String, String)> {
    let words: Vec<_> = line.split_once(" plenum TRACE ")?.1.split_whitespace().collect();
    let field = |name| words.iter().find_map(|word| word.strip_prefix(name));
    let transport = field("transport=")?;
    let local = transport == "self" || field("size=")? == "1";
    (!local).then(|| (words[0].to_owned(), transport.to_owned()))
}
