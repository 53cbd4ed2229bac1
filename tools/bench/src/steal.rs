//! How much of the processor time that this machine asked for was given to other virtual machines.

/// Totals since boot.
#[derive(Clone, Copy)]
pub struct Ticks {
    worked: u64,
    stolen: u64,
}

impl Ticks {
    pub fn now() -> Result<Self, String> {
        let stat = std::fs::read_to_string("/proc/stat").map_err(|error| format!("cannot read /proc/stat: {error}"))?;
        Self::parse(&stat).ok_or("/proc/stat has no steal time".into())
    }

    fn parse(stat: &str) -> Option<Self> {
        let ticks: Vec<u64> = stat.split_whitespace().skip(1).map_while(|word| word.parse().ok()).collect();
        let [user, nice, system, _idle, _iowait, irq, softirq, stolen] = *ticks.first_chunk()?;
        Some(Self { worked: user + nice + system + irq + softirq, stolen })
    }

    pub fn percent_since(self, start: Self) -> f64 {
        let (worked, stolen) = (self.worked - start.worked, self.stolen - start.stolen);
        100.0 * stolen as f64 / (worked + stolen).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_and_what_came_before_do_not_count() {
        let start = Ticks::parse("cpu  10 0 10 500 5 0 0 90 0 0\ncpu0 1 2").unwrap();
        let end = Ticks::parse("cpu  50 5 30 900 9 4 6 115 0 0\ncpu0 1 2").unwrap();
        assert_eq!(end.percent_since(start), 25.0);
        assert!(Ticks::parse("cpu  1 2 3 4\ncpu0 1 2 3 4").is_none());
    }
}
