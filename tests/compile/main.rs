//! What the compiler says to each mistake, and that it says nothing to correct code.

#[path = "pass/reexported.rs"]
mod reexported;
#[path = "pass/shapes.rs"]
#[rustfmt::skip]
pub mod shapes;

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("fail/*.rs");
}
