//! A line on the terminal that shows how far a call has come.

use std::io;
use std::os::fd::AsFd;

use crate::ctl::{output, table};
use crate::protocol::Json;
use crate::sys::terminal;
use crate::text;

const ERASE_LINE: &str = "\r\x1b[K";
const BAR_WIDTH: usize = 20;

pub struct Progress {
    showing: bool,
}

impl Progress {
    pub fn on_terminal() -> Option<Self> {
        output::is_capable(&io::stderr()).then_some(Self { showing: false })
    }

    pub fn show(&mut self, params: Json) {
        // A line that wrapped could not be erased.
        let room = terminal::columns(io::stderr().as_fd()).unwrap_or(80) - 1;
        output::write_stderr(&format!("{ERASE_LINE}{}", table::cut(&line(params), room)));
        self.showing = true;
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.showing) {
            output::write_stderr(ERASE_LINE);
        }
    }
}

fn line(params: Json) -> String {
    let [done, total] =
        params.pick(["progress", "total"]).map(|number| number.and_then(Json::as_number::<f64>));
    let amount = match (done.unwrap_or(0.0), total) {
        (done, Some(total)) if total > 0.0 => {
            let share = (done / total).clamp(0.0, 1.0);
            let bar = "#".repeat((share * BAR_WIDTH as f64) as usize);
            format!("[{bar:BAR_WIDTH$}] {:3.0}%", share * 100.0)
        }
        (done, _) => format!("[{done}]"),
    };
    format!("{amount} {}", text::escape_line(&params.get_str("message").unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::JsonBuf;

    #[test]
    fn any_numbers_make_a_sane_line() {
        for (params, expected) in [
            (r#"{"progress":1,"total":4,"message":"a\rb"}"#, r"[#####               ]  25% a\rb"),
            (r#"{"progress":1e300,"total":1}"#, "[####################] 100% "),
            (r#"{"progress":7,"total":0}"#, "[7] "),
        ] {
            assert_eq!(line(JsonBuf::from_text(params).unwrap().view()), expected);
        }
    }
}
