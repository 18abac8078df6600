//! Tests the server through gRPC: embedded, on a loopback socket, and as a separate process.

mod auth;
mod cluster;
mod coding;
mod commands;
mod compression;
mod config;
mod connections;
mod crashes;
mod credentials;
mod descriptors;
mod fairness;
mod learning;
mod limits;
mod memory;
mod support;
mod uploads;
