//! One module for each measurement. Systems take turns within a round, so
//! that a slow spell of the machine hits them alike.

pub mod failover;
pub mod idle;
pub mod large;
pub mod one_step;
pub mod overload;
pub mod shapes;
pub mod soak;
pub mod spread;
pub mod throughput;
mod timed;

use hdrhistogram::Histogram;

fn quantile_ms(microseconds: &Histogram<u64>, quantile: f64) -> f64 {
    microseconds.value_at_quantile(quantile) as f64 / 1e3
}

/// NaN for no values.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_order_and_outliers() {
        assert_eq!(median([900.0, 1.0, 2.0].into_iter()), 2.0);
        assert_eq!(median([4.0, 900.0, 1.0, 2.0].into_iter()), 3.0);
    }
}
