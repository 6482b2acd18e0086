//! A picture of an array: a field or its middle slice in colours, or a curve.

use irc_ir::{Error, IndexBox, Interval, Result};
use irc_runtime::DeviceArray;
use irc_runtime::comm::gather;
use itertools::{Itertools, iproduct};

use crate::Job;
use crate::outputs::{self, elements};

/// A larger slice is sampled at every few cells, and a smaller one's cells are enlarged, to about
/// this many pixels.
const SIDE: i64 = 768;

const THINNEST: i64 = 64;
const CURVE_HEIGHT: usize = 384;
const WHITE: [u8; 3] = [255; 3];

/// Values on a grid, row by row.
struct Samples {
    rows: usize,
    columns: usize,
    values: Vec<f64>,
}

/// A PNG of the last two dimensions that are longer than 1, at the middle of the others.
/// Collective.
pub fn plot(job: &Job, array: &DeviceArray) -> Result<Vec<u8>> {
    let samples = sample(job, array)?;
    let finite = samples
        .values
        .iter()
        .copied()
        .filter(|value| value.is_finite());
    let (least, greatest) = finite.minmax().into_option().unwrap_or_default();
    // Halved, so that the widest range does not overflow.
    let level = |value: f64| match greatest / 2.0 - least / 2.0 {
        0.0 => 0.5,
        range => (value / 2.0 - least / 2.0) / range,
    };
    let levels = samples
        .values
        .iter()
        .map(|&value| value.is_finite().then(|| level(value)))
        .collect_vec();
    let zoom = (SIDE as usize / samples.rows.max(samples.columns)).max(1);
    let width = samples.columns * zoom;
    if samples.rows == 1 {
        return encode(width, CURVE_HEIGHT, |y, x| curve_pixel(&levels, zoom, y, x));
    }
    encode(width, samples.rows * zoom, |y, x| {
        levels[y / zoom * samples.columns + x / zoom].map_or(WHITE, colour)
    })
}

fn colour(level: f64) -> [u8; 3] {
    colorous::VIRIDIS.eval_continuous(level).into_array()
}

/// The area under the curve is filled.
fn curve_pixel(levels: &[Option<f64>], zoom: usize, y: usize, x: usize) -> [u8; 3] {
    let height = (CURVE_HEIGHT - 1 - y) as f64 / (CURVE_HEIGHT - 1) as f64;
    levels[x / zoom]
        .filter(|&level| level >= height)
        .map_or(WHITE, colour)
}

/// Each process reads only the sampled rows of its own part.
fn sample(job: &Job, array: &DeviceArray) -> Result<Samples> {
    let dtype = array.ty().dtype;
    let shape = &array.ty().shape;
    let mut long = (0..shape.len()).rev().filter(|&dim| shape[dim] > 1);
    let across = long.next();
    let down = long.next();
    let extent = |dim: Option<usize>| dim.map_or(1, |dim| shape[dim]);
    // Cells stay square, unless that would leave a thin slice too few of them.
    let stride = (extent(across).max(extent(down)) + SIDE - 1) / SIDE;
    let count = |dim| (extent(dim) / stride).max(extent(dim).min(THINNEST));
    let index = |dim, sample: i64| sample * extent(dim) / count(dim);
    let read = |region: &IndexBox| {
        let mut mine = Vec::new();
        for row in 0..count(down) {
            let range = |dim: usize| match Some(dim) {
                dim if dim == across => Interval::new(0, extent(dim)),
                dim if dim == down => Interval::new(0, 1).shift(index(dim, row)),
                _ => Interval::new(0, 1).shift(shape[dim] / 2),
            };
            let cells = region.intersect(&(0..shape.len()).map(range).collect());
            array.visit(&cells, |piece, bytes| {
                let held = across.map_or(Interval::new(0, 1), |dim| piece[dim]);
                for column in 0..count(across) {
                    let cell = index(across, column);
                    if held.contains(cell) {
                        let rest = &bytes[(cell - held.lo) as usize * dtype.size()..];
                        let value = elements(dtype, rest)
                            .next()
                            .expect("the piece has the cell");
                        mine.push((row * count(across) + column, outputs::level(value)));
                    }
                }
                Ok(())
            })?;
        }
        Ok(mine)
    };
    let mine = job.agree(array.own_region().as_ref().map_or(Ok(Vec::new()), read))?;
    let rows = count(down) as usize;
    let columns = count(across) as usize;
    let mut values = vec![f64::NAN; rows * columns];
    for (position, value) in gather(job.world(), mine).into_iter().flatten() {
        values[position as usize] = value;
    }
    Ok(Samples {
        rows,
        columns,
        values,
    })
}

fn encode(width: usize, height: usize, pixel: impl Fn(usize, usize) -> [u8; 3]) -> Result<Vec<u8>> {
    let pixels = iproduct!(0..height, 0..width)
        .flat_map(|(y, x)| pixel(y, x))
        .collect_vec();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    let written = encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(&pixels));
    written.map_err(|cause| Error::internal(format!("cannot make the picture: {cause}")))?;
    Ok(file)
}
