//! The derive macro behind `swath::Element`. Use it through the crate `swath`.

#![warn(missing_docs)]

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, parse_macro_input, parse_quote};

/// Makes a struct of elements an `Element`, and one value of it a `Buffer`.
///
/// A generic struct is an element wherever its fields are.
#[proc_macro_derive(Element)]
pub fn derive_element(input: TokenStream) -> TokenStream {
    let DeriveInput { ident: name, mut generics, data, .. } = parse_macro_input!(input);
    let Data::Struct(data) = data else {
        let cause = "only a struct can be an element: a peer could send bytes that are no valid value of this type";
        return syn::Error::new(name.span(), cause).into_compile_error().into();
    };
    let fields = Vec::from_iter(data.fields.members());
    let types = Vec::from_iter(data.fields.iter().map(|field| &field.ty));

    let bounds = &mut generics.make_where_clause().predicates;
    for field in &types {
        bounds.push(parse_quote!(#field: ::swath::Element));
    }
    bounds.push(parse_quote!(Self: ::core::marker::Copy + ::core::marker::Send + ::core::marker::Sync + 'static));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let this = quote!(#name #arguments #bounds);

    // All instances of a generic function would share a static.
    let raw_type = if generics.params.is_empty() {
        quote! {
            static TYPE: ::std::sync::OnceLock<::swath::raw::Type> = ::std::sync::OnceLock::new();
            TYPE.get_or_init(__describe)
        }
    } else {
        quote!(unsafe { ::swath::raw::element::cached::<Self>(__describe) })
    };

    // An attribute macro below the derive could still add a field. The struct expression then fails
    // to compile, so the description covers every field, as the unsafe traits require.
    quote! {
        #[automatically_derived]
        unsafe impl #parameters ::swath::Element for #this {
            const PACKED_SIZE: usize =
                0 #(+ ::swath::raw::Field::packed_size(|__value: &Self| __value.#fields))*;
            const DENSE: bool = <Self as ::swath::Element>::PACKED_SIZE == ::core::mem::size_of::<Self>()
                #(&& ::swath::raw::Field::is_dense(|__value: &Self| __value.#fields))*;

            fn raw_type() -> &'static ::swath::raw::Type {
                let _ = |__value: &Self| Self { #(#fields: __value.#fields),* };
                let __describe = || ::swath::raw::Field::structure::<Self>(&mut [#(
                    ::swath::raw::Field::new(
                        ::core::mem::offset_of!(Self, #fields),
                        |__value: &Self| __value.#fields,
                    )
                ),*]);
                #raw_type
            }
        }

        #[automatically_derived]
        unsafe impl #parameters ::swath::raw::element::Sealed for #this {}

        #[automatically_derived]
        unsafe impl #parameters ::swath::raw::element::SealedMut for #this {}

        #[automatically_derived]
        impl #parameters ::swath::Buffer for #this {
            type Element = Self;

            fn elements(&self) -> &[Self] {
                ::core::slice::from_ref(self)
            }
        }

        #[automatically_derived]
        impl #parameters ::swath::BufferMut for #this {
            fn elements_mut(&mut self) -> &mut [Self] {
                ::core::slice::from_mut(self)
            }
        }
    }
    .into()
}
