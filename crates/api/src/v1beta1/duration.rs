//! Go's durations, such as `1h30m` and `1.5s`.

pub const PATTERN: &str = r"^\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";

const UNITS: [(&str, f64); 8] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("h", 3600e9)];

/// Whole seconds, at most `i32::MAX`. `None` unless the text is a duration of zero or more.
pub fn seconds(text: &str) -> Option<i32> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        nanoseconds += (number.parse::<f64>().ok()? * UNITS.iter().find(|(name, _)| *name == unit)?.1).round();
        rest = tail;
        if rest.is_empty() {
            // Zero often means "no limit", which a very short limit must not become.
            return Some(((nanoseconds / 1e9) as i32).max(i32::from(nanoseconds > 0.0)));
        }
    }
}

/// As Go prints it.
pub fn text(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, s) => format!("{s}s"),
        (0, m, s) => format!("{m}m{s}s"),
        (h, m, s) => format!("{h}h{m}m{s}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        let pattern = regex::Regex::new(PATTERN).unwrap();
        let cases = [("0", 0), ("0s", 0), ("+5m", 300), ("1.5h30m", 7200), (".5m", 30), ("1999ms", 1), ("1µs", 1)];
        for (given, expected) in cases.into_iter().chain([("4.35m", 261), ("1000000h", i32::MAX)]) {
            assert_eq!(seconds(given), Some(expected), "{given}");
            assert!(pattern.is_match(given), "{given}");
        }
        for given in ["", "5", "s", "1d", "-1s", "1 s", "1s5", "1..2s", "1e3s"] {
            assert_eq!(seconds(given), None, "{given}");
            assert!(!pattern.is_match(given), "{given}");
        }
    }

    #[test]
    fn prints_what_go_prints() {
        assert_eq!([0, 59, 600, 3601].map(text), ["0s", "59s", "10m0s", "1h0m1s"]);
    }
}
