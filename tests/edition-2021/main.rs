//! Generated code works, and is clean under clippy, in edition 2021 too.

#[path = "../behaviour/shapes.rs"]
mod shapes;
#[path = "../support/mod.rs"]
mod support;
