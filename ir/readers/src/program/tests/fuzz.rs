//! Seeded mutations of valid and nearly valid programs. Each is refused with a place, or verifies
//! and runs.

use itertools::Itertools;

use super::{errors, load, meaning, with_node};
use crate::program::Operation;
use irc_ir::{Graph, Op, Stage, interpret, verify};

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "-1",
    "-2",
    "33",
    "0.5",
    "-0.0",
    "1e308",
    "4294967296",
    "72057594037927936",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "null",
    "true",
    "[]",
    "[0, 1]",
];
const WORDS: &[&str] = &[
    "v", "m", "n", "k", "e", "u", "r", "x", "bool", "bf16", "u8", "...->", "ii->i", "\\ud800",
    "reflect",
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

/// Replaces one number, name or op of a node by another, so that most mutants get past the parser.
fn change_a_word(members: &str, ops: &[&str], random: &mut Random) -> String {
    let in_word = |c: &char| c.is_alphanumeric() || "_.-".contains(*c);
    let mut pieces = members
        .chars()
        .chunk_by(in_word)
        .into_iter()
        .map(|(_, run)| run.collect::<String>())
        .collect_vec();
    let is_value = |k: &usize| {
        pieces[*k].chars().all(|c| in_word(&c))
            && !pieces.get(k + 1).is_some_and(|next| next.starts_with("':"))
    };
    let values = (0..pieces.len()).filter(is_value).collect_vec();
    let k = values[random.below(values.len())];
    let is_quoted = pieces[k - 1].ends_with('\'');
    pieces[k] = random
        .pick(if ops.contains(&&*pieces[k]) {
            ops
        } else if is_quoted {
            WORDS
        } else {
            NUMBERS
        })
        .to_owned();
    pieces.concat()
}

fn damage(bytes: &mut Vec<u8>, random: &mut Random) {
    let at = random.below(bytes.len());
    match random.below(4) {
        0 => bytes.truncate(at),
        1 => drop(bytes.remove(at)),
        2 => bytes[at] = random.below(256) as u8,
        _ => bytes.insert(at, b"\"\\/*,[]{}\n"[random.below(10)]),
    }
}

/// Whether it surely ends soon.
fn is_quick(graph: &Graph) -> bool {
    graph.nodes().all(|(_, node)| {
        let is_plain = node.op.bodies().is_empty() && !matches!(node.op, Op::Transform(_));
        is_plain
            && node
                .types
                .iter()
                .all(|ty| ty.shape.iter().map(|&n| n.max(1)).product::<i64>() <= 3000)
    })
}

#[test]
fn no_mutant_panics() {
    let seeds = meaning::CASES
        .iter()
        .chain(errors::WRONG_NODES)
        .map(|&(members, _)| members)
        .collect_vec();
    let ops = Operation::table().map(|(name, _)| name).collect_vec();
    let mut random = Random(1);
    let mut accepted = 0;
    let rounds = std::env::var("IRC_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        let seed = random.pick(&seeds).to_owned();
        let members = (0..=round % 2).fold(seed, |members, _| {
            change_a_word(&members, &ops, &mut random)
        });
        let mut bytes = with_node(&members).replace("3000", "6").into_bytes();
        if round % 5 == 0 {
            damage(&mut bytes, &mut random);
        }
        let outcome = std::panic::catch_unwind(|| match load(&bytes) {
            Ok(module) => {
                verify(&module, Stage::Initial).unwrap();
                is_quick(&module.graph)
                    .then(|| interpret(&module.graph, &[]))
                    .is_some()
            }
            Err(error) => {
                assert!(
                    crate::render_error(&error, &bytes).starts_with("error: p.json:"),
                    "{error}"
                );
                false
            }
        });
        accepted +=
            usize::from(outcome.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&bytes))));
    }
    assert!(accepted > rounds / 20, "only {accepted} mutants ran");
}
