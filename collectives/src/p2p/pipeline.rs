//! Loops over the fragments of transfers, so that an algorithm has one text for every size.
//!
//! In pipeline step `i`, fragment `i` of each transfer is sent. Receiving runs a step or more behind, so
//! that a peer's fragment is already there when this rank is ready for it, and so that two ranks that
//! send to each other do not both wait for credits.
//!
//! When no transfer is cut, the loop is skipped: its body is called once to send and once to receive, and
//! the compiler drops the arithmetic on fragments. That is what keeps a short collective short.

use plenum_kernels::Reduction;

use super::{
    fragments::{Fragment, FragmentSizes},
    group::Group,
    started::Started,
};

/// One step of a pipeline.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// `None` for a stage that has not begun yet.
    index: Option<usize>,
    sizes: FragmentSizes,
    unit: usize,
}

impl Step {
    /// The only step of a pipeline in which nothing is cut.
    const WHOLE: Self =
        Self { index: Some(0), sizes: FragmentSizes::new(usize::MAX, usize::MAX), unit: 1 };
    const IDLE: Self = Self { index: None, ..Self::WHOLE };

    /// The fragment of a transfer of `total` bytes that is due in this step, if any.
    #[inline(always)]
    pub(crate) fn fragment(self, total: usize) -> Option<Fragment> {
        self.sizes.cut(total, self.unit).get(self.index?)
    }

    /// The step of a stage that runs `lag` steps behind.
    pub(crate) fn behind(self, lag: usize) -> Self {
        Self { index: self.index.and_then(|index| index.checked_sub(lag)), ..self }
    }

    pub(crate) fn is_first(self) -> bool {
        self.index == Some(0)
    }
}

/// A reduction's fragments hold whole elements. Other transfers may be cut anywhere.
fn unit(reduction: Option<&Reduction>) -> usize {
    reduction.map_or(1, Reduction::element_size)
}

impl<'a> Group<'a> {
    /// The steps that transfers of `lens` bytes need, if their last stage runs `lag` steps behind.
    pub(crate) fn steps<L: IntoIterator<Item = usize>>(
        self,
        lens: L,
        reduction: Option<&Reduction>,
        lag: usize,
    ) -> impl Iterator<Item = Step> + use<L> {
        let (sizes, unit) = (self.tuning.fragment, unit(reduction));
        let count = lens.into_iter().map(|len| sizes.cut(len, unit).count()).max().unwrap_or(1);
        (0..count + lag).map(move |index| Step { index: Some(index), sizes, unit })
    }

    /// Runs `body` for each step of transfers of `lens` bytes, none more than `longest`. It gets the step
    /// to send, and the step to receive, which is `lag` behind.
    #[inline(always)]
    pub(crate) fn pipeline(
        self,
        longest: usize,
        lens: impl IntoIterator<Item = usize> + 'a,
        reduction: Option<&'a Reduction>,
        lag: usize,
        body: impl Fn(Step, Step) -> Started<'a> + 'a,
    ) -> Started<'a> {
        if longest <= self.tuning.fragment.least {
            return body(Step::WHOLE, Step::IDLE).then(
                #[inline(always)]
                move || body(Step::IDLE, Step::WHOLE),
            );
        }
        self.later(move || async move {
            for step in self.steps(lens, reduction, lag) {
                body(step, step.behind(lag)).await?;
            }
            Ok(())
        })
    }

    /// Runs `body` for each fragment of a transfer of `len` bytes.
    #[inline(always)]
    pub(crate) fn each_fragment(
        self,
        len: usize,
        reduction: Option<&'a Reduction>,
        body: impl Fn(Fragment) -> Started<'a> + 'a,
    ) -> Started<'a> {
        if len <= self.tuning.fragment.least {
            return body(Fragment::whole(len));
        }
        self.later(move || async move {
            for fragment in self.fragments(len, unit(reduction)).iter() {
                body(fragment).await?;
            }
            Ok(())
        })
    }
}
