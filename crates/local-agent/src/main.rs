//! `local-agent`: the command-line front end of the library.

mod cli;

fn main() {
    if let Err(error) = cli::run_cli() {
        error.exit_with_message();
    }
}
