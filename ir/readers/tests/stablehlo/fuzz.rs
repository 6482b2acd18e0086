//! Seeded mutations of the cases. Each is refused with a place, or passes through the graph passes.

use std::panic::catch_unwind;

use irc_ir::{ErrorKind, Stage, verify};
use irc_readers::stablehlo;
use itertools::Itertools;

use crate::{INVALID, VALID, cases, optimized};

/// All that one mutant may allocate, freed or not. Most work allocates, so this also bounds time
/// without a clock.
const MOST_BYTES: u64 = 1 << 28;

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "4",
    "-1",
    "-2",
    "33",
    "300",
    "4000000000",
    "72057594037927936",
    "-9223372036854775808",
];
const DTYPES: &[&str] = &[
    "i1", "i8", "ui8", "i32", "ui32", "i64", "ui64", "f16", "bf16", "f32", "f64",
];

/// A linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }
}

/// Words and the runs between them. A shape falls apart at each `x`.
fn pieces(text: &str) -> Vec<&str> {
    let in_word = |k: usize| {
        let before = text.as_bytes()[k.saturating_sub(1)];
        let byte = text.as_bytes()[k];
        (byte.is_ascii_alphanumeric() || b"_.-%".contains(&byte))
            && !(byte == b'x' && before.is_ascii_digit())
    };
    let starts =
        (0..=text.len()).filter(|&k| k == 0 || k == text.len() || in_word(k) != in_word(k - 1));
    starts
        .tuple_windows()
        .map(|(start, end)| &text[start..end])
        .collect()
}

/// Replaces a word by another of its kind, here or everywhere, so that most mutants get past the
/// parser.
fn change_a_word<'a>(pieces: &mut [&'a str], ops: &[&'a str], random: &mut Random) {
    let values = pieces
        .iter()
        .copied()
        .filter(|piece| piece.starts_with('%'))
        .collect_vec();
    let kind = |word: &str| match word {
        _ if word.parse::<i64>().is_ok() => Some(NUMBERS),
        _ => [DTYPES, ops, &values]
            .into_iter()
            .find(|kind| kind.contains(&word)),
    };
    let places = pieces
        .iter()
        .positions(|piece| kind(piece).is_some())
        .collect_vec();
    let Some(&at) = places.get(random.below(places.len().max(1))) else {
        return;
    };
    let old = pieces[at];
    let everywhere = random.below(2) == 0;
    let new = random.pick(kind(old).unwrap());
    for (_, piece) in pieces
        .iter_mut()
        .enumerate()
        .filter(|(k, piece)| *k == at || everywhere && **piece == old)
    {
        *piece = new;
    }
}

fn damage(bytes: &mut Vec<u8>, random: &mut Random) {
    let at = random.below(bytes.len());
    let end = bytes.len().min(at + random.below(40));
    match random.below(5) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        3 => bytes[at] = random.below(256) as u8,
        _ => bytes.insert(at, b"\"\\<>(){}[]%#@:,\n"[random.below(16)]),
    }
}

fn is_accepted(bytes: &[u8]) -> bool {
    let module = match stablehlo::read("case.mlir", bytes, None) {
        Ok(module) => module,
        Err(error) => {
            assert!(
                irc_readers::render_error(&error, bytes).starts_with("error: case.mlir:"),
                "{error}"
            );
            return false;
        }
    };
    verify(&module, Stage::Initial).unwrap();
    optimized(module)
        .inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}"))
        .is_ok()
}

#[test]
fn no_mutant_panics_or_runs_away() {
    let without_comments = |text: &str| {
        text.lines()
            .filter(|line| !line.starts_with("//"))
            .join("\n")
    };
    let texts = cases(VALID)
        .chain(cases(&INVALID))
        .map(without_comments)
        .collect_vec();
    let seeds = texts.iter().map(|text| pieces(text)).collect_vec();
    let is_op = |word: &&str| word.starts_with("stablehlo.") || word.starts_with("chlo.");
    let ops = seeds
        .iter()
        .flatten()
        .copied()
        .filter(is_op)
        .unique()
        .collect_vec();
    let rounds = std::env::var("IRC_FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap());
    let mut random = Random(1);
    let mut accepted = 0;
    for round in 0..rounds {
        let mut pieces = seeds[random.below(seeds.len())].clone();
        (0..=round % 3).for_each(|_| change_a_word(&mut pieces, &ops, &mut random));
        let mut bytes = pieces.concat().into_bytes();
        if round % 4 == 0 {
            damage(&mut bytes, &mut random);
        }
        let mutant = String::from_utf8_lossy(&bytes);
        let memory = allocation_counter::measure(|| {
            accepted += usize::from(
                catch_unwind(|| is_accepted(&bytes)).unwrap_or_else(|_| panic!("{mutant}")),
            );
        });
        assert!(memory.bytes_total < MOST_BYTES, "{memory:?}\n{mutant}");
    }
    assert!(
        accepted > rounds / 20,
        "only {accepted} mutants were accepted"
    );
}
