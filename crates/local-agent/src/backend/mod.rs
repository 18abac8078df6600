//! Backends that run the learning, coding and compression solvers.

pub mod remote;
