//! The declaration of a dummy argument. That of `mpi_f08` says the most, and the others follow from it.

use super::Binding;

pub(super) const BUFFER: &str = "type(*), dimension(..)";

#[derive(Clone, PartialEq)]
pub(super) struct Declaration {
    pub(super) data_type: String,
    /// With its leading comma, as in `, intent(in)`.
    pub(super) attributes: String,
    /// With its brackets. Empty for a scalar.
    pub(super) shape: &'static str,
}

impl Declaration {
    /// From `integer, intent(in) :: @(*)`.
    pub(super) fn parse(text: &'static str) -> Option<Self> {
        let (head, shape) = text.split_once(" :: @")?;
        let (data_type, attributes) = head.split_at(head.find(',').unwrap_or(head.len()));
        Some(Self { data_type: data_type.into(), attributes: attributes.into(), shape })
    }

    pub(super) fn is_text(&self) -> bool {
        self.data_type.starts_with("character")
    }

    pub(super) fn is_callback(&self) -> bool {
        self.data_type.starts_with("procedure")
    }

    /// What the argument points to, in C.
    pub(super) fn c_type(&self) -> &'static str {
        match self.data_type.as_str() {
            "integer(MPI_ADDRESS_KIND)" => "MPI_Aint",
            "integer(MPI_COUNT_KIND)" => "MPI_Count",
            "integer(MPI_OFFSET_KIND)" => "MPI_Offset",
            BUFFER | "type(c_ptr)" => "void",
            _ if self.is_callback() => "void",
            _ if self.is_text() => "char",
            _ => "int",
        }
    }

    /// The `mpi` module declares no intents, so that it accepts every program that `mpif.h` does.
    pub(super) fn lines(&self, keyword: &str, binding: Binding) -> String {
        let Self { data_type, attributes, shape } = self;
        match data_type.as_str() {
            _ if binding == Binding::F08 || keyword == "f08_status" => {
                format!("{data_type}{attributes} :: {keyword}{shape}")
            }
            BUFFER | "type(c_ptr)" => {
                format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {keyword}\ntype(*) :: {keyword}(*)")
            }
            "type(MPI_Status)" if shape.is_empty() => {
                format!("integer :: {keyword}(MPI_STATUS_SIZE)")
            }
            "type(MPI_Status)" => format!("integer :: {keyword}(MPI_STATUS_SIZE, *)"),
            _ if self.is_callback() => format!("external :: {keyword}"),
            _ if data_type.starts_with("type(") => format!("integer :: {keyword}{shape}"),
            _ => format!("{data_type} :: {keyword}{shape}"),
        }
    }
}
