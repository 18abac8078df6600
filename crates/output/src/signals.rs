//! Removal of uncommitted outputs when the process receives a termination signal.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, mem, process, ptr, thread};

use signal_hook::consts::signal::*;
use signal_hook::iterator::Signals;

use crate::temporary::discard_temporary_paths;

/// The signals from a user, terminal or resource limit whose default action terminates the process.
const TERMINATION_SIGNALS: [c_int; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU];

static HAS_RECEIVED_SIGINT: AtomicBool = AtomicBool::new(false);

/// Installs a handler thread that, on each termination signal, removes all uncommitted outputs and
/// calls `callback`. Later commits fail. `callback` must cause a call to [`exit_process`].
///
/// A signal that the process inherited as ignored, such as SIGHUP under `nohup`, stays ignored.
pub fn install_termination_handler(mut callback: impl FnMut() + Send + 'static) -> io::Result<()> {
    let handled = TERMINATION_SIGNALS.into_iter().filter(|&signal| !is_signal_ignored(signal));
    // With SIGXFSZ handled, a write past `ulimit -f` fails with EFBIG like any other write error.
    let mut signals = Signals::new(handled.chain([SIGXFSZ]))?;
    let handle_signals = move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            HAS_RECEIVED_SIGINT.fetch_or(signal == SIGINT, SeqCst);
            discard_temporary_paths();
            callback();
        }
    };
    thread::Builder::new().name("signals".into()).spawn(handle_signals).map(drop)
}

/// Exits with `status`. If SIGINT was received, re-raises it instead, because a shell aborts a loop
/// or script on Ctrl-C only if the child was terminated by SIGINT.
pub fn exit_process(status: i32) -> ! {
    if HAS_RECEIVED_SIGINT.load(SeqCst) {
        signal_hook::low_level::emulate_default_handler(SIGINT).ok();
    }
    process::exit(status)
}

#[expect(unsafe_code, reason = "neither std, rustix nor signal-hook can read a disposition")]
fn is_signal_ignored(signal: c_int) -> bool {
    // SAFETY: `libc::sigaction` is plain data for which all zeros is valid. With a null new action,
    // the call changes nothing and only writes the current action to `current`.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
