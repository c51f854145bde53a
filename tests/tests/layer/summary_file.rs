//! Reading a line of `UCC_SUMMARY_FILE`: the proof of which calls the layer took.

use serde_json::Value;

pub(crate) struct Summary {
    pub(crate) json: Value,
}

impl Summary {
    #[track_caller]
    pub(crate) fn parse(line: &str) -> Self {
        let json: Value = serde_json::from_str(line).expect(line);
        assert!(json["format"] == "plenum-mpi-summary" && json["version"] == 1, "{line}");
        Self { json }
    }

    pub(crate) fn collectives(&self) -> &[Value] {
        self.json["collectives"].as_array().unwrap()
    }

    /// Null if the program never called it.
    pub(crate) fn of(&self, collective: &str) -> &Value {
        self.collectives().iter().find(|it| it["name"] == collective).unwrap_or(&Value::Null)
    }

    pub(crate) fn taken(&self, collective: &str) -> u64 {
        self.of(collective)["taken"]["calls"].as_u64().unwrap_or(0)
    }

    /// The calls for each reason, in ascending order.
    pub(crate) fn passed_on(&self, collective: &str) -> Vec<u64> {
        let reasons = self.of(collective)["passed_on"].as_array().into_iter().flatten();
        let mut calls: Vec<_> = reasons.map(|it| it["calls"].as_u64().unwrap()).collect();
        calls.sort_unstable();
        calls
    }

    /// Asserts that the program called each of `collectives`, and that none of those calls went to the MPI.
    #[track_caller]
    pub(crate) fn assert_took_all(&self, collectives: &[&str]) {
        for name in collectives {
            let all = self.taken(name) > 0 && self.passed_on(name).is_empty();
            assert!(all, "the layer did not take every {name}: {}", self.json);
        }
    }
}
