//! The two precisions, and the few things for which the compiler finds no instructions by itself.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(target_arch = "x86_64")]
use std::array;

use bytemuck::Pod;
use rustfft::FftNum;

pub trait Real: FftNum + Pod {
    /// The elements of a 256-bit vector.
    const LANES: usize = 32 / size_of::<Self>();

    fn nearest(value: f64) -> Self;

    /// Transposes and scales a square of [`LANES`](Self::LANES) rows, given where each starts.
    ///
    /// # Safety
    /// The rows must be valid, and the processor must have AVX2 if it is an x86.
    #[inline(always)]
    unsafe fn transpose(
        from: impl Fn(usize) -> *mut Self,
        to: impl Fn(usize) -> *mut Self,
        scale: Self,
    ) {
        for row in 0..Self::LANES {
            for column in 0..Self::LANES {
                // SAFETY: the caller vouches for the rows.
                unsafe { *to(column).add(row) = *from(row).add(column) * scale };
            }
        }
    }
}

impl Real for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn transpose(from: impl Fn(usize) -> *mut f32, to: impl Fn(usize) -> *mut f32, by: f32) {
        for half in [0, 4] {
            // SAFETY: the caller vouches for the rows and for the processor.
            unsafe {
                // Loads move the halves of vectors, which leaves only shuffles within halves.
                let halves = |row: usize| (from(row + 4).add(half), from(row).add(half));
                let [a, b, c, d] = array::from_fn(halves);
                let a = _mm256_loadu2_m128(a.0, a.1);
                let b = _mm256_loadu2_m128(b.0, b.1);
                let c = _mm256_loadu2_m128(c.0, c.1);
                let d = _mm256_loadu2_m128(d.0, d.1);
                let low = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
                let high = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
                let columns = [
                    _mm256_shuffle_ps::<0x44>(low[0], low[1]),
                    _mm256_shuffle_ps::<0xee>(low[0], low[1]),
                    _mm256_shuffle_ps::<0x44>(high[0], high[1]),
                    _mm256_shuffle_ps::<0xee>(high[0], high[1]),
                ];
                for (k, column) in columns.into_iter().enumerate() {
                    _mm256_storeu_ps(to(half + k), _mm256_mul_ps(column, _mm256_set1_ps(by)));
                }
            }
        }
    }
}

impl Real for f64 {
    fn nearest(value: f64) -> Self {
        value
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn transpose(from: impl Fn(usize) -> *mut f64, to: impl Fn(usize) -> *mut f64, by: f64) {
        for half in [0, 2] {
            // SAFETY: the caller vouches for the rows and for the processor.
            unsafe {
                let a = _mm256_loadu2_m128d(from(2).add(half), from(0).add(half));
                let b = _mm256_loadu2_m128d(from(3).add(half), from(1).add(half));
                let columns = [_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)];
                for (k, column) in columns.into_iter().enumerate() {
                    _mm256_storeu_pd(to(half + k), _mm256_mul_pd(column, _mm256_set1_pd(by)));
                }
            }
        }
    }
}

/// Asks for a line of memory to be brought to the second-level cache. Any address will do.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast())
    }
}
