//! Reduction operations. An [`Operation`] is checked against a datatype once, which gives a
//! [`Reducer`] that cannot fail.

mod kernels;
mod reducer;
#[cfg(test)]
mod tests;
mod typed;

use std::{fmt, sync::Arc};

pub use reducer::Reducer;
pub use typed::{Integer, Located, Number, Reduction};

use crate::datatype::Type;
use crate::{Error, ErrorClass, Result};
use kernels::Instructions;
use reducer::{Loop, Method};

/// MPI's predefined operations. The first four are in the order of `wide_floats.c`'s tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Predefined {
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    And,
    Or,
    Xor,
    MinLocation,
    MaxLocation,
    Replace,
    NoOp,
}

/// Sets `inout = input op inout` for a count of the datatype that it was bound to.
type UserFunction = dyn Fn(*const u8, *mut u8, usize) + Send + Sync;

/// Like a `Kernel`, on one Rust element type.
type ElementFunction = dyn Fn(*const u8, *const u8, *mut u8, usize) + Send + Sync;

/// An untyped reduction operation. Cloning is cheap.
#[derive(Clone)]
pub struct Operation {
    function: Function,
    commutative: bool,
}

#[derive(Clone)]
enum Function {
    Predefined(Predefined),
    User(Arc<UserFunction>),
    Elementwise(&'static Type, Arc<ElementFunction>),
}

impl Operation {
    pub const fn predefined(operation: Predefined) -> Self {
        let commutative = !matches!(operation, Predefined::Replace | Predefined::NoOp);
        Self { function: Function::Predefined(operation), commutative }
    }

    /// `function(input, inout, count)` sets `inout = input op inout`, in the datatype's layout.
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static,
    ) -> Self {
        Self { function: Function::User(Arc::new(function)), commutative }
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// Checks that the operation applies to `datatype`, without allocating.
    #[inline(always)]
    pub fn bind(&self, datatype: &Type) -> Result<Reducer> {
        if let (&Function::Predefined(operation), Some(basic)) =
            (&self.function, datatype.as_basic())
            && let Some(kernel) = kernels::find(operation, basic, Instructions::best())
        {
            let method = Method::Direct(Loop::Kernel(kernel), 1);
            return Ok(Reducer::new(method, datatype.clone(), self.commutative));
        }
        self.bind_any(datatype)
    }

    fn bind_any(&self, datatype: &Type) -> Result<Reducer> {
        let method = match (&self.function, datatype.uniform()) {
            (Function::User(function), _) => Method::User(function.clone()),
            (Function::Elementwise(unit, function), _) => {
                Method::each(Loop::Closure(function.clone()), Type::clone(unit), datatype)
            }
            (&Function::Predefined(operation), Some(basic)) => {
                let kernel = kernels::find(operation, basic, Instructions::best())
                    .ok_or_else(|| refusal(operation, datatype))?;
                Method::each(Loop::Kernel(kernel), Type::basic(basic), datatype)
            }
            (Function::Predefined(_), None) if self.commutative && datatype.size() == 0 => {
                Method::Nothing
            }
            (&Function::Predefined(operation), None) => return Err(refusal(operation, datatype)),
        };
        Ok(Reducer::new(method, datatype.clone(), self.commutative))
    }
}

#[cold]
fn refusal(operation: Predefined, datatype: &Type) -> Error {
    let cause = match (operation, datatype.uniform()) {
        (Predefined::Replace | Predefined::NoOp, _) => "is for one-sided calls only".into(),
        (_, Some(basic)) => format!("does not apply to the type {basic:?}"),
        (_, None) => "needs a datatype built of one predefined type".into(),
    };
    Error::new(ErrorClass::Operation, format!("the operation {operation:?} {cause}"))
}

impl fmt::Debug for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Function::Predefined(operation) => operation.fmt(formatter),
            _ if self.commutative => formatter.write_str("Commutative(..)"),
            _ => formatter.write_str("Ordered(..)"),
        }
    }
}
