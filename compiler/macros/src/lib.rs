//! `#[derive(Tree)]`. Use it through `irc-compiler`, which documents it.

use proc_macro::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, GenericParam, Member, Result, parse_macro_input, parse_quote};

/// Makes a struct a `Tree`. Each of its type parameters stands for a tree, and each of its fields
/// must be one.
#[proc_macro_derive(Tree)]
pub fn derive_tree(input: TokenStream) -> TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(|error| error.into_compile_error().into())
}

fn expand(
    DeriveInput {
        ident: name,
        mut generics,
        data,
        ..
    }: DeriveInput,
) -> Result<TokenStream> {
    let Data::Struct(data) = data else {
        return Err(Error::new(name.span(), "only a struct can derive `Tree`"));
    };
    if generics.type_params().next().is_none() {
        let advice =
            format!("write `struct {name}<T = Array>`, with `T` in place of `Array` in the fields");
        return Err(Error::new(
            name.span(),
            format!("a tree must be generic over its leaves: {advice}"),
        ));
    }
    generics
        .type_params_mut()
        .for_each(|param| param.bounds.push(parse_quote!(::irc::Tree)));
    let replaced = generics.params.iter().map(|param| match param {
        GenericParam::Type(syn::TypeParam { ident, .. }) => {
            quote!(<#ident as ::irc::Tree>::With<__Leaf>)
        }
        GenericParam::Const(syn::ConstParam { ident, .. }) => quote!(#ident),
        GenericParam::Lifetime(syn::LifetimeParam { lifetime, .. }) => quote!(#lifetime),
    });
    let members: Vec<_> = data.fields.members().collect();
    let labels = members.iter().map(|member| match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    });
    let types = data.fields.iter().map(|field| &field.ty);
    let (declared, used, conditions) = generics.split_for_impl();
    let implementation = quote! {
        #[automatically_derived]
        impl #declared ::irc::Tree for #name #used #conditions {
            type With<__Leaf> = #name<#(#replaced),*>;

            fn flatten_into(&self, flat: &mut ::irc::__private::Flat) {
                #(flat.child(#labels, &self.#members);)*
            }

            fn rebuild<__Leaf>(
                parts: &mut ::irc::__private::Parts<'_, __Leaf>,
            ) -> Self::With<__Leaf> {
                #name { #(#members: <#types as ::irc::Tree>::rebuild(parts)),* }
            }
        }
    };
    Ok(implementation.into())
}
