//! Sends and receives between parts of one array. The borrow checker cannot see that such parts are
//! disjoint, so that is checked once, as each is added.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Index, Range};

use swath_progress::{Kind, PROC_NULL};

use super::address::{Destination, Source, Tag, numbers};
use super::{message, scoped};
use crate::{Communicator, Datatype, Element, Error, ErrorClass, Result};
use crate::{Scope, ScopedRequest, scope, wait_all};

/// An exchange that sends some parts of an array, and receives into its *ghosts*. The messages go
/// straight from and to the array.
///
/// ```
/// use swath::{Datatype, Halo};
///
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// // The ranks form a ring. Each has 3 rows of 4 cells, with a ghost column on the left.
/// let (left, right) = ((world.rank() + world.size() - 1) % world.size(), (world.rank() + 1) % world.size());
/// let column = |at| Datatype::element().subarray([3, 5], [0..3, at..at + 1]);
/// let mut halo = Halo::new(world);
/// halo.add_send(&column(4)?, right, 0)?;
/// halo.add_receive(&column(0)?, left, 0)?;
///
/// let mut cells = [0.0, 1.0, 2.0, 3.0, 4.0].repeat(3);
/// let row_sum: f64 = halo.exchange_while(&mut cells, |interior| interior[1..5].iter().sum())?;
/// assert_eq!((row_sum, cells[0]), (10.0, 4.0));
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Clone)]
pub struct Halo<T> {
    communicator: Communicator,
    sends: Vec<Part<T>>,
    receives: Vec<Part<T>>,
    sent: Indices,
    ghosts: Indices,
}

#[derive(Clone)]
struct Part<T> {
    datatype: Datatype<T>,
    /// The peer and the tag.
    address: (i32, i32),
}

/// Ascending ranges, none empty, with a gap between each two.
#[derive(Clone, Default)]
struct Indices(Vec<Range<usize>>);

impl Indices {
    /// The lowest of `range` that is among them.
    #[inline]
    fn first_in(&self, range: &Range<usize>) -> Option<usize> {
        let next = self.0.get(self.0.partition_point(|it| it.end <= range.start))?;
        Some(next.start.max(range.start)).filter(|&index| index < range.end)
    }

    fn check_apart(&self, ranges: &[Range<usize>], clash: &str) -> Result<()> {
        ranges.iter().find_map(|range| self.first_in(range)).map_or(Ok(()), |index| {
            Err(Error::new(ErrorClass::Buffer, format!("element {index} would be {clash}")))
        })
    }

    fn add(&mut self, ranges: Vec<Range<usize>>) {
        self.0.extend(ranges);
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
    }
}

impl<T: Element> Halo<T> {
    /// An exchange on `communicator`, so far of nothing.
    pub fn new(communicator: &Communicator) -> Self {
        let (sends, receives, sent, ghosts) = Default::default();
        Self { communicator: communicator.clone(), sends, receives, sent, ghosts }
    }

    /// Adds a send of the elements that `part` selects. Sends may overlap each other.
    ///
    /// # Errors
    /// [`ErrorClass::Buffer`] if one of them is a ghost.
    pub fn add_send(&mut self, part: &Datatype<T>, to: impl Destination, tag: u32) -> Result<()> {
        self.communicator.call("Halo::add_send", || {
            let address = numbers(self.communicator.channel(), to, tag)?;
            message::check(self.communicator.channel(), Kind::Send, address.0, address.1)?;
            let ranges = part.ranges(1)?;
            self.ghosts.check_apart(&ranges, "both sent and received")?;
            self.sent.add(ranges);
            self.sends.push(Part { datatype: part.clone(), address });
            Ok(())
        })
    }

