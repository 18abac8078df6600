//! Lists the RPCs in the protobuf descriptor, so that the tests cover new RPCs automatically.

use prost::Message;
use prost_types::FileDescriptorSet;

#[derive(Debug)]
pub struct RpcMethod {
    pub path: String,
    /// The unqualified name of the request message.
    pub request_type: String,
}

/// Returns every `sparseveil.v1` RPC, which excludes the health and reflection services.
pub fn list_rpc_methods() -> Vec<RpcMethod> {
    let mut rpcs = Vec::new();
    for file in FileDescriptorSet::decode(shared::protocol::FILE_DESCRIPTOR_SET).unwrap().file {
        for service in &file.service {
            rpcs.extend(service.method.iter().map(|method| RpcMethod {
                path: format!("/{}.{}/{}", file.package(), service.name(), method.name()),
                request_type: method.input_type().rsplit('.').next().unwrap().into(),
            }));
        }
    }
    assert!(rpcs.len() >= 10);
    rpcs
}

/// Prefixes `message` with a gRPC header that declares `declared_length`.
pub fn build_grpc_frame(declared_length: usize, message: &[u8]) -> Vec<u8> {
    [&[0][..], &(declared_length as u32).to_be_bytes(), message].concat()
}
