//! The sequence of basic elements in a type, wherever they lie, and the counting that it allows.

use super::{Basic, Type, too_many};
use crate::Result;

#[derive(Debug)]
pub(super) struct Signature {
    /// Types with data, and how many of each. A number, real or complex, has no members.
    pub(super) members: Vec<(Type, usize)>,
    elements: usize,
    pub(super) external_size: usize,
}

impl Signature {
    pub(super) fn single(basic: Basic) -> Self {
        Self { members: Vec::new(), elements: 1, external_size: basic.external_size() }
    }

    /// Reads no description, since the predefined ones are still being made.
    pub(super) fn pair(members: [(Type, usize); 2]) -> Self {
        let kinds = members.iter().filter_map(|(member, _)| member.uniform);
        let external_size = kinds.map(Basic::external_size).sum();
        Self { members: members.into(), elements: 2, external_size }
    }

    /// The signature of these members, and their one predefined type if they share one.
    /// No sum overflows, as none exceeds the packed size.
    pub(super) fn of(mut members: Vec<(Type, usize)>) -> (Self, Option<Basic>) {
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

impl Type {
    pub(super) fn signature(&self) -> &Signature {
        &self.description().signature
    }

    /// How many of this type a message of `bytes` holds, if that is a whole number.
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        bytes.is_multiple_of(self.size).then(|| bytes.checked_div(self.size).unwrap_or(0))
    }

    /// How many basic elements a message of `bytes` holds, unless it ends inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, Self::size, |member| member.signature().elements)
    }

    /// The bytes in a message of `elements` basic elements.
    pub fn bytes_of_elements(&self, elements: usize) -> Result<usize> {
        if self.size == 0 {
            return Ok(0);
        }
        self.convert(elements, |member| member.signature().elements, Self::size)
            .filter(|&bytes| bytes <= isize::MAX as usize)
            .ok_or_else(|| too_many(elements))
    }

    /// Measures in units of `to` the start of a buffer that is `amount` long in units of `from`.
    fn convert(
        &self,
        amount: usize,
        from: fn(&Self) -> usize,
        to: fn(&Self) -> usize,
    ) -> Option<usize> {
        if amount == 0 {
            return Some(0);
        }
        let mut result = amount.checked_div(from(self))?.checked_mul(to(self))?;
        let mut rest = amount % from(self);
        for (member, count) in &self.signature().members {
            if rest < from(member) * count {
                return result.checked_add(member.convert(rest, from, to)?);
            }
            rest -= from(member) * count;
            result = result.checked_add(to(member) * count)?;
        }
        (rest == 0).then_some(result)
    }
}
