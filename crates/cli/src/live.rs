//! Showing a view again and again, until `q` is pressed or we are interrupted.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::failure::{Kind, Result};
use crate::fitting::cut;
use crate::keyboard::Keyboard;
use crate::output::{Format, print, tell};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Default)]
pub struct Frame {
    pub title: String,
    pub caveats: Vec<String>,
    pub body: String,
}

pub fn is_on_screen(format: &Format) -> bool {
    io::stdout().is_terminal() && !format.json
}

/// The columns and rows of the terminal. A side that is not known has no limit.
fn screen_size() -> [usize; 2] {
    let size = rustix::termios::tcgetwinsize(io::stdout()).map_or([0, 0], |size| [size.ws_col, size.ws_row]);
    size.map(|side| if side == 0 { usize::MAX } else { side.into() })
}

pub fn screen_width() -> usize {
    screen_size()[0]
}

/// Goes on through an outage: that is when it is wanted.
pub fn watch(first: Frame, interval: Duration, format: &Format, mut next: impl FnMut() -> Result<Frame>) -> Result<u8> {
    let mut frame = first;
    let _keyboard = is_on_screen(format).then(Keyboard::watch);
    loop {
        if is_on_screen(format) {
            draw(&frame)?;
        } else {
            frame.caveats.iter().for_each(|caveat| tell(caveat));
            let gap = if format.json || frame.body.is_empty() { "" } else { "\n" };
            print(frame.body + gap)?;
        }
        thread::sleep(interval);
        frame = match next() {
            Err(failure) if failure.kind == Kind::Unreachable => {
                Frame { caveats: vec![failure.message], ..Frame::default() }
            }
            frame => frame?,
        };
    }
}

/// Replaces the screen with as much as fits.
fn draw(Frame { title, caveats, body }: &Frame) -> Result<()> {
    let [width, height] = screen_size();
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    let caveats: String = caveats.iter().map(|caveat| format!("{caveat}\n")).collect();
    let text = format!("{time}  {title}\n{caveats}\n{body}");
    let fitting: String = text.lines().take(height - 1).map(|line| cut(line, width) + "\n").collect();
    print(format!("{CLEAR_SCREEN}{fitting}"))
}
