//! The counts of each row: a geometric series, or matrices for alltoallv.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fastrand::Rng;

use crate::{bench::Counts, files::read_text, values::size};

/// The value of `--gen`.
#[derive(Clone)]
pub(super) enum Generator {
    Series { min: usize, max: usize },
    File { path: PathBuf, repeats: usize },
    Tokens { traffic: Traffic, repeats: usize, shuffle: bool },
}

/// The traffic of a mixture-of-experts model: each rank sends each of its tokens to a random group of others.
#[derive(Clone)]
pub(super) struct Traffic {
    /// 0: all alike. 1: two ranks are twice as popular. 2: groups vary in size. 3: so do tokens.
    kind: usize,
    kilobytes: usize,
    tokens: usize,
    group: usize,
}

impl FromStr for Generator {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, terms) = text.split_once(':').unwrap_or((text, ""));
        let known: &[&str] = match name {
            "exp" => &["min", "max"],
            "file" => &["name", "nrep"],
            "matrix" => &["kind", "nrep", "token_size", "num_tokens", "tgt_group_size", "shuffle"],
            _ => bail!("it must start with exp:, file: or matrix:"),
        };
        let mut given = BTreeMap::new();
        for term in terms.split('@').filter(|term| !term.is_empty()) {
            let term = term.split_once('=').filter(|(key, _)| known.contains(key));
            given.extend([term.with_context(|| format!("{name} takes {}=", known.join("=, ")))?]);
        }
        let number = |key: &str, default: Option<usize>, most: usize| {
            let parse = |text: &&str| size(text).map_err(|cause| anyhow!("{key}: {cause}"));
            let number = given.get(key).map(parse).transpose()?.or(default);
            let number = number.with_context(|| format!("{name} needs {key}="))?;
            ensure!(number <= most, "{key} is at most {most}");
            Ok(number)
        };
        let repeats = number("nrep", Some(1), 1 << 16)?;
        ensure!(repeats > 0, "nrep is at least 1");
        Ok(match name {
            "exp" => {
                let min = number("min", None, usize::MAX)?;
                let max = number("max", Some(min), usize::MAX)?;
                ensure!(min <= max, "min is above max");
                Self::Series { min, max }
            }
            "file" => {
                Self::File { path: given.get("name").context("file needs name=")?.into(), repeats }
            }
            _ => Self::Tokens {
                traffic: Traffic {
                    kind: number("kind", Some(0), 3)?,
                    kilobytes: number("token_size", Some(16), 1 << 20)?,
                    tokens: number("num_tokens", Some(2048), 1 << 20)?,
                    group: number("tgt_group_size", Some(8), 1 << 12)?,
                },
                repeats,
                shuffle: number("shuffle", Some(0), 1)? == 1,
            },
        })
    }
}

impl Generator {
    pub(super) fn makes_matrices(&self) -> bool {
        !matches!(self, Self::Series { .. })
    }

    /// The counts of each row, for elements of `size` bytes. Every rank computes the same ones.
    pub(super) fn rows(
        &self,
        factor: usize,
        ranks: usize,
        size: usize,
        seed: u64,
    ) -> Result<Vec<Counts>> {
        match *self {
            Self::Series { min, max } => {
                let next = |count: &usize| count.checked_mul(factor).map(|next| next.max(1));
                let series = std::iter::successors(Some(min), next);
                Ok(series.take_while(|&count| count <= max).map(Counts::Each).collect())
            }
            Self::File { ref path, repeats } => {
                let read = || read_matrices(&read_text(path)?, ranks);
                let matrices = read().with_context(|| path.display().to_string())?;
                Ok(matrices.iter().cycle().take(matrices.len() * repeats).cloned().collect())
            }
            Self::Tokens { ref traffic, repeats, shuffle } => {
                ensure!(ranks > 1, "--gen matrix needs at least two ranks");
                let mut random = Rng::with_seed(seed);
                let matrix = traffic.matrix(ranks, size, &mut random);
                let mut roles: Vec<_> = (0..ranks).collect();
                let row = |_| {
                    if shuffle {
                        random.shuffle(&mut roles);
                    }
                    let cell = |at: usize| matrix[roles[at / ranks] * ranks + roles[at % ranks]];
                    Counts::Matrix((0..matrix.len()).map(cell).collect())
                };
                Ok((0..repeats).map(row).collect())
            }
        }
    }
}

/// Each `counts = { ... }` of a pattern file.
fn read_matrices(text: &str, ranks: usize) -> Result<Vec<Counts>> {
    let lines = text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default());
    let text = lines.collect::<Vec<_>>().join("\n");
    let mut matrices = Vec::new();
    for (number, rest) in (1..).zip(text.split('{').skip(1)) {
        let (cells, _) =
            rest.split_once('}').with_context(|| format!("matrix {number} has no }}"))?;
        let cells = cells.split([',', ' ', '\t', '\n']).filter(|cell| !cell.is_empty());
        let counts: Result<Vec<_>, _> = cells.map(size).collect();
        let counts = counts.map_err(|cause| anyhow!("matrix {number}: {cause}"))?;
        let (got, wanted) = (counts.len(), ranks * ranks);
        ensure!(got == wanted, "matrix {number} has {got} counts, but {ranks} ranks need {wanted}");
        matrices.push(Counts::Matrix(counts));
    }
    ensure!(!matrices.is_empty(), "it has no matrix such as counts = {{ 1, 2, 3, 4 }}");
    Ok(matrices)
}

impl Traffic {
    fn matrix(&self, ranks: usize, size: usize, random: &mut Rng) -> Vec<usize> {
        let popular = [random.usize(..ranks), random.usize(..ranks)];
        let mut matrix = vec![0; ranks * ranks];
        for (from, row) in matrix.chunks_mut(ranks).enumerate() {
            let extra = popular.into_iter().filter(|_| self.kind == 1);
            let targets: Vec<_> = (0..ranks).chain(extra).filter(|&to| to != from).collect();
            for _ in 0..self.tokens {
                let varied = self.kind >= 2;
                let group =
                    if varied { near(self.group, random).clamp(1, ranks - 1) } else { self.group };
                for _ in 0..group {
                    let kilobytes =
                        if self.kind == 3 { near(self.kilobytes, random) } else { self.kilobytes };
                    row[targets[random.usize(..targets.len())]] += kilobytes * (1000 / size);
                }
            }
        }
        matrix
    }
}

/// A sample from a nearly normal distribution around `mean`, with a standard deviation of 1.
fn near(mean: usize, random: &mut Rng) -> usize {
    (mean as f64 - 6.0 + (0..12).map(|_| random.f64()).sum::<f64>()) as usize
}
