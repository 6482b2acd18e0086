//! Reads a Zarr array into a distributed one. A process reads only the chunks that its shards
//! touch, one at a time.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use irc_ir::{ArrayType, DType, Error, IndexBox, Result, Scalar, Shape, bail, ensure};
use irc_runtime::comm::gather;
use irc_runtime::session::Session;
use irc_runtime::{DeviceArray, conversion};
use itertools::{Itertools, izip};
use zarrs::array::{ArrayBytes, ArraySubset};
use zarrs::group::Group;
use zarrs::storage::ReadableStorageTraits;

use super::metadata::Kind;
use super::{Array, CALL, conventions, dtype, invalid, is_node, store};
use crate::files;

/// An array on disk, whose metadata has been checked.
pub struct Reader {
    /// The array, as errors name it.
    name: String,
    array: Array,
    ty: ArrayType,
    /// Which one is read, if it is a series.
    snapshot: Option<u64>,
    /// The group that it is in, if irc wrote that.
    own_group: Option<PathBuf>,
    needs_every_chunk: bool,
}

impl Reader {
    /// Opens an array, or `member` of a group. Of a series it takes the last snapshot.
    pub fn open(path: &Path, member: Option<&str>) -> Result<Self> {
        let in_path = |error: Error| error.context(path.display());
        if !is_node(path) {
            return Err(in_path(Error::new("it is no Zarr array or group")));
        }
        if Group::open(store(path)?, "/").is_err() {
            return Self::open_array(path).map_err(in_path);
        }
        let mut nodes = files::entries(path)?;
        nodes.retain(|node| is_node(node));
        let Some(node) = nodes
            .iter()
            .find(|it| it.file_name() == member.map(OsStr::new))
        else {
            let names = nodes
                .iter()
                .filter_map(|it| it.file_name())
                .sorted()
                .collect_vec();
            let error = Error::new(match member {
                Some(member) => format!("it has no array {member:?}, only {names:?}"),
                None => format!("it is a group, of {names:?}"),
            });
            let help = format!("name one of them: {}", path.join("NAME").display());
            return Err(in_path(error).with_help(help));
        };
        Self::open_array(node).map_err(|error| error.context(node.display()))
    }

    fn open_array(path: &Path) -> Result<Self> {
        let array = Array::open(store(path)?, "/").map_err(invalid)?;
        let Some(dtype) = dtype::from_zarr(array.data_type()) else {
            bail!("irc has no dtype for its elements, {}", array.data_type());
        };
        conventions::check_unpacked(&array)?;
        let is_series =
            array.dimensionality() > 0 && conventions::first_dimension(&array) == Some(CALL);
        let (calls, shape) = array.shape().split_at(is_series.into());
        ensure!(calls != [0], "the series has no snapshot");
        let shape = shape
            .iter()
            .map(|&extent| extent.try_into().unwrap_or(i64::MAX));
        let ty = ArrayType::new(dtype, &shape.collect::<Shape>());
        ty.check()?;
        Ok(Self {
            name: match is_series {
                true => format!("the last snapshot of {}", path.display()),
                false => path.display().to_string(),
            },
            snapshot: calls.first().map(|count| count - 1),
            own_group: own_group(path),
            array,
            ty,
            needs_every_chunk: false,
        })
    }

    /// Has the readers of one series take the same snapshot, in all processes: its job may be adding
    /// to it. Collective.
    pub fn settle(session: &Session, readers: &mut [&mut Self]) {
        let mine = readers.iter().map(|it| it.snapshot).collect_vec();
        let found = gather(session.world(), mine);
        let groups = readers.iter().map(|it| it.own_group.clone()).collect_vec();
        for (position, reader) in readers.iter_mut().enumerate() {
            let is_of_series = |other: usize| {
                other == position
                    || (groups[position].is_some() && groups[other] == groups[position])
            };
            let all = found
                .iter()
                .flat_map(|of_process| izip!(0..groups.len(), of_process));
            let earliest = all
                .filter(|&(other, _)| is_of_series(other))
                .filter_map(|(_, &snapshot)| snapshot)
                .min();
            reader.snapshot = reader.snapshot.and(earliest);
        }
    }

    /// irc writes every chunk, so one that is missing may have been lost. But a copy by xarray
    /// leaves out those of zeros.
    pub fn warn_of_lost_chunks(&self, session: &Session) {
        if self.own_group.is_none() || !session.is_root() {
            return;
        }
        let is_missing = |index: &Vec<u64>| {
            let size = self.array.storage().size_key(&self.array.chunk_key(index));
            matches!(size, Ok(None))
        };
        let chunks = self.chunks(&self.subset(&self.ty.bounds()));
        if let Some(index) = chunks.unwrap_or_default().into_iter().find(is_missing) {
            let (name, key) = (&self.name, self.array.chunk_key(&index));
            session.warn(Error::new(format!(
                "{name} lacks the chunk {key}, which is read as zeros"
            )));
        }
    }

