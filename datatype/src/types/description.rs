//! What is known of a datatype once it is made: its bounds, its layout and its type signature.

use std::sync::{Arc, LazyLock};

use super::basic::{Basic, Form};
use super::placement::{Bounds, Placement};
use crate::clamp::Clamp;
use crate::error::{Error, ErrorClass, Result};
use crate::layout::Layout;
use crate::region::Mapping;

/// An untyped datatype. Cloning is cheap, and is `MPI_Type_dup`.
#[derive(Debug, Clone)]
pub struct Type {
    size: usize,
    dense: bool,
    /// The one predefined type that all the data has, if there is one.
    uniform: Option<Basic>,
    /// Absent for a predefined type, so that cloning one touches no counter.
    derived: Option<Arc<Description>>,
}

#[derive(Debug)]
struct Description {
    placement: Placement,
    lower_bound: isize,
    extent: isize,
    mapping: Arc<Mapping>,
    signature: Signature,
    depth: usize,
}

impl Description {
    fn new(
        placement: Placement,
        signature: Signature,
        depth: usize,
        clamp: Option<Clamp>,
    ) -> Result<Self> {
        placement.data.unwrap_or_default().width()?;
        let (lower_bound, extent) = (placement.bounds()?.lower, placement.extent()?);
        let layout = Layout::new(placement.shape.clone(), extent);
        let mapping = Arc::new(match clamp {
            None => Mapping::Layout(layout),
            Some(clamp) => Mapping::Clamped(layout, clamp),
        });
        Ok(Self { placement, lower_bound, extent, mapping, signature, depth })
    }

    fn predefined(basic: Basic) -> Result<Self> {
        let run = |basic: Basic| Placement::run(basic.size(), basic.alignment());
        let (placement, signature) = match basic.form() {
            Form::Pair(value, location) => {
                let second = run(location).shifted(basic.alignment() as isize);
                let members = [value, location].map(|member| (Type::basic(member), 1));
                (Placement::sequence([Ok(run(value)), second])?, Signature::pair(members))
            }
            _ => (run(basic), Signature::single(basic)),
        };
        Self::new(placement, signature, 0, None)
    }
}

impl Type {
    pub const BYTE: Self = Self::basic(Basic::Byte);

    /// How deeply constructors may nest, since copying recurses. Each axis of an array counts.
    pub const NESTING_LIMIT: usize = 256;

    pub const fn basic(basic: Basic) -> Self {
        Self {
            size: basic.size(),
            dense: !basic.has_padding(),
            uniform: Some(basic),
            derived: None,
        }
    }

    /// One unaligned basic element of `size` bytes: a number as a file represents it.
    pub fn opaque(size: usize) -> Result<Self> {
        let signature = Signature { members: Vec::new(), elements: 1, external_size: size };
        let description = Description::new(Placement::run(size, 1), signature, 0, None)?;
        Ok(Self { size, dense: true, uniform: None, derived: Some(Arc::new(description)) })
    }

    /// Rust's `bool`. A region of any type that holds one stores each byte but 0 there as 1.
    pub fn boolean() -> Self {
        let (signature, uniform) = Signature::of(vec![(Self::basic(Basic::Logical8), 1)]);
        let description =
            Description::new(Placement::run(1, 1), signature, 0, Some(Clamp::boolean()));
        Self {
            size: 1,
            dense: false,
            uniform,
            derived: Some(Arc::new(description.expect("a byte fits"))),
        }
    }

    /// Where the bytes of consecutive copies lie.
    pub fn layout(&self) -> Layout {
        Layout::new(self.placement().shape.clone(), self.extent())
    }

