//! The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
//!
//! Each hashes a key and a counter, which are arrays of `u32` that broadcast against each other.

use irc_ir::{Builder, DType, Result, Scalar, ScalarOp, Value};

/// Threefry-2x32's rotations, which alternate every four rounds, and the parity constant of its key
/// schedule.
const ROTATIONS: [[u64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
const PARITY: u64 = 0x1BD1_1BDA;

/// Philox-4x32's rounds, its multipliers, and what each round adds to the key.
const PHILOX_ROUNDS: usize = 10;
const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u64; 2] = [0x9E37_79B9, 0xBB67_AE85];

/// `x op bits`, for an integer `x`.
pub fn with_bits(b: &Builder, op: ScalarOp, x: Value, bits: u64) -> Result<Value> {
    b.map(
        op,
        &[x, b.constant(Scalar::from_bits(b.ty(x).dtype, bits))?],
    )
}

/// The low and the high word of a `u64`.
pub fn split_words(b: &Builder, x: Value) -> Result<[Value; 2]> {
    let high = with_bits(b, ScalarOp::Shr, x, 32)?;
    Ok([b.cast(x, DType::U32)?, b.cast(high, DType::U32)?])
}

/// The inverse of [`split_words`].
pub fn join_words(b: &Builder, [low, high]: [Value; 2]) -> Result<Value> {
    let shifted = with_bits(b, ScalarOp::Shl, b.cast(high, DType::U64)?, 32)?;
    b.or(shifted, b.cast(low, DType::U64)?)
}

pub fn threefry(b: &Builder, [k0, k1]: [Value; 2], counter: [Value; 2]) -> Result<[Value; 2]> {
    let keys = [
        k0,
        k1,
        with_bits(b, ScalarOp::Xor, b.map(ScalarOp::Xor, &[k0, k1])?, PARITY)?,
    ];
    let [mut x, mut y] = [b.add(counter[0], k0)?, b.add(counter[1], k1)?];
    for group in 1..=5 {
        for by in ROTATIONS[(group - 1) % 2] {
            x = b.add(x, y)?;
            let rotated = b.or(
                with_bits(b, ScalarOp::Shl, y, by)?,
                with_bits(b, ScalarOp::Shr, y, 32 - by)?,
            )?;
            y = b.map(ScalarOp::Xor, &[x, rotated])?;
        }
        x = b.add(x, keys[group % 3])?;
        y = b.add(
            y,
            with_bits(b, ScalarOp::Add, keys[(group + 1) % 3], group as u64)?,
        )?;
    }
    Ok([x, y])
}

pub fn philox(b: &Builder, mut key: [Value; 2], counter: [Value; 4]) -> Result<[Value; 4]> {
    let product = |x, multiplier| {
        let wide = with_bits(b, ScalarOp::Mul, b.cast(x, DType::U64)?, multiplier)?;
        split_words(b, wide)
    };
    let xor = |x, y| b.map(ScalarOp::Xor, &[x, y]);
    let mut words = counter;
    for _ in 0..PHILOX_ROUNDS {
        let [low0, high0] = product(words[0], MULTIPLIERS[0])?;
        let [low2, high2] = product(words[2], MULTIPLIERS[1])?;
        words = [
            xor(xor(high2, words[1])?, key[0])?,
            low2,
            xor(xor(high0, words[3])?, key[1])?,
            low0,
        ];
        for (word, step) in key.iter_mut().zip(KEY_STEPS) {
            *word = with_bits(b, ScalarOp::Add, *word, step)?;
        }
    }
    Ok(words)
}
