//! Arrays of one shape, as VTK's image data.
//!
//! An array's last three dimensions are z, y and x. With more, each index of the others makes an
//! array of its own. Scalars are field data of the first image.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use irc_ir::{IndexBox, Interval, Rank, Result, Shape};
use irc_runtime::{Capture, DeviceArray};
use itertools::Itertools;

use super::xml::{self, DataArray};
use crate::sink::{Aligned, Scratch, read_as};
use crate::{Field, files};

const MAX_NDIM: usize = 3;

pub struct Image {
    /// Its position in a frame.
    pub part: usize,
    shape: Shape,
    /// Each field's position among all, and its name.
    fields: Vec<(usize, String)>,
}

impl Image {
    /// VTK has no place for an empty array.
    pub fn all_of(fields: &[Field]) -> Vec<Self> {
        let shown = fields
            .iter()
            .enumerate()
            .unique_by(|(_, field)| &field.name);
        let shown = shown.filter(|(_, field)| !field.decl.ty.is_empty());
        let mut images = Vec::<Self>::new();
        for (position, field) in shown.sorted_by_key(|(_, field)| field.decl.ty.ndim() == 0) {
            let shape = last(&field.decl.ty.shape);
            let fits = |image: &Self| shape.is_empty() || image.shape[..] == *shape;
            let part = images.iter().position(fits).unwrap_or(images.len());
            if part == images.len() {
                images.push(Self {
                    part,
                    shape: shape.into(),
                    fields: Vec::new(),
                });
            }
            images[part].fields.push((position, field.name.clone()));
        }
        images
    }

    /// That of the file which lists its pieces.
    pub fn file_name(&self) -> String {
        format!("{}.pvti", self.part)
    }

    /// This process's piece. Collective.
    pub fn capture(&self, folder: &Path, arrays: &[DeviceArray]) -> Result<Piece> {
        let extents = self.extents(arrays);
        let me = arrays[0]
            .runtime()
            .world()
            .map_or(Rank(0), |world| world.rank());
        let piece_name = |rank: Rank| format!("{}_{}.vti", self.part, rank.0);
        let mut sources = Vec::new();
        let mut all = Vec::new();
        for (position, name) in &self.fields {
            let array = &arrays[*position];
            let whole = array.ty().bounds();
            let wanted = |rank: Rank| Some(with_last(&whole, extents[rank.0].as_ref()?));
            let (leading, _) = whole.split_at(whole.len() - last(&whole).len());
            let leading: IndexBox = leading.iter().copied().collect();
            let own = wanted(me).unwrap_or_else(|| whole.clone());
            let layers = leading
                .points()
                .map(|index| layer(name, array, &own, &index));
            let layers = layers.collect_vec();
            sources.push((
                array.capture(wanted)?,
                layers.iter().map(|it| it.1.clone()).collect(),
            ));
            all.extend(layers.into_iter().map(|it| it.0));
        }
        let pieces = extents.iter().enumerate();
        let pieces = pieces.filter_map(|(rank, it)| Some((it.as_ref()?, piece_name(Rank(rank)))));
        let whole = IndexBox::of_shape(&self.shape);
        Ok(Piece {
            index: (me == Rank(0)).then(|| {
                (
                    folder.join(self.file_name()),
                    xml::index(&whole, &all, pieces),
                )
            }),
            own: extents[me.0]
                .as_ref()
                .map(|extent| (folder.join(piece_name(me)), xml::piece_header(extent, &all))),
            sources,
        })
    }

    /// The points of each process's piece. They follow the array that is split most, and each
    /// shares its last points with the next, as VTK needs for the cells in between.
    fn extents(&self, arrays: &[DeviceArray]) -> Vec<Option<IndexBox>> {
        let runtime = arrays[0].runtime();
        let processes = runtime.world().map_or(1, |world| world.size());
        let whole = IndexBox::of_shape(&self.shape);
        let cut_like = |array: &DeviceArray| {
            let extent = |rank| {
                let region = array.region_of(Rank(rank)).filter(|it| !it.is_empty())?;
                let (leading, own) = region.split_at(region.len() - whole.len());
                let points: IndexBox = own.iter().map(|range| range.grow(0, 1)).collect();
                let is_first = leading.iter().all(|range| range.lo == 0);
                is_first.then(|| points.intersect(&whole))
            };
            (0..processes).map(extent).collect_vec()
        };
        let arrays = self.fields.iter().map(|&(position, _)| &arrays[position]);
        let cuts = arrays
            .filter(|array| array.ty().ndim() >= whole.len())
            .map(cut_like);
        let finest = cuts.max_by_key(|extents| extents.iter().flatten().count());
        finest.expect("an image has an array of its shape")
    }
}

/// The dimensions that VTK shows.
fn last<T>(dimensions: &[T]) -> &[T] {
    &dimensions[dimensions.len().saturating_sub(MAX_NDIM)..]
}

/// `whole`, with the points of a piece in those dimensions. A scalar has none.
fn with_last(whole: &IndexBox, points: &IndexBox) -> IndexBox {
    let leading = &whole[..whole.len().saturating_sub(MAX_NDIM)];
    leading
        .iter()
        .chain(points.iter())
        .take(whole.len())
        .copied()
        .collect()
}

/// What VTK sees of `own` at one index of the leading dimensions, and where that is in the array.
fn layer(name: &str, array: &DeviceArray, own: &IndexBox, index: &[i64]) -> (DataArray, IndexBox) {
    let fixed = index.iter().map(|&at| Interval::new(at, at + 1));
    let region: IndexBox = fixed.chain(last(own).iter().copied()).collect();
    let described = DataArray {
        name: match index {
            [] => name.to_owned(),
            _ => format!("{name}[{}]", index.iter().format(",")),
        },
        dtype: xml::stored(array.ty().dtype),
        points: region.volume() as u64,
        is_field_data: array.ty().ndim() == 0,
    };
    (described, region)
}

/// All that a thread needs to write a process's files of an image.
pub struct Piece {
    /// The root's file, which lists the pieces, and its text.
    index: Option<(PathBuf, String)>,
    /// The file of this process, if it has one, and the text before its data.
    own: Option<(PathBuf, String)>,
    /// Each array, and its boxes in the file's order.
    sources: Vec<(Capture, Vec<IndexBox>)>,
}

impl Piece {
    pub fn write(self, Scratch { sink, memory }: &mut Scratch) -> Result<()> {
        if let Some((path, text)) = &self.index {
            files::make_folder(files::folder_of(path))?;
            sink.write(path, text.len(), |file| file.write_all(text.as_bytes()))?;
        }
        if let Some((path, header)) = &self.own {
            files::make_folder(files::folder_of(path))?;
            let regions = self.sources.iter().flat_map(|(_, regions)| regions);
            let points: i64 = regions.map(IndexBox::volume).sum();
            let fill = |file: &mut dyn Write| self.write_data(file, header, memory);
            sink.write(path, points as usize, fill)?;
        }
        sink.finish()
    }

    fn write_data(
        &self,
        file: &mut dyn Write,
        header: &str,
        memory: &mut Aligned,
    ) -> io::Result<()> {
        file.write_all(header.as_bytes())?;
        for (capture, regions) in &self.sources {
            let to = xml::stored(capture.dtype());
            for region in regions {
                file.write_all(&(region.volume() as u64 * to.size() as u64).to_le_bytes())?;
                for slab in capture.slabs(region) {
                    file.write_all(&read_as(capture, &slab, to, memory)?)?;
                }
            }
        }
        file.write_all(xml::PIECE_FOOTER.as_bytes())
    }
}
