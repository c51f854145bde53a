//! The flight recorder: a context's recent calls and whom it waits for, which `plenum status` and
//! peers on the same host read from outside.
//!
//! It is an anonymous file that only the process's own user can open, through `/proc`. Nothing is
//! locked: a reader may see an entry half written, and shows what it can.

#![forbid(unsafe_code)]

use std::{ffi::CStr, fs, io, os::unix::fs::FileExt, time::Duration};

use bytemuck::{Pod, Zeroable};
use plenum_collectives::Signature;
use plenum_config::StandardDescriptors;
use plenum_tl_shm::segment;

pub use crate::team::Label;
use crate::{
    sys::{self, Published},
    team::CallId,
    text::{HostName, padded, unpadded},
};

const LABEL: &CStr = c"plenum-flight-recorder";
const FORMAT: u64 = u64::from_be_bytes(*b"flight04");
const RECORDS: usize = 64;
const NAMES: usize = 64;
pub(crate) const WAITS: usize = 32;

/// The contents of one context's flight recorder.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Page {
    format: u64,
    pub(crate) identity: u64,
    /// Equal for all members of one context.
    pub job: u64,
    /// The context's rank among them.
    pub rank: u32,
    /// Their number.
    pub size: u32,
    /// How often it had polled and found nothing, as of its watchdog's last check.
    pub(crate) empty_polls: u64,
    /// One if a transport has failed it, so that its notices may not get out.
    pub(crate) has_transport_error: u64,
    records: [Record; RECORDS],
    waits: [Wait; WAITS],
    names: [Name; NAMES],
}

/// What the program calls the team with `key`. That is zero in an unused entry.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Name {
    key: u64,
    text: [u8; 128],
}

/// A call that a context has posted.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// Its position among the context's posts, from one. Zero in an unused entry.
    pub(crate) order: u64,
    pub(crate) call: CallId,
    pub(crate) key: u64,
    /// What it is.
    pub signature: Signature,
    /// Its team.
    pub team: Label,
    pub(crate) state: u64,
}

/// How a call stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u64)]
#[allow(missing_docs, reason = "the variants are their own names")]
pub enum State {
    Running,
    Done,
    Failed,
}

/// A call that has not moved for a while, and a rank that it waits for.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// The call.
    pub call: Record,
    /// Since when, in milliseconds of `CLOCK_MONOTONIC`.
    pub(crate) since: u64,
    /// The awaited rank in the call's team.
    pub rank: u32,
    /// Its process.
    pub pid: u32,
    /// Its rank in the job, or `u64::MAX`.
    pub(crate) job_rank: u64,
    pub(crate) host: HostName,
}

impl Record {
    pub(crate) fn new(
        order: u64,
        call: CallId,
        signature: Signature,
        key: u64,
        team: Label,
    ) -> Self {
        Self { order, call, key, signature, team, state: State::Running as u64 }
    }

    pub(crate) fn end(&mut self, succeeded: bool) {
        self.state = if succeeded { State::Done } else { State::Failed } as u64;
    }

    /// Its number on its team, from zero, unless it is tagged or a restart.
    pub fn number(&self) -> Option<u64> {
        CallId::number(self.call.id, self.key)
    }

    /// How it stands.
    pub fn state(&self) -> State {
        State::from_repr(self.state).unwrap_or(State::Running)
    }

    /// `call 12 of team 0`, followed by `(rows)` if the team has that `name`.
    pub(crate) fn place(&self, name: &str) -> String {
        let name = if name.is_empty() { String::new() } else { format!(" ({name})") };
        match self.number() {
            Some(number) => format!("call {number} of team {}{name}", self.team),
            None => format!("a tagged or restarted call of team {}{name}", self.team),
        }
    }
}

impl Wait {
    /// The awaited process's rank in the job, unless it belongs to another.
    pub fn job_rank(&self) -> Option<u32> {
        self.job_rank.try_into().ok()
    }

    /// The awaited rank's host.
    pub fn host(&self) -> String {
        unpadded(&self.host)
    }

    /// How long the call has not moved.
    pub fn duration(&self) -> Duration {
        sys::now().saturating_sub(Duration::from_millis(self.since))
    }
}

