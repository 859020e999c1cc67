//! How often a server may sample, and for how many rounds of tool use in a row.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(60);

/// The times of the requests admitted in the last minute.
#[derive(Default)]
pub struct RateWindow(VecDeque<Instant>);

impl RateWindow {
    /// Takes a place in the window, or says how long it is until one comes free.
    pub fn take(&mut self, now: Instant, max_per_minute: u32) -> Result<(), Duration> {
        while self.0.front().is_some_and(|&oldest| now >= oldest + WINDOW) {
            self.0.pop_front();
        }
        if self.0.len() >= max_per_minute as usize {
            return Err(self.0.front().map_or(WINDOW, |&oldest| oldest + WINDOW - now));
        }
        self.0.push_back(now);
        Ok(())
    }
}

/// How many answers in a row have asked for tools.
#[derive(Default)]
pub struct ToolRounds(u32);

impl ToolRounds {
    /// Whether this answer is within `max`. One that is not ends the loop, so the count starts again.
    pub fn record(&mut self, uses_tools: bool, max: u32) -> bool {
        let within = !uses_tools || self.0 < max;
        self.0 = if uses_tools && within { self.0 + 1 } else { 0 };
        within
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_slides_and_refusals_take_no_place() {
        let (start, mut window) = (Instant::now(), RateWindow::default());
        let mut take =
            |second| window.take(start + Duration::from_secs(second), 2).map_err(|wait| wait.as_secs());
        assert_eq!(
            [0, 40, 50, 59, 60, 61, 100].map(&mut take),
            [Ok(()), Ok(()), Err(10), Err(1), Ok(()), Err(39), Ok(())]
        );
    }

    #[test]
    fn text_and_a_refusal_both_end_a_tool_loop() {
        let mut rounds = ToolRounds::default();
        let answers = [true, true, false, true, true, true, true];
        assert_eq!(
            answers.map(|uses_tools| rounds.record(uses_tools, 2)),
            [true, true, true, true, true, false, true]
        );
        assert!(!ToolRounds::default().record(true, 0));
    }
}