    /// Adds a receive into the elements that `part` selects, which become ghosts. A receive from
    /// `None` leaves them as they are.
    ///
    /// # Errors
    /// [`ErrorClass::Buffer`] if one of them is sent, or is a ghost already.
    pub fn add_receive(
        &mut self,
        part: &Datatype<T>,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<()> {
        self.communicator.call("Halo::add_receive", || {
            let address = numbers(self.communicator.channel(), from, tag)?;
            message::check(self.communicator.channel(), Kind::Receive, address.0, address.1)?;
            let ranges = part.ranges(1)?;
            self.sent.check_apart(&ranges, "both sent and received")?;
            self.ghosts.check_apart(&ranges, "received twice")?;
            self.ghosts.add(ranges);
            self.receives.push(Part { datatype: part.clone(), address });
            Ok(())
        })
    }

    /// Makes every send and receive on `array`. Those with one peer and tag match in the order in
    /// which they were added.
    ///
    /// # Errors
    /// [`ErrorClass::Buffer`] if the array is too short for a part, and [`ErrorClass::Count`] if a
    /// message does not fill its part. A message that fails gives [`ErrorClass::InStatus`].
    pub fn exchange(&self, array: &mut [T]) -> Result<()> {
        self.exchange_while(array, |_| ())
    }

    /// Like [`Halo::exchange`], and runs `work` meanwhile, which can read all but the ghosts.
    pub fn exchange_while<R>(
        &self,
        array: &mut [T],
        work: impl FnOnce(&Interior<'_, T>) -> R,
    ) -> Result<R> {
        let interior = Interior { array, ghosts: &self.ghosts, borrow: PhantomData };
        let (value, filled) = scope(|scope| -> Result<_> {
            // SAFETY: the array is borrowed until after the scope, and `work` reads no ghost.
            let start = || unsafe { self.start(scope, interior.array) };
            let mut receives = self.communicator.call("Halo::exchange", start)?;
            let value = work(&interior);
            wait_all(&mut receives)?;
            // A short message is no reason to withdraw the sends, so the scope ends well.
            Ok((value, self.check_filled(&receives)))
        })?;
        self.communicator.call("Halo::exchange", || filled).map(|()| value)
    }

    /// Returns the receives.
    ///
    /// # Safety
    /// For `'scope`, the array is valid, nothing else writes it, and nothing else reads its ghosts.
    unsafe fn start<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        array: *mut [T],
    ) -> Result<Vec<ScopedRequest<'scope>>> {
        let mut parts = self.receives.iter().chain(&self.sends);
        parts.try_for_each(|part| part.datatype.check_room(1, array.len()))?;
        // SAFETY: the caller's promise. Each part lies in the array, and no other touches a ghost.
        let start = |kind, part: &Part<T>| unsafe {
            let region = part.datatype.raw().region(array.cast(), 1)?;
            scope.adopt((), |()| {
                scoped::start(self.communicator.channel(), kind, region, part.address)
            })
        };
        let receives = self.receives.iter().map(|part| start(Kind::Receive, part));
        let receives = receives.collect::<Result<_>>()?;
        self.sends.iter().try_for_each(|part| start(Kind::Send, part).map(drop))?;
        Ok(receives)
    }

    fn check_filled(&self, receives: &[ScopedRequest]) -> Result<()> {
        for (part, receive) in self.receives.iter().zip(receives) {
            let (status, room) = (receive.status()?, part.datatype.raw().size());
            if part.address.0 != PROC_NULL && status.packed_size() < room {
                let (source, tag, length) =
                    (status.raw_source, status.raw_tag, status.packed_size());
                let cause = format!(
                    "the message from rank {source} with tag {tag} has {length} bytes, \
                     but its ghosts take {room}"
                );
                return Err(Error::new(ErrorClass::Count, cause));
            }
        }
        Ok(())
    }
}

impl<T> fmt::Debug for Halo<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Halo"))
            .field("sends", &self.sends.len())
            .field("receives", &self.receives.len())
            .finish_non_exhaustive()
    }
}

/// An array during [`Halo::exchange_while`]. It is indexed like the array, and panics at a ghost.
///
/// Each access searches the ghosts, so take a row at a time.
///
/// ```no_run
/// fn smooth(interior: &swath::Interior<f64>, row: std::ops::Range<usize>) -> Vec<f64> {
///     interior[row].windows(3).map(|three| three.iter().sum::<f64>() / 3.0).collect()
/// }
/// ```
pub struct Interior<'a, T> {
    array: *mut [T],
    ghosts: &'a Indices,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: it only lends elements that nothing writes, as a shared slice does.
unsafe impl<T: Sync> Sync for Interior<'_, T> {}

impl<T> Interior<'_, T> {
    /// The elements at `range`, unless it leaves the array or holds a ghost.
    #[inline]
    pub fn get(&self, range: Range<usize>) -> Option<&[T]> {
        let is_inside = range.start <= range.end && range.end <= self.array.len();
        // SAFETY: the elements are in the borrowed array, and only its ghosts are being written.
        (is_inside && self.ghosts.first_in(&range).is_none()).then(|| unsafe {
            std::slice::from_raw_parts(self.array.cast::<T>().add(range.start), range.len())
        })
    }

    #[cold]
    #[track_caller]
    fn refuse(&self, range: Range<usize>) -> ! {
        match self.ghosts.first_in(&range) {
            Some(ghost) => panic!("element {ghost} is a ghost, which is being received"),
            None => panic!("{range:?} is no range of an array of {} elements", self.array.len()),
        }
    }
}

impl<T> Index<Range<usize>> for Interior<'_, T> {
    type Output = [T];

    #[inline]
    fn index(&self, range: Range<usize>) -> &[T] {
        let Some(elements) = self.get(range.clone()) else { self.refuse(range) };
        elements
    }
}

impl<T> Index<usize> for Interior<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self[index..index.wrapping_add(1)][0]
    }
}

impl<T> fmt::Debug for Interior<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Interior").field("len", &self.array.len()).finish_non_exhaustive()
    }
}