impl Page {
    /// The flight recorders of the contexts of process `pid`. Each is boxed, since the caller's stack may be small.
    pub fn of_process(pid: u32) -> io::Result<Vec<Box<Self>>> {
        let _reserved = StandardDescriptors::reserve();
        let read = |entry: fs::DirEntry| {
            let descriptor = entry.file_name().to_str()?.parse().ok()?;
            let file = segment::open_anonymous(LABEL, pid, descriptor, false).ok()?;
            let mut page = Box::new(Self::zeroed());
            file.read_exact_at(bytemuck::bytes_of_mut(&mut *page), 0).ok()?;
            (page.format == FORMAT).then_some(page)
        };
        Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().filter_map(read).collect())
    }

    /// The latest calls, newest first.
    pub fn recent(&self) -> Vec<Record> {
        let mut records: Vec<_> =
            self.records.iter().filter(|record| record.order != 0).copied().collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.order));
        records
    }

    /// What the program calls the team of `record`, if anything.
    pub fn team_name(&self, record: &Record) -> Option<String> {
        self.names.iter().find(|name| name.key == record.key).map(|name| unpadded(&name.text))
    }

    /// The longest waits, as of the watchdog's last check. Checks happen only inside `progress`.
    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        let ended = || self.records.iter().filter(|record| record.state() != State::Running);
        let has_ended = move |call| ended().any(|record| record.call == call);
        self.waits.iter().filter(move |wait| wait.call.order != 0 && !has_ended(wait.call.call))
    }
}

/// The writer's side. Without a file, as under a low descriptor limit, it keeps nothing.
pub(crate) struct FlightRecorder {
    page: Option<Published<Page>>,
    /// Where a call is recorded if there is no page.
    unpublished: Record,
    posts: u64,
}

impl Default for FlightRecorder {
    fn default() -> Self {
        Self { page: None, unpublished: Record::zeroed(), posts: 0 }
    }
}

impl FlightRecorder {
    pub(crate) fn open(&mut self, identity: u64, job: u64, rank: usize, size: usize) {
        let warn = |cause: &_| log::info!("`plenum status` will not see this rank: {cause}");
        self.page = Published::new(LABEL).inspect_err(warn).ok();
        if let Some(page) = self.page() {
            (page.format, page.identity, page.job) = (FORMAT, identity, job);
            (page.rank, page.size) = (rank as u32, size as u32);
        }
    }

    pub(crate) fn close(&mut self) {
        self.page = None;
    }

    #[inline(always)]
    fn page(&mut self) -> Option<&mut Page> {
        self.page.as_mut().map(Published::get_mut)
    }

    /// The latest calls, newest first.
    pub(crate) fn recent(&self) -> Vec<Record> {
        self.page.as_ref().map_or(Vec::new(), |page| page.get().recent())
    }

    pub(crate) fn find(&self, call: CallId) -> Option<Record> {
        self.recent().into_iter().find(|record| record.call == call)
    }

    /// Records a post, and gives its entry. To end it after a later post, `end` needs its `order`.
    #[inline(always)]
    pub(crate) fn begin(
        &mut self,
        call: CallId,
        signature: Signature,
        key: u64,
        team: Label,
    ) -> &mut Record {
        self.posts += 1;
        let entry = match &mut self.page {
            Some(page) => &mut page.get_mut().records[self.posts as usize % RECORDS],
            None => &mut self.unpublished,
        };
        *entry = Record::new(self.posts, call, signature, key, team);
        entry
    }

    /// The `order` of the latest post.
    pub(crate) fn latest(&self) -> u64 {
        self.posts
    }

    /// Records how a call has ended, unless a later one has taken its entry.
    #[inline(always)]
    pub(crate) fn end(&mut self, order: u64, succeeded: bool) {
        if let Some(record) = self.record(order) {
            record.end(succeeded);
        }
    }

    /// Corrects the signature of a call, unless a later one has taken its entry.
    pub(crate) fn amend(&mut self, order: u64, signature: Signature) {
        if let Some(record) = self.record(order) {
            record.signature = signature;
        }
    }

    #[inline(always)]
    fn record(&mut self, order: u64) -> Option<&mut Record> {
        let record = &mut self.page()?.records[order as usize % RECORDS];
        (record.order == order).then_some(record)
    }

    /// Records the name of the team with `key`, or forgets it if it is empty. Beyond 64, none is recorded.
    pub(crate) fn name_team(&mut self, key: u64, name: &str) {
        let Some(Page { names, .. }) = self.page() else { return };
        let place_of = |key| names.iter().position(|name| name.key == key);
        if let Some(place) = place_of(key).or_else(|| place_of(0)) {
            names[place] = Name { key: if name.is_empty() { 0 } else { key }, text: padded(name) };
        }
    }

    pub(crate) fn note_transport_error(&mut self) {
        self.page().into_iter().for_each(|page| page.has_transport_error = 1);
    }

    pub(crate) fn publish_waits(&mut self, waits: Vec<Wait>, empty_polls: u64) {
        if let Some(page) = self.page() {
            let mut waits = waits.into_iter();
            page.empty_polls = empty_polls;
            page.waits.fill_with(|| waits.next().unwrap_or(Wait::zeroed()));
        }
    }
}
