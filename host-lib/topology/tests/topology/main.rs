//! The graph and the decoding of text. The file formats are tested through `pioneer-fabric`, where
//! programs reach them.

mod encodings;
mod graph;
