//! Random datatypes, each beside its type map, spelled out entry by entry as the standard does.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection::vec, option, sample::select};

use crate::types::basic::Form;
use crate::types::{Basic, DistributedAxis, Distribution, Order, SubarrayAxis, Type};

const MOST_ENTRIES: usize = 3000;

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct TypeMap {
    pub(crate) entries: Vec<(Basic, isize)>,
    lower_markers: Vec<isize>,
    upper_markers: Vec<isize>,
    /// The upper bound of each copy that has data.
    ends_of_copies: Vec<isize>,
    has_misaligned_copy: bool,
}

impl TypeMap {
    pub(crate) fn basic(basic: Basic) -> Self {
        let entries = match basic.form() {
            Form::Pair(value, location) => {
                vec![(value, 0), (location, value.size().max(4) as isize)]
            }
            _ => vec![(basic, 0)],
        };
        Self { entries, ..Self::default() }
    }

    pub(crate) fn true_bounds(&self) -> (isize, isize) {
        let starts = self.entries.iter().map(|&(_, place)| place);
        let ends = self.entries.iter().map(|&(basic, place)| place + basic.size() as isize);
        (starts.min().unwrap_or(0), ends.max().unwrap_or(0))
    }

    pub(crate) fn lower_bound(&self) -> isize {
        self.lower_markers.iter().copied().min().unwrap_or(self.true_bounds().0)
    }

    fn alignment(&self) -> usize {
        self.entries.iter().map(|(basic, _)| basic.alignment()).max().unwrap_or(1)
    }

    pub(crate) fn extent(&self) -> isize {
        let (lower, upper) = self.true_bounds();
        let padded = self.ends_of_copies.iter().max().filter(|_| self.has_misaligned_copy);
        let width = padded.unwrap_or(&upper) - lower;
        match self.upper_markers.iter().max() {
            Some(upper) => upper - self.lower_bound(),
            None => (width as usize).next_multiple_of(self.alignment()) as isize,
        }
    }

    /// Where each packed byte lies.
    pub(crate) fn bytes(&self) -> Vec<isize> {
        self.entries.iter().flat_map(|&(basic, at)| at..at + basic.size() as isize).collect()
    }

    pub(crate) fn repeated(&self, count: usize) -> Self {
        self.blocks([(count, 0)])
    }

    /// Each block is a length and a displacement in bytes.
    fn blocks(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut all = Self::default();
        blocks.into_iter().for_each(|(length, place)| all.append(self, length, place));
        all
    }

    fn append(&mut self, old: &Self, length: usize, displacement: isize) {
        let (lower, extent, alignment) = (old.lower_bound(), old.extent(), old.alignment());
        for by in (0..length as isize).map(|index| displacement + index * extent) {
            self.ends_of_copies.extend(old.entries.first().map(|_| by + lower + extent));
            self.has_misaligned_copy |= old.has_misaligned_copy || by % alignment as isize != 0;
            self.entries.extend(old.entries.iter().map(|&(basic, place)| (basic, place + by)));
            self.lower_markers.extend(old.lower_markers.iter().map(|place| place + by));
            self.upper_markers.extend(old.upper_markers.iter().map(|place| place + by));
        }
    }

    fn resized(self, lower: isize, extent: isize) -> Self {
        Self { lower_markers: vec![lower], upper_markers: vec![lower + extent], ..self }
    }