    /// The number of bytes that one packs to.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether any number of these is one run of bytes that starts at the buffer's address, and
    /// that may hold any bits.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.dense
    }

    /// The distance from one to the next in a buffer.
    #[inline]
    pub fn extent(&self) -> isize {
        if self.dense { self.size as isize } else { self.description().extent }
    }

    pub fn lower_bound(&self) -> isize {
        self.description().lower_bound
    }

    pub fn true_lower_bound(&self) -> isize {
        self.data().lower
    }

    pub fn true_extent(&self) -> isize {
        self.data().upper - self.data().lower
    }

    /// The one predefined type that all the data has, if there is one.
    #[inline]
    pub fn uniform(&self) -> Option<Basic> {
        self.uniform
    }

    /// The predefined type that this is, if it is not derived.
    #[inline]
    pub fn as_basic(&self) -> Option<Basic> {
        self.uniform.filter(|_| self.derived.is_none())
    }

    #[inline]
    pub fn is_clone_of(&self, other: &Self) -> bool {
        let identity = |of: &Self| (of.uniform, of.derived.as_ref().map(Arc::as_ptr));
        identity(self) == identity(other)
    }

    /// The number of bytes that `count` pack to.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        match self.size.checked_mul(count) {
            Some(size) if size <= isize::MAX as usize => Ok(size),
            _ => Err(Error::too_many(count)),
        }
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.description().signature
    }

    pub(super) fn mapping(&self) -> &Arc<Mapping> {
        &self.description().mapping
    }

    /// `None` unless it holds a [`Type::boolean`].
    #[inline]
    pub(crate) fn clamp(&self) -> Option<&Clamp> {
        match &*self.derived.as_ref()?.mapping {
            Mapping::Clamped(_, clamp) => Some(clamp),
            _ => None,
        }
    }

    /// The true bounds: those of the data, whatever the markers say.
    pub(super) fn data(&self) -> Bounds {
        self.placement().data.unwrap_or_default()
    }

    pub(super) fn placement(&self) -> &Placement {
        &self.description().placement
    }

    fn description(&self) -> &Description {
        static PREDEFINED: LazyLock<Vec<Description>> = LazyLock::new(|| {
            let all = Basic::ALL.iter().map(|&basic| Description::predefined(basic));
            all.collect::<Result<_>>().expect("predefined types are small")
        });
        match (&self.derived, self.uniform) {
            (Some(derived), _) => derived,
            (None, basic) => &PREDEFINED[basic.expect("a predefined type has a kind") as usize],
        }
    }

    /// A type that holds `members` (a type and how many of it), `levels` deeper than they are.
    pub(super) fn derive(
        placement: Placement,
        members: Vec<(Self, usize)>,
        levels: usize,
    ) -> Result<Self> {
        let depths = members.iter().map(|(member, _)| member.description().depth);
        let depth = Self::check_depth(depths.max().unwrap_or(0) + levels)?;
        let (size, start) = (placement.shape.size(), placement.shape.as_run());
        let clamp =
            Clamp::of_members(members.iter().map(|(it, count)| (it.clamp(), it.size * count)));
        let (takes_any_bits, (signature, uniform)) = (clamp.is_none(), Signature::of(members));
        let description = Description::new(placement, signature, depth, clamp)?;
        let dense = takes_any_bits && start == Some(0) && description.extent == size as isize;
        Ok(Self { size, dense, uniform, derived: Some(Arc::new(description)) })
    }

    pub(super) fn check_depth(depth: usize) -> Result<usize> {
        if depth > Self::NESTING_LIMIT {
            let cause = format!("datatypes nest at most {} deep", Self::NESTING_LIMIT);
            return Err(Error::new(ErrorClass::Type, cause));
        }
        Ok(depth)
    }
}

/// The sequence of basic elements in a type, wherever they lie.
#[derive(Debug)]
pub(super) struct Signature {
    /// Types with data, and how many of each. A number, real or complex, has no members.
    pub(super) members: Vec<(Type, usize)>,
    pub(super) elements: usize,
    pub(super) external_size: usize,
}

impl Signature {
    fn single(basic: Basic) -> Self {
        Self { members: Vec::new(), elements: 1, external_size: basic.external_size() }
    }

    /// This runs while the predefined descriptions are being made, so it must not read one.
    fn pair(members: [(Type, usize); 2]) -> Self {
        let kinds = members.iter().filter_map(|(member, _)| member.uniform);
        let external_size = kinds.map(Basic::external_size).sum();
        Self { members: members.into(), elements: 2, external_size }
    }

    /// The signature of these members, and their one predefined type if they share one.
    /// No sum overflows, as none exceeds the packed size.
    fn of(mut members: Vec<(Type, usize)>) -> (Self, Option<Basic>) {
        members.retain(|(member, count)| member.size > 0 && *count > 0);
        let total = |measure: fn(&Type) -> usize| -> usize {
            members.iter().map(|(member, count)| measure(member) * count).sum()
        };
        let elements = total(|member| member.signature().elements);
        let external_size = total(|member| member.signature().external_size);
        let uniform = (members.first().and_then(|(first, _)| first.uniform))
            .filter(|&basic| members.iter().all(|(member, _)| member.uniform == Some(basic)));
        if let Some(basic) = uniform {
            members = vec![(Type::basic(basic), total(Type::size) / basic.size())];
        }
        (Self { members, elements, external_size }, uniform)
    }
}
