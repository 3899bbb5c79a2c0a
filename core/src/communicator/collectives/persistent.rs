//! Collectives that are planned once and started many times.

use super::{Buffers, Collective};
use crate::buffer::Owned;
use crate::communicator::Communicator;
use crate::error::Result;
use crate::request::{Rejected, Request};

/// # Persistent collectives
impl Communicator {
    /// Plans `collective` as an inactive request, which owns the buffers. Each
    /// [`start`](Request::start) runs it again on their current contents, and allocates nothing.
    ///
    /// All ranks make their persistent collectives in the same order, and may start them in any.
    ///
    /// ```
    /// use swath::{Collective, Reduction};
    ///
    /// # let universe = swath::init()?;
    /// # let world = universe.world();
    /// let mut norm = world.persistent(Collective::all_reduce(vec![0.0], &Reduction::sum()))?;
    /// for residual in [4.0, 0.5] {
    ///     norm.buffer_mut().unwrap()[0] = residual;
    ///     norm.start()?;
    ///     norm.wait()?;
    ///     assert_eq!(norm.buffer().unwrap(), [residual * world.size() as f64]);
    /// }
    /// # Ok::<(), swath::Error>(())
    /// ```
    pub fn persistent<B: Buffers + Owned>(
        &self,
        collective: Collective<'_, B>,
    ) -> Result<Request<B>, Rejected<B>> {
        let Collective { name, buffers, call, fault } = collective;
        // SAFETY: the request keeps the elements in place, and lends them out only while it is
        // inactive. It keeps the copies too.
        unsafe {
            Request::adopt(buffers, |buffers| {
                self.call(name, || {
                    let mut arguments = buffers.arguments();
                    let mut planned = arguments
                        .describe(&call, self, fault, |call, fault| call.plan(self, fault))?;
                    let [input, output] = arguments.into_copies();
                    for (staged, is_output) in [(input, false), (output, true)] {
                        let Some(staged) = staged else { continue };
                        planned.schedule.stage(staged.regions(), is_output, Box::new(staged));
                    }
                    planned.into_request()
                })
            })
        }
    }
}
