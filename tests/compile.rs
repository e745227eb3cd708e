//! What the compiler says to each mistake, and that it says nothing to correct code.

#[test]
fn mistakes_are_explained_and_correct_handlers_compile() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("compile/fail/*.rs");
    cases.pass("compile/pass/*.rs");
}
