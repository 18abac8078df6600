//! Generates the gRPC code of the cluster protocol without protoc. `proto` is a symbolic link, so
//! that `cargo package` includes the file.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/sparseveil/cluster/cluster.proto");
    #[cfg(feature = "cluster")]
    tonic_prost_build::configure()
        .bytes(".")
        .compile_fds(protox::compile(["sparseveil/cluster/cluster.proto"], ["proto"])?)?;
    Ok(())
}
