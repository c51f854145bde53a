//! What a message costs. Times are in nanoseconds.

/// The cost of a message on one kind of path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// From leaving the sender's port to reaching the receiver's.
    pub latency: f64,
    /// Processor time for a message, at each end.
    pub overhead: f64,
    /// The time that a message takes up a port, whatever its size.
    pub gap: f64,
    /// The time that each byte takes up a port.
    pub per_byte: f64,
}

/// A cluster behind one switch. Between hosts, all members of a host share its one port; within a
/// host, each has its own. Reducing and local copying are free.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Through shared memory.
    pub shared: Cost,
    /// Through the network's transport, within a host.
    pub local: Cost,
    /// Between hosts.
    pub remote: Cost,
}

impl Model {
    /// Round figures for a 100 Gbit/s fabric. They are assumed, not measured.
    pub const CLUSTER: Self = Self {
        shared: Cost { latency: 150.0, overhead: 30.0, gap: 0.0, per_byte: 0.1 },
        local: Cost { latency: 200.0, overhead: 150.0, gap: 0.0, per_byte: 0.125 },
        remote: Cost { latency: 1500.0, overhead: 150.0, gap: 20.0, per_byte: 0.08 },
    };

    /// Every message takes one unit and nothing else takes any, so a call's time is its rounds.
    pub const ROUNDS: Self = {
        let hop = Cost { latency: 1.0, overhead: 0.0, gap: 0.0, per_byte: 0.0 };
        Self { shared: hop, local: hop, remote: hop }
    };
}
