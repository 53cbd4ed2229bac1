//! Taking samples and summing them up.

use std::time::Duration;

/// Each contender's samples, one a round. The order turns with the round, so that drift hits all alike.
pub async fn interleave<C, S>(rounds: usize, contenders: &[C], mut sample: impl AsyncFnMut(&C) -> S) -> Vec<Vec<S>> {
    let mut samples: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            samples[index].push(sample(&contenders[index]).await);
        }
    }
    samples
}

/// By nearest rank.
fn percentile(percent: usize, samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// Of an even number, the mean of the middle two, so that neither the better nor the worse one decides.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

/// The median of each figure, over rounds that all give the same figures.
pub fn median_of_each(rounds: &[Vec<f64>]) -> Vec<f64> {
    (0..rounds[0].len()).map(|at| median(rounds.iter().map(|round| round[at]))).collect()
}

pub fn median_and_p99(samples: &[f64]) -> Vec<f64> {
    [50, 99].map(|percent| percentile(percent, samples.iter().copied())).into()
}

/// 1 if all shares are equal, 1/n if one of n takes everything.
pub fn jain(shares: &[f64]) -> f64 {
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let samples: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(median_and_p99(&samples), [100.0, 198.0]);
        assert_eq!([median([9.0, 1.0, 4.0]), median([1.0, 4.0])], [4.0, 2.5]);
        assert_eq!(median_and_p99(&[7.0]), [7.0, 7.0]);
    }

    #[test]
    fn jain_counts_starved_clients() {
        assert_eq!(jain(&[5.0; 4]), 1.0);
        assert_eq!(jain(&[20.0, 0.0, 0.0, 0.0]), 0.25);
    }

    #[test]
    fn the_order_turns_and_samples_stay_with_their_contender() {
        let mut order = String::new();
        let samples = crate::lab::block_on(interleave(2, &['a', 'b', 'c'], async |&name| {
            order.push(name);
            name
        }));
        assert_eq!(order, "abcbca");
        assert_eq!(samples, [['a', 'a'], ['b', 'b'], ['c', 'c']]);
    }
}
