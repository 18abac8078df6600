//! The code generated from `proto/sparseveil/v1/sparseveil.proto`.

#![allow(missing_docs, reason = "prost and tonic generate items without documentation")]

tonic::include_proto!("sparseveil.v1");
