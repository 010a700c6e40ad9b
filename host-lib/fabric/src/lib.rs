//! Topologies, routing, deadlock checking and simulation of cluster fabrics.
