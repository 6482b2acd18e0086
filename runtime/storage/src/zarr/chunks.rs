//! Writes a process's chunks of an array.
//!
//! Zarr's chunks are all alike, and shards need not be. A chunk's writer is the process that has
//! its first element, and the others send it the rest. So any mesh can write to any grid of chunks.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use irc_ir::{IndexBox, Interval, Result, Shape};
use irc_runtime::{Capture, DeviceArray, file_error};
use itertools::{Itertools, izip};
use serde_json::Value;
use zarrs::array::{ArrayBytes, ArrayToBytesCodecTraits, CodecOptions};

use super::{Array, dtype, invalid, store};
use crate::files;
use crate::sink::{Scratch, read_as};

/// All that a thread needs to write them.
pub struct Chunks {
    folder: PathBuf,
    array: Array,
    /// The chunks' first index in a series.
    snapshot: Option<u64>,
    shape: Shape,
    /// Which of the grid's they are.
    own: Option<IndexBox>,
    capture: Capture,
}

impl Chunks {
    /// `metadata` is that of the Zarr array in `folder`. Collective.
    pub fn capture(
        values: &DeviceArray,
        folder: &Path,
        metadata: &Value,
        snapshot: Option<u64>,
    ) -> Result<Self> {
        let array = open(folder, metadata).map_err(|error| error.context(folder.display()))?;
        let shape = chunk_shape(&array)?;
        let shape = Shape::from(&shape[usize::from(snapshot.is_some())..]);
        let written_by = |process| Some(beginning_in(&values.region_of(process)?, &shape));
        let capture = values.capture(|process| Some(cells(&written_by(process)?, &shape)))?;
        Ok(Self {
            own: written_by(values.runtime().ranks()[0]),
            folder: folder.to_owned(),
            array,
            snapshot,
            shape,
            capture,
        })
    }

    /// One of zeros is written too, or a reader could not tell
    /// it from one that is lost.
    pub fn write(self, Scratch { sink, memory }: &mut Scratch) -> Result<()> {
        let dtype = self.capture.dtype();
        for chunk in self.own.iter().flat_map(IndexBox::points) {
            let frame = cells(&IndexBox::at(&chunk, &vec![1; chunk.len()]), &self.shape);
            let bytes = read_as(&self.capture, &frame, dtype::stored(dtype), memory)
                .map_err(file_error("write", &self.folder))?;
            let index = chunk.iter().map(|&index| index as u64);
            let index = self.snapshot.into_iter().chain(index).collect_vec();
            let encoded = self.encode(&index, &bytes)?;
            let path = self.folder.join(self.array.chunk_key(&index).as_str());
            files::make_folder(files::folder_of(&path))?;
            sink.write(&path, encoded.len(), |file| file.write_all(&encoded))?;
        }
        sink.finish()
    }

    fn encode<'a>(&self, index: &[u64], bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let array = &self.array;
        let shape = array.chunk_shape(index).map_err(invalid)?;
        let (data_type, fill) = (array.data_type(), array.fill_value());
        let options = CodecOptions::default();
        let encoded = array.codecs().encode(
            ArrayBytes::new_flen(bytes),
            &shape,
            data_type,
            fill,
            &options,
        );
        encoded.map_err(invalid)
    }
}

fn open(folder: &Path, metadata: &Value) -> Result<Array> {
    let metadata = serde_json::from_value(metadata.clone()).map_err(invalid)?;
    Array::new_with_metadata(store(folder)?, "/", metadata).map_err(invalid)
}

fn chunk_shape(array: &Array) -> Result<Shape> {
    if array.shape().contains(&0) {
        return Ok(Shape::from_elem(1, array.dimensionality()));
    }
    let first = vec![0; array.dimensionality()];
    let shape = array.chunk_shape(&first).map_err(invalid)?;
    Ok(shape.iter().map(|extent| extent.get() as i64).collect())
}

/// The chunks whose first elements are in `region`.
fn beginning_in(region: &IndexBox, chunk: &[i64]) -> IndexBox {
    let along = |(range, &extent): (&Interval, &i64)| {
        let [lo, hi] = [range.lo, range.hi].map(|index| (index + extent - 1) / extent);
        Interval::new(lo, hi)
    };
    izip!(region.iter(), chunk).map(along).collect()
}

/// The elements of some chunks, with those beyond the array's end.
fn cells(chunks: &IndexBox, chunk: &[i64]) -> IndexBox {
    let along =
        |(range, &extent): (&Interval, &i64)| Interval::new(range.lo * extent, range.hi * extent);
    izip!(chunks.iter(), chunk).map(along).collect()
}
