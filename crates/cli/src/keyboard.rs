//! Quits a live view when `q` is pressed, and leaves the terminal as it was found.

use std::io::{self, Read};
use std::thread;

use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::inherited::was_ignored;

/// The terminal's modes as they were. Dropping this restores them.
pub struct Keyboard(Termios);

impl Keyboard {
    /// `None` if stdin is no terminal.
    pub fn watch() -> Option<Self> {
        let usual = tcgetattr(io::stdin()).ok()?;
        let mut key_by_key = usual.clone();
        key_by_key.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        key_by_key.special_codes[SpecialCodeIndex::VMIN] = 1;
        let heeded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT].into_iter().filter(|it| !was_ignored(*it));
        let mut signals = Signals::new(heeded).ok()?;
        apply(&key_by_key);

        let (on_signal, on_key) = (usual.clone(), usual.clone());
        thread::spawn(move || {
            for signal in signals.forever() {
                apply(if signal == SIGCONT { &key_by_key } else { &on_signal });
                let _ = emulate_default_handler(signal);
            }
        });
        thread::spawn(move || {
            if io::stdin().lock().bytes().map_while(Result::ok).any(|key| key.eq_ignore_ascii_case(&b'q')) {
                apply(&on_key);
                std::process::exit(0);
            }
        });
        Some(Self(usual))
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        apply(&self.0);
    }
}

/// It fails only if the terminal has gone, and then its modes do not matter.
fn apply(modes: &Termios) {
    let _ = tcsetattr(io::stdin(), OptionalActions::Now, modes);
}
