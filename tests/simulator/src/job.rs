//! A team of simulated members, and the loop that runs a call on all of them.

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
    thread,
};

use plenum_collectives::{
    Buf, Collective, Communicator, Locality, Plan, Ranks,
    p2p::{CallState, Matcher, Started},
    select::{Selector, TransportInfo},
};
use plenum_components::Kind;
use plenum_config::Settings;

use crate::{
    Case, Model, Traffic,
    case::Side,
    link::{SIZES, SimulatedLink, with},
    meter::Meter,
    network::{End, NETWORK, Network, SHARED},
    oracle::Memory,
};

/// Where the members of a job run, and with what settings.
#[derive(Clone, Debug)]
pub struct Setup {
    localities: Vec<Locality>,
    settings: Vec<(String, String)>,
}

impl Setup {
    /// `size` members, on the hosts that `host` gives them. Hosts are numbered below `size`.
    pub fn new(size: usize, host: impl Fn(usize) -> usize) -> Self {
        let locality = |member| Locality {
            host: host(member) as u64,
            domain: 0,
            crowded: false,
            caches: Default::default(),
        };
        Self { localities: (0..size).map(locality).collect(), settings: Vec::new() }
    }

    /// `size` members on a host each.
    pub fn apart(size: usize) -> Self {
        Self::new(size, |member| member)
    }

    /// Puts the members in the cache domains that `domain` gives them.
    pub fn domains(mut self, domain: impl Fn(usize) -> usize) -> Self {
        (0..)
            .zip(&mut self.localities)
            .for_each(|(member, locality)| locality.domain = domain(member) as u32);
        self
    }

    /// Makes every host one with more ranks than cores.
    pub fn crowded(mut self) -> Self {
        self.localities.iter_mut().for_each(|locality| locality.crowded = true);
        self
    }

    /// Sets the variable `UCC_<name>`. The transports are called `shm` and `ucp`.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((format!("UCC_{name}"), value.to_string()));
        self
    }

    fn selector(&self) -> Selector {
        let mut settings = Settings::default();
        for (name, value) in &self.settings {
            settings.set(name, value).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        let transport = |&(name, link, score): &(&str, _, _)| TransportInfo {
            name: name.into(),
            link,
            sizes: SIZES[link],
            score,
            one_host: link == SHARED,
            kernel_copy: plenum_components::link::KernelCopy::NEVER,
            peers_may_write: false,
        };
        let transports = [("shm", SHARED, 20), ("ucp", NETWORK, 10)];
        let transports = transports
            .iter()
            .filter(|(name, ..)| settings.tls.allows(name))
            .map(transport)
            .collect();
        Selector::new(settings, transports, Vec::new(), &self.localities)
    }

    /// The communicator of the first member alone, which is enough to see every plan.
    pub fn communicator(&self) -> Communicator {
        let ranks = (0..self.localities.len()).collect();
        self.selector().communicator(ranks, 0, &|peer| self.localities[peer])
    }

    /// Makes the members.
    pub fn job(self) -> Job {
        let selector = self.selector();
        let network = Arc::new(Mutex::new(Network::new(Vec::new(), Model::ROUNDS, None, None)));
        let ranks: Ranks = (0..self.localities.len()).collect();
        let member = |member| {
            let matcher = Matcher::new(member as u64);
            matcher.limit_memory(selector.memory());
            for link in [SHARED, NETWORK] {
                matcher
                    .add_link(Box::new(SimulatedLink::new(End { member, link }, network.clone())));
            }
            ranks.iter().for_each(|peer| _ = matcher.add_peer(peer as u64));
            let comm = selector.communicator(ranks.clone(), member, &|peer| self.localities[peer]);
            (Rc::new(matcher), comm)
        };
        let meters = ranks.iter().map(|_| Meter::default()).collect();
        Job { members: ranks.iter().map(member).collect(), network, meters, setup: self }
    }
}

/// What a simulated call took.
#[derive(Debug)]
pub struct Report {
    /// The transport and algorithm that ran, such as `ucp:ring`.
    pub choice: String,
    /// Nanoseconds until the last member finished.
    pub time: f64,
    /// For each member.
    pub traffic: Vec<Traffic>,
    /// The most bytes that a member's library allocated in the call.
    pub allocated: usize,
    /// The most that one had at any moment of the job's calls so far, for scratch, unexpected messages,
    /// futures and tables.
    pub peak: usize,
    /// The last member's result of a proven allreduce or scan, which shows the order of its operands.
    pub result: Vec<u64>,
}

/// A team, ready for calls.
pub struct Job {
    setup: Setup,
    members: Vec<(Rc<Matcher>, Communicator)>,
    network: Arc<Mutex<Network>>,
    meters: Vec<Meter>,
}

/// Says what was being simulated if an assertion fails, wherever that is.
struct CaseOnPanic<'a>(&'a Setup, Case, Option<u64>);

impl Drop for CaseOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let Self(Setup { localities, settings }, case, seed) = self;
            let hosts: Vec<_> = localities.iter().map(|locality| locality.host).take(64).collect();
            eprintln!(
                "in {case:?}, seed {seed:?}, {} members on {hosts:?}, {settings:?}",
                localities.len()
            );
        }
    }
}

impl Job {
    /// The transport and algorithm for a call that selection takes to be of `bytes`.
    pub fn choice(&self, kind: Kind, bytes: usize) -> Option<String> {
        self.members[0].1.score_map().lookup(kind, bytes).map(|plan| name_of(plan))
    }