    /// To Zarr, a chunk that is not there holds the fill value. This makes it an error.
    pub(crate) fn needing_every_chunk(self) -> Self {
        Self {
            needs_every_chunk: true,
            ..self
        }
    }

    pub fn ty(&self) -> &ArrayType {
        &self.ty
    }

    /// Checks that it can fill an array of this type: exactly, unless `cast` is set.
    pub fn check(&self, wanted: &ArrayType, cast: bool) -> Result<()> {
        conversion::check(&self.name, &self.ty, wanted, cast)
    }

    /// Fills this process's shards of `array`.
    pub fn read_into(self, array: &mut DeviceArray, cast: bool) -> Result<()> {
        self.check(array.ty(), cast)?;
        self.fill(array).map_err(|error| error.context(&self.name))
    }

    fn fill(&self, array: &mut DeviceArray) -> Result<()> {
        let region = array.local_region();
        if region.is_empty() {
            return Ok(());
        }
        let wanted = self.subset(&region);
        let (from, to) = (self.ty.dtype, array.ty().dtype);
        let sentinels = conventions::sentinels(&self.array, from);
        for index in self.chunks(&wanted)? {
            let (part, mut bytes) = self.read_chunk(&index, &wanted).map_err(|error| {
                error.context(format_args!("the chunk {}", self.array.chunk_key(&index)))
            })?;
            check_unmasked(&bytes, from, &sentinels)?;
            if from != to || from == DType::Bool {
                bytes = conversion::cast(&bytes, from, to);
            }
            let part = to_box(&part);
            let part = part.iter().skip(self.snapshot.iter().len()).copied();
            array.write_region(&part.collect(), &bytes)?;
        }
        Ok(())
    }

    /// Where `region` lies in the array on disk.
    fn subset(&self, region: &IndexBox) -> ArraySubset {
        let snapshot = self.snapshot.map(|index| index..index + 1);
        let ranges = region.iter().map(|range| range.lo as u64..range.hi as u64);
        ArraySubset::new_with_ranges(&snapshot.into_iter().chain(ranges).collect_vec())
    }

    /// The index of each chunk that has a part of `subset`.
    fn chunks(&self, subset: &ArraySubset) -> Result<Vec<Vec<u64>>> {
        let chunks = self.array.chunks_in_array_subset(subset).map_err(invalid)?;
        let chunks = chunks.ok_or_else(|| Error::new("its chunks do not cover it"))?;
        let unsigned = |index: Shape| index.iter().map(|&it| it as u64).collect();
        Ok(to_box(&chunks).points().map(unsigned).collect())
    }

    /// The part of `wanted` that a chunk has, and its bytes. The whole chunk is decoded, since its
    /// checksum is compared only then.
    fn read_chunk(&self, index: &[u64], wanted: &ArraySubset) -> Result<(ArraySubset, Vec<u8>)> {
        let array = &self.array;
        let frame = array.chunk_subset(index).map_err(invalid)?;
        let part = frame.overlap(wanted).map_err(invalid)?;
        let found: Option<ArrayBytes> = array.retrieve_chunk_if_exists(index).map_err(invalid)?;
        let Some(chunk) = found else {
            ensure!(!self.needs_every_chunk, "it is missing");
            let fill = array.fill_value().as_ne_bytes();
            let bytes = fill.repeat(part.num_elements_usize());
            return Ok((part, bytes));
        };
        let within = part.relative_to(frame.start()).map_err(invalid)?;
        let bytes = chunk.extract_array_subset(&within, frame.shape(), array.data_type());
        let bytes = bytes.map_err(invalid)?.into_fixed().map_err(invalid)?;
        Ok((part, bytes.into_owned()))
    }
}

fn own_group(array: &Path) -> Option<PathBuf> {
    let group = array.canonicalize().ok()?.parent()?.to_owned();
    (Kind::Series.is_at(&group) || Kind::Arrays.is_at(&group)).then_some(group)
}

fn check_unmasked(bytes: &[u8], dtype: DType, sentinels: &[Scalar]) -> Result<()> {
    for &sentinel in sentinels {
        let element = sentinel.to_le_bytes();
        if bytes
            .chunks_exact(dtype.size())
            .contains(&&element[..dtype.size()])
        {
            let message = format!("it holds {sentinel}, which marks missing data");
            return Err(conventions::encoded(message));
        }
    }
    Ok(())
}

fn to_box(subset: &ArraySubset) -> IndexBox {
    let signed = |numbers: &[u64]| numbers.iter().map(|&it| it as i64).collect_vec();
    IndexBox::at(&signed(subset.start()), &signed(subset.shape()))
}
