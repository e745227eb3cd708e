//! Lets axum-extra's typed routing find the path of a rewritten handler. It looks at the first parameter.

use std::fmt::{self, Display};

use axum_extra::routing::TypedPath;

use super::{Parameter, Placeholder};

macro_rules! typed_path {
    ($(<$($generic:ident),*> $first_parameter:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<P: TypedPath, $($generic),*> TypedPath for $first_parameter {
            const PATH: &'static str = P::PATH;
        }

        impl<P: TypedPath, $($generic),*> Display for $first_parameter {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(P::PATH)
            }
        }
    )*};
}

typed_path! {
    <> Placeholder<P>;
    <> Parameter<(P,), ()>;
    <Wrapped> Parameter<(Wrapped,), Placeholder<P>>;
}