    /// Runs `case` on adversarial links, whose behaviour follows from `seed`.
    ///
    /// # Panics
    /// Unless every member ends with the right memory, and an allreduce with the same bits.
    pub fn prove(&self, case: Case, seed: u64) -> Report {
        let (_on_panic, size) = (CaseOnPanic(&self.setup, case, Some(seed)), self.members.len());
        let mut memories: Vec<_> =
            (0..size).map(|member| Memory::new(case, member, size)).collect();
        let collectives: Vec<_> = memories.iter_mut().map(Memory::describe).collect();
        let mut report = self.run(&collectives, Model::CLUSTER, Some(seed), None);
        drop(collectives);
        memories[0].check(None);
        let first_result = (case.kind == Kind::Allreduce).then(|| memories[0].output());
        memories[1..].iter().for_each(|memory| memory.check(first_result));
        if matches!(case.kind, Kind::Allreduce | Kind::Scan | Kind::Exscan) {
            report.result = memories[size - 1].output().to_vec();
        }
        report
    }

    /// Runs `case`, which all members enter at once, on orderly links under `model`. No data is
    /// carried, so all members can share one pair of buffers.
    pub fn measure(&self, case: Case, model: Model) -> Report {
        self.measure_with(case, model, None)
    }

    /// As [`Job::measure`], but the member `late` only polls until the rest have done all that they can.
    pub fn measure_with(&self, case: Case, model: Model, late: Option<usize>) -> Report {
        let (_on_panic, size) = (CaseOnPanic(&self.setup, case, None), self.members.len());
        let unit = case.arithmetic.unit();
        let sides = |member| case.sides(member, size);
        let longest = (0..size).flat_map(sides).map(|side| side.len * unit).max().unwrap_or(0);
        let mut memory = vec![0u8; 2 * longest];
        // SAFETY: the memory outlives the call, and only one member runs at a time.
        let all = unsafe { Buf::new(memory.as_mut_ptr(), memory.len()) };
        let describe = |sides: [Side; 2]| {
            let buf = |side: usize| all.slice(side * longest, sides[side].len * unit);
            case.describe(size, &sides, [buf(0), buf(1)])
        };
        self.run(&(0..size).map(sides).map(describe).collect::<Vec<_>>(), model, None, late)
    }

    fn run(
        &self,
        collectives: &[Collective],
        model: Model,
        seed: Option<u64>,
        late: Option<usize>,
    ) -> Report {
        let size = self.members.len();
        let hosts = self.setup.localities.iter().map(|locality| locality.host as usize).collect();
        with(&self.network, |network| *network = Network::new(hosts, model, seed, late));
        let call = |(member, collective): (usize, &Collective)| {
            let mut call = CallState::new(self.members[member].0.clone(), 0);
            (call.id, call.signature) =
                (1, collective.check(member, size).expect("the call is valid"));
            call
        };
        let calls: Vec<_> = collectives.iter().enumerate().map(call).collect();
        let (kind, bytes) = collectives[0].kind_and_bytes(size);
        let choose = |member: usize| {
            self.members[member].1.score_map().lookup(kind, bytes).expect("it is served")
        };

        let mut states: Vec<_> = (0..size).map(|_| State::Absent).collect();
        let (mut allocated, mut time, mut entered) = (vec![0; size], 0.0f64, 0);
        while let Some((member, starts)) = with(&self.network, Network::advance) {
            let (call, state) = (&calls[member], &mut states[member]);
            let was_done = matches!(state, State::Done);
            allocated[member] += self.meters[member].count(|| {
                if starts {
                    let comm = &self.members[member].1;
                    *state = State::Running(choose(member).start(
                        call,
                        comm,
                        &collectives[member],
                        false,
                    ));
                    state.poll(call);
                }
                call.matcher.progress();
                while call.matcher.next_ready().is_some() {
                    state.poll(call);
                }
            });
            entered += usize::from(starts);
            if !was_done && matches!(state, State::Done) {
                time = time.max(with(&self.network, |network| network.members[member].clock));
                let root = collectives[0].root().unwrap_or(member);
                let may_leave = match kind {
                    Kind::Barrier | Kind::Fanin => member != root || entered == size,
                    _ => !matches!(states[root], State::Absent) || kind != Kind::Fanout,
                };
                assert!(may_leave, "member {member} left too early");
            }
        }
        for (member, (state, call)) in states.iter().zip(&calls).enumerate() {
            assert!(
                matches!(state, State::Done),
                "member {member} hangs: {:?}",
                call.matcher.waits()
            );
            assert!(call.matcher.unexpected().is_empty(), "member {member} left a message unread");
        }
        with(&self.network, |network| {
            assert!(network.handed_out.is_empty(), "a payload was never released");
            Report {
                choice: name_of(choose(0)),
                time,
                traffic: network.members.iter().map(|member| member.traffic).collect(),
                allocated: allocated.into_iter().max().unwrap_or(0),
                peak: self.meters.iter().map(Meter::peak).max().unwrap_or(0),
                result: Vec::new(),
            }
        })
    }
}

fn name_of(plan: &Plan) -> String {
    format!("{}:{}", plan.transport, plan.algorithm.name)
}

/// How far a member is with the call.
enum State<'a> {
    Absent,
    Running(Started<'a>),
    Done,
}

impl State<'_> {
    fn poll(&mut self, call: &CallState) {
        if let Self::Running(work) = self
            && work.advance(call).map(|outcome| outcome.expect("no fault")).is_ready()
        {
            *self = Self::Done;
        }
    }
}
