//! Solves a linear system by conjugate gradients, with its rows spread over the ranks.
//!
//!     cargo build --release --example conjugate_gradient
//!     plenum run --ranks 4 target/release/examples/conjugate_gradient
//!
//! Each step needs the whole search direction (an allgatherv) and two dot products (allreduces).

use std::ops::Range;

use plenum::{Op, Result, Team};

const UNKNOWNS: usize = 1000;

/// The given rows of `A x`, where `A` has 2.01 on its diagonal and -1 beside it.
fn multiply(rows: Range<usize>, x: &[f64]) -> Vec<f64> {
    let at = |index: usize| x.get(index).copied().unwrap_or(0.0);
    rows.map(|row| 2.01 * x[row] - at(row.wrapping_sub(1)) - at(row + 1)).collect()
}

fn dot(team: &Team, a: &[f64], b: &[f64]) -> Result<f64> {
    team.allreduce_value(a.iter().zip(b).map(|(a, b)| a * b).sum(), Op::Sum)
}

/// Gives this rank's share of the solution for its share of `b`, and the number of steps.
fn solve(team: &Team, shares: &[Range<usize>], b: Vec<f64>) -> Result<(Vec<f64>, usize)> {
    let mine = &shares[team.rank()];
    let (mut x, mut residual) = (vec![0.0; mine.len()], b);
    let mut direction = vec![0.0; UNKNOWNS];
    let (mut squares, mut keep) = (dot(team, &residual, &residual)?, 0.0);
    let mut steps = 0;
    // Every rank gets the same bits from an allreduce, so all leave the loop together.
    while squares > 1e-24 && steps < UNKNOWNS {
        for (direction, residual) in direction[mine.clone()].iter_mut().zip(&residual) {
            *direction = residual + keep * *direction;
        }
        team.allgatherv_in_place(&mut direction, shares).run()?;
        let (image, direction) = (multiply(mine.clone(), &direction), &direction[mine.clone()]);
        let length = squares / dot(team, direction, &image)?;
        for row in 0..mine.len() {
            x[row] += length * direction[row];
            residual[row] -= length * image[row];
        }
        let remaining = dot(team, &residual, &residual)?;
        (squares, keep, steps) = (remaining, remaining / squares, steps + 1);
    }
    Ok((x, steps))
}

fn main() -> Result<()> {
    let team = plenum::init()?;
    let first_row = |rank: usize| rank * UNKNOWNS / team.size();
    let shares: Vec<_> =
        (0..team.size()).map(|rank| first_row(rank)..first_row(rank + 1)).collect();
    let mine = shares[team.rank()].clone();

    let answer: Vec<_> = (0..UNKNOWNS).map(|row| (row as f64).sqrt().sin()).collect();
    let (x, steps) = solve(&team, &shares, multiply(mine.clone(), &answer))?;

    let errors = x.iter().zip(&answer[mine]).map(|(x, answer)| (x - answer).abs());
    let error = team.allreduce_value(errors.sum::<f64>(), Op::Sum)?;
    assert!(error < 1e-6, "the solution is off by {error}");
    if team.rank() == 0 {
        println!("{} ranks solved for {UNKNOWNS} unknowns in {steps} steps", team.size());
    }
    Ok(())
}
