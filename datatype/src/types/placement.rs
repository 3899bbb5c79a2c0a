//! Where a type map puts its data and its bound markers, with every sum checked.
//!
//! The rules are those of MPI 5.0, section 5.1.6: markers, once present, alone decide their bound.
//! Without an upper marker, the extent is rounded up to the strictest alignment in the type.
//!
//! One rule departs from the standard. Once a type with no markers has a misaligned copy, each copy
//! counts with the padding at its end, so that it fits in the extent whole, as NumPy requires.

use crate::error::{Error, Result};
use crate::layout::Shape;

/// The bytes in `count` steps of `stride`.
pub(super) fn times(count: impl TryInto<i128>, stride: isize) -> Result<isize> {
    let product = count.try_into().ok().and_then(|count| count.checked_mul(stride as i128));
    product.and_then(|product| product.try_into().ok()).ok_or_else(Error::overflow)
}

/// Which bound a marker sets: `MPI_LB` or `MPI_UB`.
#[derive(Debug, Clone, Copy)]
pub enum Bound {
    Lower,
    Upper,
}

/// A lower and an upper bound. They are the wrong way round for a negative extent.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Bounds {
    pub(super) lower: isize,
    pub(super) upper: isize,
}

impl Bounds {
    pub(super) fn width(self) -> Result<isize> {
        self.upper.checked_sub(self.lower).ok_or_else(Error::overflow)
    }

    /// The bounds of copies at displacements from `least` to `greatest`.
    pub(super) fn spread(self, least: isize, greatest: isize) -> Result<Self> {
        let moved = self.lower.checked_add(least).zip(self.upper.checked_add(greatest));
        moved.map(|(lower, upper)| Self { lower, upper }).ok_or_else(Error::overflow)
    }

    fn union(self, other: Self) -> Self {
        Self { lower: self.lower.min(other.lower), upper: self.upper.max(other.upper) }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Placement {
    pub(super) shape: Shape,
    pub(super) data: Option<Bounds>,
    /// The least and greatest displacement of the markers of each [`Bound`].
    markers: [Option<Bounds>; 2],
    alignment: usize,
    /// The bounds of the data with the padding at the end of each copy. Markers make it void.
    padded: Option<Bounds>,
    /// At some depth, a copy's displacement is not a multiple of its alignment.
    is_misaligned: bool,
}

impl Placement {
    const EMPTY: Self = Self {
        shape: Shape::run(0),
        data: None,
        markers: [None; 2],
        alignment: 1,
        padded: None,
        is_misaligned: false,
    };

    pub(super) fn run(size: usize, alignment: usize) -> Self {
        let data = Some(Bounds { lower: 0, upper: size as isize });
        Self { shape: Shape::run(size), data, alignment, padded: data, ..Self::EMPTY }
    }

    pub(super) fn marker(bound: Bound) -> Self {
        let mut marker = Self::EMPTY;
        marker.markers[bound as usize] = Some(Bounds::default());
        marker
    }

    fn has_markers(&self) -> bool {
        self.markers.iter().any(Option::is_some)
    }

    fn misaligns(&self, displacement: isize) -> bool {
        displacement % self.alignment as isize != 0
    }

    pub(super) fn bounds(&self) -> Result<Bounds> {
        let [lower_markers, upper_markers] = self.markers;
        let data = if self.is_misaligned && !self.has_markers() { self.padded } else { self.data };
        let entries = [data, lower_markers, upper_markers].into_iter().flatten();
        let all = entries.reduce(Bounds::union).unwrap_or_default();
        let (lower, upper) =
            (lower_markers.unwrap_or(all).lower, upper_markers.unwrap_or(all).upper);
        let bounds = Bounds { lower, upper };
        match upper_markers {
            Some(_) => Ok(bounds),
            None => {
                bounds.spread(0, bounds.width()?.wrapping_neg().rem_euclid(self.alignment as isize))
            }
        }
    }

    pub(super) fn extent(&self) -> Result<isize> {
        self.bounds()?.width()
    }

    pub(super) fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        let upper = lower.checked_add(extent).ok_or_else(Error::overflow)?;
        let markers = [lower, upper].map(|at| Some(Bounds { lower: at, upper: at }));
        Ok(Self { markers, ..self.clone() })
    }

    pub(super) fn shifted(&self, by: isize) -> Result<Self> {
        self.copied(1, by, by, self.misaligns(by), |shape| shape.shifted(by))
    }

    pub(super) fn contiguous(&self, count: usize) -> Result<Self> {
        self.strided(count, self.extent()?)
    }

    pub(super) fn strided(&self, count: usize, stride: isize) -> Result<Self> {
        let last = times(count.saturating_sub(1), stride)?;
        let misaligns = count > 1 && self.misaligns(stride);
        self.copied(count, last.min(0), last.max(0), misaligns, |shape| {
            shape.strided(count, stride)
        })
    }

    pub(super) fn scattered(&self, displacements: Vec<isize>) -> Result<Self> {
        let least = displacements.iter().copied().min().unwrap_or(0);
        let greatest = displacements.iter().copied().max().unwrap_or(0);
        let (count, misaligns) =
            (displacements.len(), displacements.iter().any(|&it| self.misaligns(it)));
        self.copied(count, least, greatest, misaligns, |shape| shape.scattered(displacements))
    }

    pub(super) fn sequence(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let union = |a: Option<Bounds>, b| a.into_iter().chain(b).reduce(Bounds::union);
        let (mut all, mut shapes, mut size) = (Self::EMPTY, Vec::new(), 0_isize);
        for part in parts {
            let part = part?;
            size = size.checked_add_unsigned(part.shape.size()).ok_or_else(Error::overflow)?;
            all.data = union(all.data, part.data);
            all.markers = [0, 1].map(|bound| union(all.markers[bound], part.markers[bound]));
            all.alignment = all.alignment.max(part.alignment);
            all.padded = union(all.padded, part.padded);
            all.is_misaligned |= part.is_misaligned;
            shapes.push(part.shape);
        }
        Ok(Self { shape: Shape::sequence(shapes), ..all })
    }

    /// `count` copies at displacements from `least` to `greatest`, in the order of `arrange`.
    fn copied(
        &self,
        count: usize,
        least: isize,
        greatest: isize,
        misaligns: bool,
        arrange: impl FnOnce(Shape) -> Shape,
    ) -> Result<Self> {
        if count == 0 {
            return Ok(Self::EMPTY);
        }
        times(count, self.shape.size() as isize)?;
        let spread = |bounds: Option<Bounds>| bounds.map(|b| b.spread(least, greatest)).transpose();
        let padded =
            self.data.filter(|_| !self.has_markers()).map(|_| self.bounds()).transpose()?;
        Ok(Self {
            data: spread(self.data)?,
            markers: [spread(self.markers[0])?, spread(self.markers[1])?],
            alignment: self.alignment,
            padded: spread(padded)?,
            is_misaligned: self.is_misaligned || misaligns,
            shape: arrange(self.shape.clone()),
        })
    }
}
