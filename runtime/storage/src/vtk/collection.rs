//! The `.pvd` file.

use std::path::{Component, Path};

use irc_ir::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::durability::Outlasts;
use crate::files;

#[derive(Serialize, Deserialize)]
#[serde(rename = "VTKFile")]
pub struct Collection {
    #[serde(rename = "@type")]
    kind: String,
    #[serde(rename = "@version")]
    version: String,
    /// Which job it is of. VTK ignores this and the next two, which mark the file as irc's.
    #[serde(rename = "@irc_run")]
    pub run: String,
    /// The name under which it was written.
    #[serde(rename = "@irc_name")]
    pub name: String,
    /// The folder for its next frames, from its own.
    #[serde(rename = "@irc_frames")]
    pub frames: String,
    #[serde(rename = "Collection")]
    list: List,
}

#[derive(Default, Serialize, Deserialize)]
struct List {
    #[serde(rename = "DataSet", default)]
    data_sets: Vec<DataSet>,
}

#[derive(Serialize, Deserialize)]
pub struct DataSet {
    #[serde(rename = "@timestep")]
    pub timestep: u64,
    #[serde(rename = "@part")]
    pub part: usize,
    #[serde(rename = "@file")]
    pub file: String,
}

impl Collection {
    /// It has no name and no folder yet.
    pub fn new(run: String) -> Self {
        Self {
            kind: "Collection".into(),
            version: "1.0".into(),
            run,
            name: String::new(),
            frames: String::new(),
            list: List::default(),
        }
    }

    /// Nothing, if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = files::read(path)? else {
            return Ok(None);
        };
        let parsed = quick_xml::de::from_reader::<_, Self>(&bytes[..]).ok();
        let is_beside = |it: &Self| {
            let parts = Path::new(&it.frames).components().collect_vec();
            matches!(parts[..], [Component::Normal(_), Component::Normal(_)])
        };
        let foreign = || Error::new("it is not a series that irc wrote");
        parsed.filter(is_beside).map(Some).ok_or_else(foreign)
    }

    pub fn write(&self, path: &Path, outlasts: Outlasts) -> Result<()> {
        let mut text = String::from("<?xml version=\"1.0\"?>\n");
        let mut serializer = quick_xml::se::Serializer::new(&mut text);
        serializer.indent(' ', 2);
        self.serialize(serializer)
            .expect("plain data can be serialised");
        outlasts.replace(path, (text + "\n").as_bytes())
    }

    pub fn calls(&self) -> Vec<u64> {
        self.list
            .data_sets
            .iter()
            .map(|it| it.timestep)
            .dedup()
            .collect()
    }

    pub fn extend(&mut self, data_sets: impl IntoIterator<Item = DataSet>) {
        self.list.data_sets.extend(data_sets);
    }

    /// Drops the frames after call `done`.
    pub fn cut_back(&mut self, done: u64) {
        self.list.data_sets.retain(|it| it.timestep <= done);
    }
}
