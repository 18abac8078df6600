//! Generates the gRPC code without protoc. `proto` is a symlink, so that `cargo package` includes
//! the `.proto` files.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/sparseveil/v1/sparseveil.proto");
    #[cfg(feature = "grpc")]
    {
        let descriptors = protox::compile(["sparseveil/v1/sparseveil.proto"], ["proto"])?;
        let path = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptor.bin");
        std::fs::write(path, protox::prost::Message::encode_to_vec(&descriptors))?;
        tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?;
    }
    Ok(())
}