    /// The cells of an array whose index on every axis is `chosen`.
    fn array(&self, sizes: &[usize], order: Order, chosen: impl Fn(usize, usize) -> bool) -> Self {
        let (cells, extent) = (sizes.iter().product::<usize>(), self.extent());
        let kept = (0..cells).filter(|cell| {
            (0..sizes.len()).all(|axis| {
                let faster = if order == Order::C { &sizes[axis + 1..] } else { &sizes[..axis] };
                chosen(axis, cell / faster.iter().product::<usize>() % sizes[axis])
            })
        });
        self.blocks(kept.map(|cell| (1, cell as isize * extent)))
            .resized(0, cells as isize * extent)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Recipe {
    Basic(Basic),
    Derived(Box<Recipe>, Constructor),
    Struct(Vec<(usize, isize, Recipe)>),
}

#[derive(Debug, Clone)]
pub(crate) enum Constructor {
    Contiguous(usize),
    Vector { count: usize, length: usize, stride: isize, in_bytes: bool },
    Indexed { blocks: Vec<(usize, isize)>, in_bytes: bool },
    Blocks { length: usize, places: Vec<isize>, in_bytes: bool },
    Resized(isize, isize),
    Subarray(Vec<SubarrayAxis>, Order),
    Darray(usize, Vec<DistributedAxis>, Order),
}

impl Recipe {
    /// Nothing, if the type map would be too long to spell out.
    fn cook(&self) -> Option<(Type, TypeMap)> {
        let (datatype, map) = match self {
            Self::Basic(basic) => (Type::basic(*basic), TypeMap::basic(*basic)),
            Self::Derived(old, constructor) => {
                let (old, map) = old.cook()?;
                (constructor.datatype(&old).unwrap(), constructor.type_map(&map))
            }
            Self::Struct(fields) => {
                let (mut all, mut cooked) = (TypeMap::default(), Vec::new());
                for (length, place, field) in fields {
                    let (field, map) = field.cook()?;
                    all.append(&map, *length, *place);
                    cooked.push((*length, *place, field));
                }
                let fields = cooked.iter().map(|(length, place, field)| (*length, *place, field));
                (Type::structure(fields).unwrap(), all)
            }
        };
        let small = map.entries.len() + map.lower_markers.len() <= MOST_ENTRIES;
        (small && datatype.true_extent().max(datatype.extent().abs()) < 100_000)
            .then_some((datatype, map))
    }
}

impl Constructor {
    fn datatype(&self, old: &Type) -> crate::Result<Type> {
        match self.clone() {
            Self::Contiguous(count) => old.contiguous(count),
            Self::Vector { count, length, stride, in_bytes: true } => {
                old.hvector(count, length, stride)
            }
            Self::Vector { count, length, stride, .. } => old.vector(count, length, stride),
            Self::Indexed { blocks, in_bytes: true } => old.hindexed(blocks),
            Self::Indexed { blocks, .. } => old.indexed(blocks),
            Self::Blocks { length, places, in_bytes: true } => old.hindexed_block(length, places),
            Self::Blocks { length, places, .. } => old.indexed_block(length, places),
            Self::Resized(lower, extent) => old.resized(lower, extent),
            Self::Subarray(axes, order) => old.subarray(&axes, order),
            Self::Darray(rank, axes, order) => {
                old.darray(axes.iter().map(|axis| axis.ranks).product(), rank, &axes, order)
            }
        }
    }

    fn type_map(&self, old: &TypeMap) -> TypeMap {
        let unit = |in_bytes| if in_bytes { 1 } else { old.extent() };
        match *self {
            Self::Contiguous(count) => old.repeated(count),
            Self::Vector { count, length, stride, in_bytes } => old
                .blocks((0..count as isize).map(|index| (length, index * stride * unit(in_bytes)))),
            Self::Indexed { ref blocks, in_bytes } => {
                old.blocks(blocks.iter().map(|&(length, place)| (length, place * unit(in_bytes))))
            }
            Self::Blocks { length, ref places, in_bytes } => {
                old.blocks(places.iter().map(|place| (length, place * unit(in_bytes))))
            }
            Self::Resized(lower, extent) => old.clone().resized(lower, extent),
            Self::Subarray(ref axes, order) => {
                let sizes: Vec<_> = axes.iter().map(|axis| axis.size).collect();
                old.array(&sizes, order, |axis, index| {
                    (axes[axis].start..axes[axis].start + axes[axis].length).contains(&index)
                })
            }
            Self::Darray(mut rank, ref axes, order) => {
                let mut positions = vec![0; axes.len()];
                for (axis, position) in axes.iter().zip(&mut positions).rev() {
                    (*position, rank) = (rank % axis.ranks, rank / axis.ranks);
                }
                let sizes: Vec<_> = axes.iter().map(|axis| axis.size).collect();
                old.array(&sizes, order, |axis, index| owner(axes[axis], index) == positions[axis])
            }
        }
    }
}

fn owner(axis: DistributedAxis, index: usize) -> usize {
    match axis.distribution {
        Distribution::Block(block) => index / block.unwrap_or(axis.size.div_ceil(axis.ranks)),
        Distribution::Cyclic(block) => index / block.unwrap_or(1) % axis.ranks,
        Distribution::None => 0,
    }
}

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 8 => Just(1), 8 => 2..5_usize, 3 => 5..40_usize]
}

