use std::net::SocketAddr;

pub type Result<T = (), E = CliError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error(transparent)]
    Server(#[from] edge_server::Error),
    #[error(transparent)]
    Output(#[from] output::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("invalid log setting: {0}")]
    LogFilter(#[from] tracing_subscriber::filter::ParseError),
    #[error(transparent)]
    LogInit(#[from] tracing_subscriber::util::TryInitError),
    #[error(
        "the certificate was issued for other hosts; pass --force to replace it, and give every \
         agent the new ca.pem"
    )]
    HostMismatch,
    #[error("no token has that id or tenant; see `edge-server token list`")]
    TokenNotFound,
    #[error("the server at {address} is not serving: {cause}")]
    NotServing { address: SocketAddr, cause: String },
}
