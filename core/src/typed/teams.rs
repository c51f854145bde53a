//! New teams from old.

use crate::{Result, Team};

/// # Making teams
///
/// See also [`subset`](Self::subset), which needs no word between the members.
impl Team {
    /// The team of the members that give the same `colour`, in the order of their `key`s and then of
    /// their ranks here. All members make the call.
    ///
    /// ```
    /// # plenum::launch::threads(6, &Default::default(), |team| {
    /// let (y, x) = (team.rank() / 3, team.rank() % 3);
    /// let (row, column) = (team.split(y, x)?, team.split(x, y)?);
    /// assert_eq!((row.size(), column.size()), (3, 2));
    /// assert_eq!((row.rank(), column.rank()), (x, y));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn split(&self, colour: usize, key: usize) -> Result<Team> {
        let wishes = self.allgather_value([colour, key])?;
        let mut ranks: Vec<_> =
            (0..self.size()).filter(|&rank| wishes[rank][0] == colour).collect();
        ranks.sort_by_key(|&rank| wishes[rank][1]);
        self.subset(&ranks)
    }

    /// A team of the same members, whose calls are ordered, and fail, apart from this one's. All
    /// members make the call, but no message is sent.
    pub fn duplicate(&self) -> Result<Team> {
        self.subset(&Vec::from_iter(0..self.size()))
    }
}