fn distributed_axis() -> impl Strategy<Value = DistributedAxis> {
    (1..9_usize, 1..4_usize, 0..3, option::of(1..4_usize)).prop_map(|(size, ranks, kind, block)| {
        let distribution = match kind {
            0 => Distribution::Block(block.map(|extra| size.div_ceil(ranks) + extra - 1)),
            1 => Distribution::Cyclic(block),
            _ => Distribution::None,
        };
        DistributedAxis { size, distribution, ranks }
    })
}

fn constructor() -> impl Strategy<Value = Constructor> {
    let (place, in_bytes) = (-20..60_isize, any::<bool>());
    let order = select(&[Order::C, Order::Fortran]);
    let axis = (0..3_usize, 1..4_usize, 0..3_usize).prop_map(|(start, length, rest)| {
        SubarrayAxis { size: start + length + rest, start, length }
    });
    prop_oneof![
        length().prop_map(Constructor::Contiguous),
        (length(), length(), place.clone(), in_bytes).prop_map(
            |(count, length, stride, in_bytes)| {
                Constructor::Vector { count, length, stride, in_bytes }
            }
        ),
        (vec((length(), place.clone()), 0..6), in_bytes)
            .prop_map(|(blocks, in_bytes)| Constructor::Indexed { blocks, in_bytes }),
        (length(), vec(place.clone(), 0..20), in_bytes).prop_map(|(length, places, in_bytes)| {
            Constructor::Blocks { length, places, in_bytes }
        }),
        (place.clone(), place).prop_map(|(lower, extent)| Constructor::Resized(lower, extent)),
        (vec(axis, 1..4), order.clone())
            .prop_map(|(axes, order)| Constructor::Subarray(axes, order)),
        (0..27_usize, vec(distributed_axis(), 1..4), order).prop_map(|(rank, axes, order)| {
            let size: usize = axes.iter().map(|axis| axis.ranks).product();
            Constructor::Darray(rank % size, axes, order)
        }),
    ]
}

/// A datatype and its type map. Only the recipe is printed.
#[derive(Clone)]
pub(crate) struct Sample {
    recipe: Recipe,
    pub(crate) datatype: Type,
    pub(crate) map: TypeMap,
}

impl std::fmt::Debug for Sample {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.recipe.fmt(formatter)
    }
}

/// Datatypes built from these predefined ones.
pub(crate) fn samples(kinds: &[Basic]) -> impl Strategy<Value = Sample> + use<> {
    let recipes = select(kinds.to_vec()).prop_map(Recipe::Basic).prop_recursive(4, 40, 2, |old| {
        prop_oneof![
            3 => (old.clone(), constructor()).prop_map(|(old, new)| Recipe::Derived(old.into(), new)),
            1 => vec((length(), -50..400_isize, old), 0..5).prop_map(Recipe::Struct),
        ]
    });
    recipes.prop_filter_map("too large", |recipe| {
        recipe.cook().map(|(datatype, map)| Sample { recipe, datatype, map })
    })
}

/// Memory around a type map's data, with a margin on each side.
#[derive(Clone, PartialEq)]
pub(crate) struct Memory {
    pub(crate) bytes: Vec<u8>,
    lowest: isize,
}

impl Memory {
    pub(crate) fn around(map: &TypeMap, seed: u64) -> Self {
        let (lower, upper) = map.true_bounds();
        let noise = |index: isize| {
            ((index as u64 + seed).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
        };
        Self { bytes: (0..upper - lower + 130).map(noise).collect(), lowest: lower - 65 }
    }

    pub(crate) fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_offset(-self.lowest)
    }

    pub(crate) fn at(&mut self, place: isize, length: usize) -> &mut [u8] {
        &mut self.bytes[(place - self.lowest) as usize..][..length]
    }
}

pub(crate) fn overlaps(map: &TypeMap) -> bool {
    let mut bytes = map.bytes();
    bytes.sort_unstable();
    bytes.windows(2).any(|pair| pair[0] == pair[1])
}
